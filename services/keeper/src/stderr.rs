//! Standard error, as the target of a service's log.
//!
//! In a keeper a thread of its own does the writing, since a log on a stuck disk or a full pipe must not delay a kill.

use std::{
    io::{self, Write},
    sync::{
        OnceLock,
        mpsc::{self, SyncSender},
    },
    thread,
    time::Duration,
};

/// While this many lines wait to be written, further ones are dropped.
const MAX_WAITING_LINES: usize = 1024;
const FLUSH_WITHIN: Duration = Duration::from_secs(1);

static QUEUE: OnceLock<SyncSender<Job>> = OnceLock::new();

enum Job {
    Write(Vec<u8>),
    /// Dropping the sender says that all earlier lines have been written.
    Flush(mpsc::Sender<()>),
}

/// Writes to standard error: through the queue in a keeper, and directly in any other process.
pub struct Stderr;

impl Write for Stderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        match QUEUE.get() {
            Some(queue) => _ = queue.try_send(Job::Write(line.to_vec())),
            None => io::stderr().write_all(line)?,
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn start_thread() -> io::Result<()> {
    let (queue, jobs) = mpsc::sync_channel(MAX_WAITING_LINES);
    thread::Builder::new().name("keeper-stderr".into()).spawn(move || {
        for job in jobs {
            match job {
                Job::Write(line) => _ = io::stderr().write_all(&line),
                Job::Flush(done) => drop(done),
            }
        }
    })?;
    _ = QUEUE.set(queue);
    Ok(())
}

/// Waits a short while for the queued lines to be written.
pub(crate) fn flush() {
    if let Some(queue) = QUEUE.get() {
        let (done, flushed) = mpsc::channel();
        _ = queue.try_send(Job::Flush(done));
        _ = flushed.recv_timeout(FLUSH_WITHIN);
    }
}
