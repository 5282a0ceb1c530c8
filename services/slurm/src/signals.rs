//! Catching signals, in order to pass them on or to outlive them.

use std::io;

use futures_util::future::select_all;
use libc::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU};
use procfs::process::Process;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// The signals that people send to jobs, and that would end a process which did not catch them.
pub const FOR_JOBS: [i32; 8] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU];

pub struct Signals(Vec<(i32, Signal)>);

impl Signals {
    /// They stay caught for as long as the process lives. If it was started with SIGHUP ignored, as by `nohup`, that signal
    /// stays ignored.
    pub fn catch(numbers: &[i32]) -> io::Result<Self> {
        let ignored = Process::myself().and_then(|me| me.status()).map_or(0, |status| status.sigign);
        let ignores_hangup = ignored & (1 << (SIGHUP - 1)) != 0;
        let mut caught = Vec::new();
        for &number in numbers {
            if !(number == SIGHUP && ignores_hangup) {
                caught.push((number, signal(SignalKind::from_raw(number))?));
            }
        }
        Ok(Self(caught))
    }

    /// Waits for a signal, and returns its number.
    pub async fn next(&mut self) -> i32 {
        let (_, position, _) = select_all(self.0.iter_mut().map(|(_, stream)| Box::pin(stream.recv()))).await;
        self.0[position].0
    }
}
