//! The signals by which a person or a system asks a command to end.

use tokio::signal::unix::SignalKind;

use crate::error::Error;

pub struct Signals(neap_client::Signals);

impl Signals {
    /// Starts to catch SIGINT, SIGTERM and SIGHUP.
    pub fn new() -> Result<Self, Error> {
        let numbers = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()].map(i32::from);
        let caught = neap_client::Signals::catch(&numbers);
        caught.map(Self).map_err(|error| Error::broken(format!("cannot handle signals: {error}")))
    }

    /// Waits for a signal, and returns its number.
    pub async fn next(&mut self) -> u8 {
        self.0.next().await as u8
    }
}
