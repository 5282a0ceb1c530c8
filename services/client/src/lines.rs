//! Cutting a text into one task for each line, and into pages to upload.

use std::fmt::Display;

use neap_messages::{Code, Indices, LinePage, Memory, Refusal, TaskIndex, limits};

/// The tasks of [`Submission::each_line`](crate::Submission::each_line), with their lines.
#[derive(Clone, Debug)]
pub struct LineTasks {
    pub(crate) tasks: Indices,
    pub(crate) pages: Vec<LinePage>,
}

impl LineTasks {
    /// Makes a task of each line that is not blank. A task's index is its line's number, counted from 1, and it gets the
    /// line exactly as written, without the line ending. `source` names the text in a refusal, as a file name would.
    pub fn split(text: &str, source: impl Display) -> Result<Self, Refusal> {
        let mut tasks = Indices::default();
        let mut pages = Vec::<LinePage>::new();
        let mut room_on_page = 0;
        let lines = text.lines().flat_map(|line| line.trim_end_matches('\r').split('\r'));
        for (number, line) in (1..).map(TaskIndex).zip(lines) {
            let is_blank = line.trim().is_empty();
            let line = if is_blank { "" } else { line };
            if line.len() > limits::LINE_BYTES {
                let limit = Memory(limits::LINE_BYTES as u64);
                let problem = format!("{source} is too wide: line {number} is longer than the limit of {limit}");
                return Err(Code::TooLarge.because(problem));
            }
            if !is_blank {
                tasks.insert(number);
                if tasks.len() > limits::TASKS_PER_JOB {
                    let problem = format!("{source} has more than the limit of {} lines", limits::TASKS_PER_JOB);
                    return Err(Code::TooLarge.because(problem));
                }
            }
            // A blank line holds its place within a page, but begins none.
            match pages.last_mut() {
                Some(page) if line.len() < room_on_page => page.lines.push(line.into()),
                _ if is_blank => continue,
                _ => {
                    pages.push(LinePage { first: number, lines: vec![line.into()] });
                    room_on_page = limits::PAGE_BYTES;
                }
            }
            room_on_page -= line.len() + 1;
        }
        if tasks.is_empty() {
            return Err(Code::Invalid.because(format!("{source} is empty, so there is nothing to run")));
        }
        Ok(Self { tasks, pages })
    }
}

#[cfg(test)]
mod tests {
    use neap_messages::{Lines, Token};

    use super::*;

    fn lines_by_task(text: &str) -> Vec<(u32, String)> {
        let LineTasks { tasks, pages } = LineTasks::split(text, "the text").unwrap();
        let lines = Lines { upload: Token::random(), pages: pages.iter().map(|page| page.first).collect() };
        let page = |index| pages.iter().find(|page| Some(page.first) == lines.page_of(index)).unwrap();
        tasks.iter().map(|index| (index.0, page(index).line(index).unwrap().clone())).collect()
    }

    #[test]
    fn blank_lines_are_skipped_without_renumbering_whatever_ends_a_line() {
        for ending in ["\n", "\r\n", "\r", "\r\r\n"] {
            let text = ["", "a b", " \t", " c "].join(ending);
            assert_eq!(lines_by_task(&text), [(2, "a b".into()), (4, " c ".into())], "{ending:?}");
        }
    }

    #[test]
    fn every_line_is_found_again_on_its_page() {
        let mut random = fastrand::Rng::with_seed(1);
        let lines: Vec<String> = (0..3000).map(|_| "x".repeat(random.usize(0..3) * random.usize(0..400))).collect();
        let expected: Vec<_> = (1..).zip(lines.clone()).filter(|(_, line)| !line.is_empty()).collect();
        assert!(LineTasks::split(&lines.join("\n"), "the text").unwrap().pages.len() > 2);
        assert_eq!(lines_by_task(&lines.join("\n")), expected);
    }
}
