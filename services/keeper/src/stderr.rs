//! Standard error, as the target of a service's log.
//!
//! In a keeper or an agent a thread of its own does the writing, since a log on a stuck disk or a full pipe must not
//! delay a lease or an eviction.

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
    /// Answered once all earlier lines have been written.
    Flush(mpsc::Sender<()>),
}

/// Writes to standard error: through the queue after [`start_thread`], and otherwise directly.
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

pub fn start_thread() -> io::Result<()> {
    let (queue, jobs) = mpsc::sync_channel(MAX_WAITING_LINES);
    thread::Builder::new().name("keeper-stderr".into()).spawn(move || {
        for job in jobs {
            match job {
                Job::Write(line) => _ = io::stderr().write_all(&line),
                Job::Flush(done) => _ = done.send(()),
            }
        }
    })?;
    _ = QUEUE.set(queue);
    Ok(())
}

/// Waits a short while for the queued lines to be written, and says whether they were.
pub fn flush() -> bool {
    let Some(queue) = QUEUE.get() else { return true };
    let (done, flushed) = mpsc::channel();
    queue.try_send(Job::Flush(done)).is_ok() && flushed.recv_timeout(FLUSH_WITHIN).is_ok()
}
