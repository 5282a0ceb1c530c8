//! Moving a task's output from its pipe into its log.

use std::{
    convert::Infallible,
    future::pending,
    io::{self, PipeReader},
    time::Duration,
};

use neap_messages::logs::Streams;
use tokio::{
    net::unix::pipe,
    sync::watch,
    time::{Instant, timeout_at},
};

use crate::logs::LogWriter;

/// An attached task stops waiting for a reader that has shown no sign of life for this long.
const READER_TIMEOUT: Duration = Duration::from_secs(30);
const CHUNK_BYTES: usize = 64 * 1024;

/// How far the reader of an attached task has got.
pub struct Reader {
    consumed: Streams<u64>,
    until: Instant,
}

impl Reader {
    pub fn new() -> Self {
        Self { consumed: Streams::default(), until: Instant::now() + READER_TIMEOUT }
    }

    pub fn renew(&mut self) {
        self.until = Instant::now() + READER_TIMEOUT;
    }

    pub fn advance(&mut self, offsets: Streams<u64>) {
        self.consumed.stdout = self.consumed.stdout.max(offsets.stdout);
        self.consumed.stderr = self.consumed.stderr.max(offsets.stderr);
        self.renew();
    }
}

pub struct Capture {
    pipe: pipe::Receiver,
    log: LogWriter,
    /// The reader to wait for, and which of its offsets is of this stream.
    reader: Option<watch::Receiver<Reader>>,
    offset: fn(&Streams<u64>) -> u64,
}

impl Capture {
    pub fn new(
        pipe: PipeReader,
        log: LogWriter,
        reader: Option<watch::Receiver<Reader>>,
        offset: fn(&Streams<u64>) -> u64,
    ) -> io::Result<Self> {
        Ok(Self { pipe: pipe::Receiver::from_owned_fd(pipe.into())?, log, reader, offset })
    }

    /// Never returns: a task's end is not told by its pipes, which it may close early or leave to an orphan.
    pub async fn pump(&mut self) -> Infallible {
        while self.pipe.readable().await.is_ok() {
            self.wait_for_reader().await;
            match copy(&mut self.log, |buffer| self.pipe.try_read_buf(buffer)) {
                Ok(0) => break,
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => break,
                // A task that writes flat out must not keep the keeper from its other work.
                Ok(_) | Err(_) => tokio::task::yield_now().await,
            }
        }
        pending().await
    }

    /// Takes what is left in the pipe, and returns how much the task wrote in all.
    pub fn finish(mut self) -> u64 {
        // Bounded, in case the pipe was passed to some process outside the container.
        let enough = self.log.written() + self.log.safe_lag() / 2;
        let read = |buffer: &mut Vec<u8>| Ok(rustix::io::read(&self.pipe, rustix::buffer::spare_capacity(buffer))?);
        while self.log.written() < enough && copy(&mut self.log, read).is_ok_and(|bytes| bytes > 0) {}
        self.log.written()
    }

    /// While this waits the pipe fills, and the task blocks as it would on a slow terminal.
    async fn wait_for_reader(&mut self) {
        let Some(reader) = &mut self.reader else { return };
        loop {
            let (consumed, until) = {
                let reader = reader.borrow_and_update();
                ((self.offset)(&reader.consumed), reader.until)
            };
            let has_room = self.log.written().saturating_sub(consumed) + CHUNK_BYTES as u64 <= self.log.safe_lag();
            if has_room || !matches!(timeout_at(until, reader.changed()).await, Ok(Ok(()))) {
                return;
            }
        }
    }
}

/// The buffer is not filled first, since most tasks say nothing.
fn copy(log: &mut LogWriter, read: impl FnOnce(&mut Vec<u8>) -> io::Result<usize>) -> io::Result<usize> {
    let mut buffer = Vec::with_capacity(CHUNK_BYTES);
    read(&mut buffer).inspect(|_| log.write(&buffer))
}
