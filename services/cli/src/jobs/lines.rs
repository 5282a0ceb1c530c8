//! Cutting an `--each-line` file into tasks and pages.

use std::path::Path;

use neap_messages::{Code, Indices, LinePage, Memory, Refusal, TaskIndex, limits};

use crate::text_file;

pub fn read(file: &Path) -> Result<(Indices, Vec<LinePage>), Refusal> {
    let text = text_file::read(file, limits::LINES_BYTES)?;
    split(&text).map_err(|refusal| refusal.code.because(format!("{} {refusal}", file.display())))
}

/// A task's index is its line's number. A line is passed on exactly, but for its ending.
fn split(text: &str) -> Result<(Indices, Vec<LinePage>), Refusal> {
    let (mut tasks, mut pages, mut room) = (Indices::default(), Vec::<LinePage>::new(), 0);
    let lines = text.lines().flat_map(|line| line.trim_end_matches('\r').split('\r'));
    for (number, line) in (1..).map(TaskIndex).zip(lines) {
        let line = if line.trim().is_empty() { "" } else { line };
        if line.len() > limits::LINE_BYTES {
            let limit = Memory(limits::LINE_BYTES as u64);
            return Err(
                Code::TooLarge.because(format!("is too wide: line {number} is longer than the limit of {limit}"))
            );
        }
        if !line.is_empty() && tasks.insert(number) && tasks.len() > limits::TASKS_PER_JOB {
            return Err(Code::TooLarge.because(format!("has more than the limit of {} lines", limits::TASKS_PER_JOB)));
        }
        match pages.last_mut() {
            Some(page) if line.len() < room => page.lines.push(line.into()),
            _ if line.is_empty() => continue,
            _ => {
                pages.push(LinePage { first: number, lines: vec![line.into()] });
                room = limits::PAGE_BYTES;
            }
        }
        room -= line.len() + 1;
    }
    if tasks.is_empty() {
        return Err(Code::Invalid.because("is empty, so there is nothing to run"));
    }
    Ok((tasks, pages))
}

#[cfg(test)]
mod tests {
    use neap_messages::{Lines, Token};

    use super::*;

    fn lines_by_task(text: &str) -> Vec<(u32, String)> {
        let (tasks, pages) = split(text).unwrap();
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
        assert!(split(&lines.join("\n")).unwrap().1.len() > 2);
        assert_eq!(lines_by_task(&lines.join("\n")), expected);
    }
}
