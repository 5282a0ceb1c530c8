//! The signals by which a person or a system asks a command to end.

use futures_util::future::select_all;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::error::Error;

pub struct Signals(Vec<(SignalKind, Signal)>);

impl Signals {
    /// Starts to catch SIGINT, SIGTERM and SIGHUP. If the process was started with SIGHUP ignored, as by `nohup`, that
    /// signal stays ignored.
    pub fn new() -> Result<Self, Error> {
        let mut kinds = vec![SignalKind::interrupt(), SignalKind::terminate()];
        if !is_ignored(SignalKind::hangup()) {
            kinds.push(SignalKind::hangup());
        }
        let mut caught = Vec::new();
        for kind in kinds {
            let stream = signal(kind).map_err(|error| Error::broken(format!("cannot handle signals: {error}")))?;
            caught.push((kind, stream));
        }
        Ok(Self(caught))
    }

    /// Waits for a signal, and returns its number.
    pub async fn next(&mut self) -> u8 {
        let (_, position, _) = select_all(self.0.iter_mut().map(|(_, stream)| Box::pin(stream.recv()))).await;
        let (kind, _) = &self.0[position];
        kind.as_raw_value() as u8
    }
}

/// `SigIgn` in `/proc/self/status` has a bit for each ignored signal, and bit 0 is signal 1.
fn is_ignored(kind: SignalKind) -> bool {
    let ignored = procfs::process::Process::myself().and_then(|me| me.status()).map_or(0, |status| status.sigign);
    let bit = 1 << (kind.as_raw_value() - 1);
    ignored & bit != 0
}
