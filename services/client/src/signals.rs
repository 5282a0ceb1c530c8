//! Catching signals, in order to pass them on or to outlive them.

use std::io;

use futures_util::future::select_all;
use procfs::process::Process;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Signals that this process has caught, such as those that a command passes on to its job.
pub struct Signals(Vec<(i32, Signal)>);

impl Signals {
    /// Starts to catch the signals with these numbers, for as long as the process lives. If the process was started with
    /// SIGHUP ignored, as by `nohup`, that signal stays ignored.
    pub fn catch(numbers: &[i32]) -> io::Result<Self> {
        let mut caught = Vec::new();
        for &number in numbers {
            let kind = SignalKind::from_raw(number);
            if kind == SignalKind::hangup() && is_ignored(number) {
                continue;
            }
            caught.push((number, signal(kind)?));
        }
        Ok(Self(caught))
    }

    /// Waits for a signal, and returns its number.
    pub async fn next(&mut self) -> i32 {
        let (_, position, _) = select_all(self.0.iter_mut().map(|(_, stream)| Box::pin(stream.recv()))).await;
        self.0[position].0
    }
}

/// `SigIgn` in `/proc/self/status` has a bit for each ignored signal, and bit 0 is signal 1.
fn is_ignored(number: i32) -> bool {
    let ignored = Process::myself().and_then(|me| me.status()).map_or(0, |status| status.sigign);
    ignored & (1 << (number - 1)) != 0
}
