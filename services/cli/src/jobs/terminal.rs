//! Printing the output of tasks as it arrives.

use std::io::{self, IsTerminal, Write};

use indicatif::ProgressBar;
use neap_client::{Gap, OutputError, Sink};
use neap_messages::{JobId, TaskIndex, logs::Streams};
use rustix::fs::{FileType, OFlags, SeekFrom, fcntl_getfl, fstat, ftruncate, seek, tell};

use super::tags::Tagger;
use crate::{failure::Outcome, print};

#[derive(Clone)]
pub struct Terminal {
    /// The bar is hidden while something is printed.
    pub bar: ProgressBar,
    /// Keeps standard output free for JSON.
    pub all_to_stderr: bool,
    /// Set if one task alone writes to standard output, and that is a file: the offset that its output has reached there.
    pub end_in_file: Option<u64>,
    /// Set if each line is to be marked with its task. The output must then come in whole lines.
    pub taggers: Option<Streams<Tagger>>,
}

pub fn taggers(job: JobId) -> Streams<Tagger> {
    Streams { stdout: Tagger::new(job), stderr: Tagger::new(job) }
}

/// The size of standard output, if that is a file which is being written at its end.
pub fn end_of_stdout() -> Option<u64> {
    let file = fstat(io::stdout()).ok().filter(|file| FileType::from_raw_mode(file.st_mode).is_file())?;
    let appends = fcntl_getfl(io::stdout()).ok()?.contains(OFlags::APPEND);
    let size = file.st_size as u64;
    // Another process that appends could write between a check of the size and a truncation.
    (!appends && tell(io::stdout()) == Ok(size)).then_some(size)
}

impl Terminal {
    pub fn plain() -> Self {
        Self { bar: ProgressBar::hidden(), all_to_stderr: false, end_in_file: None, taggers: None }
    }

    pub fn note(&self, text: &str) {
        self.bar.suspend(|| print::note(text));
    }

    /// This thread must still see signals while a slow reader blocks the write.
    async fn print_on_other_thread(&mut self, bytes: Streams<Vec<u8>>) -> io::Result<()> {
        if bytes.stdout.is_empty() && bytes.stderr.is_empty() {
            return Ok(());
        }
        if let Some(end) = &mut self.end_in_file {
            *end += bytes.stdout.len() as u64;
        }
        let terminal = self.clone();
        tokio::task::spawn_blocking(move || terminal.bar.suspend(|| terminal.print(&bytes))).await?
    }

    fn print(&self, bytes: &Streams<Vec<u8>>) -> io::Result<()> {
        let stdout: &mut dyn Write = if self.all_to_stderr { &mut io::stderr() } else { &mut io::stdout() };
        stdout.write_all(&bytes.stdout)?;
        stdout.flush()?;
        io::stderr().write_all(&bytes.stderr)
    }
}

impl Sink for Terminal {
    async fn write(&mut self, index: TaskIndex, mut bytes: Streams<Vec<u8>>) -> io::Result<()> {
        if let Some(Streams { stdout, stderr }) = &mut self.taggers {
            bytes = Streams { stdout: stdout.tag(index, &bytes.stdout), stderr: stderr.tag(index, &bytes.stderr) };
        }
        self.print_on_other_thread(bytes).await
    }

    async fn finish(&mut self, index: TaskIndex) -> io::Result<()> {
        let Some(Streams { stdout, stderr }) = &mut self.taggers else { return Ok(()) };
        let rest = Streams { stdout: stdout.finish(index), stderr: stderr.finish(index) };
        self.print_on_other_thread(rest).await
    }

    fn gap(&mut self, gap: Gap) {
        self.note(&gap.to_string());
    }

    fn start_over(&mut self, _: TaskIndex, bytes: u64) -> bool {
        // A person reads this, and has been told of the restart.
        if self.all_to_stderr || io::stdout().is_terminal() {
            return true;
        }
        // If the file has another size, then something else has written to it too, and that must not be lost.
        let Some(end) = self.end_in_file.filter(|end| end_of_stdout() == Some(*end)) else { return false };
        let start = end - bytes;
        if ftruncate(io::stdout(), start).and_then(|()| seek(io::stdout(), SeekFrom::Start(start))).is_err() {
            return false;
        }
        self.end_in_file = Some(start);
        true
    }
}

/// Turns the error that stopped the output into the command's outcome.
pub fn stopped(error: OutputError) -> Outcome {
    match error {
        OutputError::Refused(refusal) => Err(refusal.into()),
        OutputError::CannotWrite(error) => print::cannot_write(&error),
    }
}
