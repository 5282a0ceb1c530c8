//! The signals by which a person or a system asks a command to end.

use futures_util::future::select_all;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::error::Error;

pub struct Signals(Vec<(SignalKind, Signal)>);

impl Signals {
    /// A hang-up that this process was started ignoring, by `nohup`, stays ignored.
    pub fn new() -> Result<Self, Error> {
        let ignored = procfs::process::Process::myself().and_then(|me| me.status()).map_or(0, |status| status.sigign);
        let hangup = Some(SignalKind::hangup()).filter(|kind| ignored >> (kind.as_raw_value() - 1) & 1 == 0);
        let kinds = [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup);
        let watched = kinds.map(|kind| Ok((kind, signal(kind)?))).collect::<std::io::Result<_>>();
        watched.map(Self).map_err(|error| Error::broken(format!("cannot handle signals: {error}")))
    }

    /// Returns the signal's number.
    pub async fn next(&mut self) -> u8 {
        let position = select_all(self.0.iter_mut().map(|(_, signal)| Box::pin(signal.recv()))).await.1;
        self.0[position].0.as_raw_value() as u8
    }
}
