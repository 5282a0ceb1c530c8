//! Printing the output of tasks as it arrives.

use std::io::{self, Write};

use indicatif::ProgressBar;
use neap_client::{Gap, OutputError, Sink};
use neap_messages::{TaskIndex, logs::Streams};

use crate::{failure::Outcome, print};

#[derive(Clone)]
pub struct Terminal {
    /// The bar is hidden while something is printed.
    pub bar: ProgressBar,
    /// Keeps standard output free for JSON.
    pub all_to_stderr: bool,
}

impl Terminal {
    pub fn note(&self, text: &str) {
        self.bar.suspend(|| print::note(text));
    }

    fn print(&self, bytes: &Streams<Vec<u8>>) -> io::Result<()> {
        let stdout: &mut dyn Write = if self.all_to_stderr { &mut io::stderr() } else { &mut io::stdout() };
        stdout.write_all(&bytes.stdout)?;
        stdout.flush()?;
        io::stderr().write_all(&bytes.stderr)
    }
}

impl Sink for Terminal {
    async fn write(&mut self, _: TaskIndex, bytes: Streams<Vec<u8>>) -> io::Result<()> {
        if bytes.stdout.is_empty() && bytes.stderr.is_empty() {
            return Ok(());
        }
        // Another thread prints, so that this one still sees signals while a slow reader blocks the write.
        let terminal = self.clone();
        tokio::task::spawn_blocking(move || terminal.bar.suspend(|| terminal.print(&bytes))).await?
    }

    fn gap(&mut self, gap: Gap) {
        self.note(&gap.to_string());
    }
}

/// Turns the error that stopped the output into the command's outcome.
pub fn stopped(error: OutputError) -> Outcome {
    match error {
        OutputError::Refused(refusal) => Err(refusal.into()),
        OutputError::CannotWrite(error) => print::cannot_write(&error),
    }
}
