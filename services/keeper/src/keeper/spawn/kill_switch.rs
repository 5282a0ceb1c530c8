//! Having the kernel kill a task when its keeper dies. Nothing else would then enforce the task's lease.
//!
//! `PR_SET_PDEATHSIG` cannot do that. The kernel sends that signal when the spawning *thread* ends, and the exec of a
//! handover ends every thread but one. So the keeper holds both ends of an unused pipe for each task. Both have `O_ASYNC`,
//! SIGKILL as their `F_SETSIG` signal, and the task's process group as their `F_SETOWN` owner. Whichever end is closed
//! first, the kernel signals the owner of the other. An exec leaves the ends open, and the keeper's death closes them.

use std::{
    ffi::c_int,
    io,
    os::fd::{AsRawFd, OwnedFd, RawFd},
};

use rustix::{io::Errno, process::getpid};

use super::child::last_error;

/// From Linux's `fcntl.h`. The libc crate lacks it on some targets.
const F_SETSIG: c_int = 10;

/// Dropping one that is armed kills its task.
pub struct KillSwitch([OwnedFd; 2]);

impl KillSwitch {
    pub fn new() -> io::Result<Self> {
        let (reading, writing) = io::pipe()?;
        Ok(Self([reading.into(), writing.into()]))
    }

    /// For one that was armed before a handover.
    pub fn from_ends(ends: [OwnedFd; 2]) -> Self {
        Self(ends)
    }

    pub fn ends(&self) -> [RawFd; 2] {
        self.0.each_ref().map(AsRawFd::as_raw_fd)
    }

    /// Runs in the child, once that leads a process group and while it has the keeper's right to send signals.
    pub fn arm(&self) -> Result<(), Errno> {
        let process_group = -getpid().as_raw_pid();
        let settings = [(F_SETSIG, libc::SIGKILL), (libc::F_SETOWN, process_group), (libc::F_SETFL, libc::O_ASYNC)];
        for end in self.ends() {
            for (command, value) in settings {
                // SAFETY: these commands take only numbers.
                if unsafe { libc::fcntl(end, command, value) } < 0 {
                    return Err(last_error());
                }
            }
        }
        Ok(())
    }
}
