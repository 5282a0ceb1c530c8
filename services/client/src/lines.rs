//! Cutting a text into one task for each line, and into pages to upload.

use std::{fmt::Display, iter};

use neap_messages::{Code, Indices, LinePage, Memory, Refusal, TaskIndex, limits};

/// The tasks of [`Submission::each_line`](crate::Submission::each_line), with their lines.
#[derive(Clone, Debug)]
pub struct LineTasks {
    pub(crate) tasks: Indices,
    /// The line of each task, in the order of their indices.
    lines: Vec<String>,
}

impl LineTasks {
    /// Makes a task of each line that is not blank. A task's index is its line's number, counted from 1, and it gets the
    /// line exactly as written, without the line ending. `source` names the text in a refusal, as a file name would.
    ///
    /// If tens of thousands of scattered blank lines make those numbers too long a list for a job, the tasks are numbered
    /// without the blank lines, and the submit warns of that.
    pub fn split(text: &str, source: impl Display) -> Result<Self, Refusal> {
        let mut tasks = Indices::default();
        let mut lines = Vec::new();
        let all_lines = text.lines().flat_map(|line| line.trim_end_matches('\r').split('\r'));
        for (number, line) in (1..).map(TaskIndex).zip(all_lines) {
            if line.trim().is_empty() {
                continue;
            }
            if line.len() > limits::LINE_BYTES {
                let limit = Memory(limits::LINE_BYTES as u64);
                let problem = format!("{source} is too wide: line {number} is longer than the limit of {limit}");
                return Err(Code::TooLarge.because(problem));
            }
            if lines.len() as u64 >= limits::TASKS_PER_JOB {
                let problem = format!("{source} has more than the limit of {} lines", limits::TASKS_PER_JOB);
                return Err(Code::TooLarge.because(problem));
            }
            tasks.insert(number);
            lines.push(line.into());
        }
        if tasks.is_empty() {
            return Err(Code::Invalid.because(format!("{source} is empty, so there is nothing to run")));
        }
        Ok(Self { tasks, lines })
    }

    /// Numbers the tasks from 1, as if the text had no blank lines. Returns whether that changed any number.
    pub(crate) fn close_gaps(&mut self) -> bool {
        let consecutive: Indices = (1..).map(TaskIndex).take(self.lines.len()).collect();
        let had_gaps = self.tasks != consecutive;
        self.tasks = consecutive;
        had_gaps
    }

    /// The number of the first line on each page. A blank line holds its place within a page, but begins none.
    pub(crate) fn page_starts(&self) -> Vec<TaskIndex> {
        let mut starts = Vec::new();
        let mut room_on_page = 0;
        let mut previous = 0;
        for (number, line) in self.tasks.iter().zip(&self.lines) {
            let line_endings = (number.0 - previous) as usize;
            if line_endings + line.len() <= room_on_page {
                room_on_page -= line_endings + line.len();
            } else {
                starts.push(number);
                room_on_page = limits::PAGE_BYTES - line.len() - 1;
            }
            previous = number.0;
        }
        starts
    }

    /// Makes the pages one at a time, since a page of blank lines takes megabytes of memory.
    pub(crate) fn pages(&self) -> impl Iterator<Item = LinePage> + Send {
        let mut starts = self.page_starts().into_iter().peekable();
        let mut lines = self.tasks.iter().zip(&self.lines).peekable();
        iter::from_fn(move || {
            let mut page = LinePage { first: starts.next()?, lines: Vec::new() };
            let next_start = starts.peek().copied();
            while let Some((number, line)) = lines.next_if(|(number, _)| Some(*number) != next_start) {
                page.lines.resize((number.0 - page.first.0) as usize, String::new());
                page.lines.push(line.clone());
            }
            Some(page)
        })
    }
}

#[cfg(test)]
mod tests {
    use neap_messages::{Lines, Token};

    use super::*;

    fn lines_by_task(text: &str) -> Vec<(u32, String)> {
        let split = LineTasks::split(text, "the text").unwrap();
        let pages: Vec<LinePage> = split.pages().collect();
        for page in &pages {
            assert!(page.lines.iter().map(|line| line.len() + 1).sum::<usize>() <= limits::PAGE_BYTES);
        }
        let lines = Lines { upload: Token::random(), pages: split.page_starts() };
        let page = |index| pages.iter().find(|page| Some(page.first) == lines.page_of(index)).unwrap();
        split.tasks.iter().map(|index| (index.0, page(index).line(index).unwrap().clone())).collect()
    }

    #[test]
    fn blank_lines_are_skipped_without_renumbering_whatever_ends_a_line() {
        for ending in ["\n", "\r\n", "\r", "\r\r\n"] {
            let text = ["", "a b", " \t", " c "].join(ending);
            assert_eq!(lines_by_task(&text), [(2, "a b".into()), (4, " c ".into())], "{ending:?}");
        }
    }

    #[test]
    fn a_line_after_more_blank_lines_than_fit_on_a_page_keeps_its_number() {
        for gap in [limits::PAGE_BYTES - 3, limits::PAGE_BYTES - 2, limits::PAGE_BYTES] {
            let text = format!("a{}b", "\n".repeat(gap));
            assert_eq!(lines_by_task(&text), [(1, "a".into()), (gap as u32 + 1, "b".into())]);
        }
    }

    #[test]
    fn every_line_is_found_again_on_its_page() {
        let mut random = fastrand::Rng::with_seed(1);
        let lines: Vec<String> = (0..3000).map(|_| "x".repeat(random.usize(0..3) * random.usize(0..400))).collect();
        let expected: Vec<_> = (1..).zip(lines.clone()).filter(|(_, line)| !line.is_empty()).collect();
        assert!(LineTasks::split(&lines.join("\n"), "the text").unwrap().page_starts().len() > 2);
        assert_eq!(lines_by_task(&lines.join("\n")), expected);
    }
}
