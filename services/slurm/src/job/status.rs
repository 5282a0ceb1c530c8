//! How a process has ended.

use std::{os::unix::process::ExitStatusExt, process::ExitStatus};

use serde::{Deserialize, Serialize};

use crate::failure::{FAILED, killed_by};

/// Of several, the greatest is the one that `srun` reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Status {
    Exited(u8),
    Killed(i32),
}

impl Status {
    pub const SUCCESS: Self = Self::Exited(0);

    /// As a shell reports it.
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Exited(code) => code,
            Self::Killed(signal) => killed_by(signal),
        }
    }

    /// Ends this process by the same signal, if there was one. Otherwise it returns the exit code.
    pub fn imitate(self) -> u8 {
        if let Self::Killed(signal) = self {
            _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
            // SAFETY: the default action runs no code of this process.
            unsafe {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
        }
        self.exit_code()
    }
}

impl From<ExitStatus> for Status {
    fn from(status: ExitStatus) -> Self {
        match status.signal() {
            Some(signal) => Self::Killed(signal),
            None => Self::Exited(status.code().map_or(FAILED, |code| code as u8)),
        }
    }
}
