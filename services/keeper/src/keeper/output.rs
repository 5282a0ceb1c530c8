//! Moving a task's output from its pipes into its logs. This runs on the disk thread.

use std::{
    cell::RefCell,
    io,
    os::fd::{AsRawFd, OwnedFd, RawFd},
    path::Path,
    rc::Rc,
    time::Duration,
};

use neap_messages::{Memory, Moment, logs::Streams};
use serde::{Deserialize, Serialize};
use tokio::{
    net::unix::pipe,
    sync::watch,
    task::{JoinHandle, spawn_local, yield_now},
    time::timeout,
};

use crate::{
    clock::now,
    logs::{LogWriter, Position},
};

/// An attached task stops waiting for a reader that has shown no sign of life for this long.
const READER_TIMEOUT: Duration = Duration::from_secs(30);
const CHUNK_BYTES: usize = 64 * 1024;
/// All that a terminal is ahead of its reader is still shown after Ctrl-C.
const TERMINAL_LAG_BYTES: u64 = 32 * 1024;

/// How far the reader of an attached task has got.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Reader {
    consumed: Streams<u64>,
    expires: Moment,
    #[serde(default)]
    is_terminal: bool,
}

impl Reader {
    pub fn new(now: Moment, is_terminal: bool) -> Self {
        Self { consumed: Streams::default(), expires: now + READER_TIMEOUT, is_terminal }
    }

    pub fn advance(&mut self, consumed: Streams<u64>, now: Moment) {
        self.consumed.stdout = self.consumed.stdout.max(consumed.stdout);
        self.consumed.stderr = self.consumed.stderr.max(consumed.stderr);
        self.expires = now + READER_TIMEOUT;
    }
}

/// What a capture starts from.
pub struct Output {
    /// The reading ends, which never block. `stdout` may be the master of a pseudo-terminal.
    pipes: Streams<OwnedFd>,
    positions: Streams<Position>,
    reader: Option<watch::Receiver<Reader>>,
    /// Is told how many bytes the two logs have had together.
    pub written: watch::Sender<u64>,
}

impl Output {
    pub fn new(pipes: Streams<OwnedFd>, positions: Streams<Position>, reader: Option<&watch::Sender<Reader>>) -> Self {
        Self { pipes, positions, reader: reader.map(watch::Sender::subscribe), written: watch::Sender::default() }
    }
}

/// A capture's state in a handover.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SavedOutput {
    pub pipes: Streams<RawFd>,
    pub positions: Streams<Position>,
}

/// Both streams of one task, each with a tokio task that copies it.
pub struct Capture {
    stdout: Rc<Stream>,
    stderr: Rc<Stream>,
    copiers: [JoinHandle<()>; 2],
}

struct Stream {
    pipe: pipe::Receiver,
    log: RefCell<LogWriter>,
    written_to_both: watch::Sender<u64>,
}

impl Capture {
    pub fn start(Output { pipes, positions, reader, written }: Output, folder: &Path, cap: Memory) -> io::Result<Self> {
        let open = |pipe, name, position| -> io::Result<Rc<Stream>> {
            let log = LogWriter::resume(folder.into(), name, cap, position);
            written.send_modify(|written| *written += log.written());
            let pipe = pipe::Receiver::from_owned_fd_unchecked(pipe)?;
            Ok(Rc::new(Stream { pipe, log: log.into(), written_to_both: written.clone() }))
        };
        let stdout = open(pipes.stdout, "stdout", positions.stdout)?;
        let stderr = open(pipes.stderr, "stderr", positions.stderr)?;
        let copiers = [
            spawn_local(stdout.clone().copy_all(reader.clone(), |consumed| consumed.stdout)),
            spawn_local(stderr.clone().copy_all(reader, |consumed| consumed.stderr)),
        ];
        Ok(Self { stdout, stderr, copiers })
    }

    /// Takes what is left in the pipes, and returns how many bytes the task wrote in all.
    pub fn finish(self) -> u64 {
        for copier in &self.copiers {
            copier.abort();
        }
        self.stdout.drain() + self.stderr.drain()
    }

    pub fn save(&self) -> SavedOutput {
        SavedOutput {
            pipes: Streams { stdout: self.stdout.pipe.as_raw_fd(), stderr: self.stderr.pipe.as_raw_fd() },
            positions: Streams {
                stdout: self.stdout.log.borrow().position(),
                stderr: self.stderr.log.borrow().position(),
            },
        }
    }
}

impl Stream {
    /// The end of a pipe does not tell the end of its task, which may close it early or leave it to an orphan.
    async fn copy_all(self: Rc<Self>, mut reader: Option<watch::Receiver<Reader>>, offset: fn(Streams<u64>) -> u64) {
        while self.pipe.readable().await.is_ok() {
            if let Some(reader) = &mut reader {
                self.wait_for_reader(reader, offset).await;
            }
            match self.copy_chunk(|buffer| self.pipe.try_read_buf(buffer)) {
                Ok(0) => return,
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return,
                // A task that writes flat out must not keep this thread from its other work.
                Ok(_) | Err(_) => yield_now().await,
            }
        }
    }

    /// While this waits the pipe fills, and the task blocks as it would on a slow terminal.
    async fn wait_for_reader(&self, reader: &mut watch::Receiver<Reader>, offset: fn(Streams<u64>) -> u64) {
        loop {
            let Reader { consumed, expires, is_terminal } = *reader.borrow_and_update();
            if self.has_room_for_chunk(offset(consumed), is_terminal) {
                return;
            }
            match timeout(expires.since(now().mono), reader.changed()).await {
                Ok(Ok(())) => {}
                // The container has ended, or its reader has fallen silent.
                Ok(Err(_)) | Err(_) => return,
            }
        }
    }

    /// Whether another chunk leaves all that follows `consumed` in the log, and does not take a terminal too far ahead.
    fn has_room_for_chunk(&self, consumed: u64, is_terminal: bool) -> bool {
        let log = self.log.borrow();
        // A reader cannot catch up with bytes that are not there.
        if log.has_failed() {
            return true;
        }
        let lag = log.written().saturating_sub(consumed);
        lag + CHUNK_BYTES as u64 <= log.safe_lag() && (!is_terminal || lag < TERMINAL_LAG_BYTES)
    }

    /// Returns the length of the whole stream.
    fn drain(&self) -> u64 {
        let written = || self.log.borrow().written();
        // There is a bound, in case the pipe was passed to some process outside the container.
        let enough = written() + self.log.borrow().safe_lag() / 2;
        let read = |buffer: &mut Vec<u8>| Ok(rustix::io::read(&self.pipe, rustix::buffer::spare_capacity(buffer))?);
        while written() < enough && self.copy_chunk(read).is_ok_and(|bytes| bytes > 0) {}
        written()
    }

    /// No `await` lies between the read and the write, so a handover finds each byte in either the pipe or the log.
    fn copy_chunk(&self, read: impl FnOnce(&mut Vec<u8>) -> io::Result<usize>) -> io::Result<usize> {
        let mut buffer = Vec::with_capacity(CHUNK_BYTES);
        let bytes = read(&mut buffer)?;
        self.log.borrow_mut().write(&buffer);
        self.written_to_both.send_modify(|written| *written += bytes as u64);
        Ok(bytes)
    }
}
