//! The signals that the keeper acts on.
//!
//! They are blocked in every thread and read from a `signalfd`. A blocked signal stays pending across an exec, so a
//! SIGTERM or SIGHUP that arrives during a handover is neither lost nor fatal.

use nix::sys::{
    signal::{self, SigHandler, SigSet, Signal},
    signalfd::{SfdFlags, SignalFd},
};
use tokio::io::unix::AsyncFd;

use crate::fault::{Doing, Fault};

fn handled() -> SigSet {
    SigSet::from_iter([Signal::SIGCHLD, Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM])
}

/// Call it before any thread is started, since a thread inherits its creator's mask.
pub fn block() -> Result<(), Fault> {
    // If the keeper was started with SIGCHLD ignored, the kernel would discard its children's exit codes.
    // SAFETY: the default action runs no code in this process.
    unsafe { signal::signal(Signal::SIGCHLD, SigHandler::SigDfl) }.doing("handle signals")?;
    handled().thread_block().doing("handle signals")
}

pub fn unblock() {
    _ = handled().thread_unblock();
}

pub struct Signals(AsyncFd<SignalFd>);

impl Signals {
    pub fn new() -> Result<Self, Fault> {
        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        let file = SignalFd::with_flags(&handled(), flags).doing("handle signals")?;
        // SAFETY: a `SignalFd` stays open, and the same, for as long as the `AsyncFd` owns it.
        unsafe { AsyncFd::register(file) }.map(Self).doing("handle signals")
    }

    pub async fn next(&self) -> Signal {
        loop {
            let mut ready = self.0.readable().await.expect("the runtime outlives the keeper");
            let Ok(Some(received)) = self.0.get_ref().read_signal() else {
                ready.clear_ready();
                continue;
            };
            if let Ok(signal) = Signal::try_from(received.ssi_signo as i32) {
                return signal;
            }
        }
    }
}
