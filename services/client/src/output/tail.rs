//! Finding where the last lines of a task's output begin.

use neap_messages::{
    Refusal, TaskIndex,
    logs::{Chunk, Cursor, Output, Streams, TaskRead},
    view::TaskView,
};

use super::{OutputReader, position::Position};
use crate::sink::Sink;

/// So many bytes at the end of each stream are read first. While they have too few lines, that grows by the factor.
const FIRST_WINDOW: u64 = 8 * 1024;
const WINDOW_GROWTH: u64 = 8;

impl<S: Sink> OutputReader<S> {
    pub(super) fn read_of_start(&self, index: TaskIndex, start: &Position) -> TaskRead {
        let mut read = self.read_at(index, start);
        read.cursor.tail = self.last_lines.map(|_| FIRST_WINDOW);
        read
    }

    /// For a task of which nothing has been read. What it fetches on the way is kept for the read that follows.
    pub(super) async fn find_start(&mut self, task: &TaskView) -> Result<Position, Refusal> {
        let mut start = self.start_of(task);
        let Some(lines) = self.last_lines else { return Ok(start) };
        if !start.may_have_more(task) {
            return Ok(start);
        }
        let mut window = FIRST_WINDOW;
        while let Some(mut output) = self.read_window(task, &start, window).await? {
            let stdout = cut_to_last_lines(&mut output.stdout, lines, window);
            let stderr = cut_to_last_lines(&mut output.stderr, lines, window);
            if let (Some(stdout), Some(stderr)) = (stdout, stderr) {
                start.stdout.offset = stdout;
                start.stderr.offset = stderr;
                self.fetched.insert(task.index, (self.read_at(task.index, &start), output));
                break;
            }
            window = window.saturating_mul(WINDOW_GROWTH);
        }
        Ok(start)
    }

    /// The last `window` bytes of each stream, or all that its log has.
    async fn read_window(&mut self, task: &TaskView, start: &Position, window: u64) -> Result<Option<Output>, Refusal> {
        let mut read = self.read_at(task.index, start);
        read.cursor.tail = Some(window);
        let Some(mut whole) = self.fetch(task, start, read).await? else { return Ok(None) };
        while whole.stdout.next < whole.stdout.end || whole.stderr.next < whole.stderr.end {
            let from = Streams { stdout: whole.stdout.next, stderr: whole.stderr.next };
            read.cursor = Cursor { from, ..Cursor::default() };
            let Some(more) = self.fetch(task, start, read).await?.filter(|more| !more.is_empty()) else { break };
            append(&mut whole.stdout, more.stdout);
            append(&mut whole.stderr, more.stderr);
        }
        Ok(Some(whole))
    }
}

/// The `end` of `whole` stays, so that a task which writes flat out is not read for ever.
fn append(whole: &mut Chunk, more: Chunk) {
    if more.offset != whole.next {
        whole.offset = more.offset;
        whole.bytes.clear();
    }
    whole.bytes.extend(more.bytes);
    whole.next = more.next;
}

/// Returns the offset at which the lines begin, or `None` if that may be before the window. It is 0 if the log has fewer
/// lines, so that the reader reports what the log has dropped.
fn cut_to_last_lines(chunk: &mut Chunk, lines: usize, window: u64) -> Option<u64> {
    let Some(start) = start_of_last_lines(&chunk.bytes, lines) else {
        return (chunk.end.saturating_sub(chunk.offset) < window).then_some(0);
    };
    chunk.bytes.drain(..start);
    chunk.offset += start as u64;
    Some(chunk.offset)
}

/// `None` unless a line ends before them.
fn start_of_last_lines(text: &[u8], lines: usize) -> Option<usize> {
    let Some(more_than_one) = lines.checked_sub(1) else { return Some(text.len()) };
    let text = text.strip_suffix(b"\n").unwrap_or(text);
    let mut newlines = text.iter().enumerate().rev().filter(|(_, byte)| **byte == b'\n');
    newlines.nth(more_than_one).map(|(place, _)| place + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_lines_are_those_that_tail_would_print() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..500 {
            let text: Vec<u8> = (0..random.usize(..20)).map(|_| b"a\n"[random.usize(..2)]).collect();
            let wanted = random.usize(..6);
            let lines: Vec<&[u8]> = text.split_inclusive(|byte| *byte == b'\n').collect();
            let expected = lines[lines.len().saturating_sub(wanted)..].concat();
            assert_eq!(text[start_of_last_lines(&text, wanted).unwrap_or(0)..], expected);
        }
    }
}
