//! A container's init process, which is the first process of its task.

use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};

use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use serde::{Deserialize, Serialize};

/// Shared by the keeper's main thread, the thread that starts the process, and the process itself until its exec.
#[derive(Default, Serialize, Deserialize)]
pub struct Init {
    pid: AtomicI32,
    is_cancelled: AtomicBool,
    has_execed: AtomicBool,
    is_reaped: AtomicBool,
}

impl Init {
    /// For `CLONE_PARENT_SETTID`. `clone` returns only after the exec, so the kernel itself fills the pid in.
    pub fn pid_slot(&self) -> *mut i32 {
        self.pid.as_ptr()
    }

    /// Set from the start of the process on. It is also the id of the container's session.
    pub fn pid(&self) -> Option<Pid> {
        Pid::from_raw(self.pid.load(SeqCst))
    }

    /// The pid, for as long as it cannot have passed to another process.
    pub fn unreaped_pid(&self) -> Option<Pid> {
        if self.is_reaped() { None } else { self.pid() }
    }

    /// Returns true if the task's program is now certain never to run.
    ///
    /// The kernel writes the pid before the new process reads the flag, and this sets the flag before it reads the pid.
    /// So either the process sees the flag and exits, or the caller sees a pid that it can signal.
    pub fn cancel(&self) -> bool {
        self.is_cancelled.store(true, SeqCst);
        self.pid().is_none()
    }

    pub fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(SeqCst)
    }

    /// Until its exec, the process shares the keeper's memory.
    pub fn has_execed(&self) -> bool {
        self.has_execed.load(SeqCst)
    }

    pub fn note_exec(&self) {
        self.has_execed.store(true, SeqCst);
    }

    /// Whether the process has ended, reaped or not. Its children pass to the keeper as it ends.
    pub fn has_exited(&self) -> bool {
        let Some(pid) = self.unreaped_pid() else { return self.is_reaped() };
        let without_reaping = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        // An error means that the main thread has reaped it just now.
        !matches!(waitid(WaitId::Pid(pid), without_reaping), Ok(None))
    }

    pub fn is_reaped(&self) -> bool {
        self.is_reaped.load(SeqCst)
    }

    pub fn note_reaped(&self) {
        self.is_reaped.store(true, SeqCst);
    }

    pub fn copy(&self) -> Self {
        Self {
            pid: self.pid.load(SeqCst).into(),
            is_cancelled: self.is_cancelled().into(),
            has_execed: self.has_execed().into(),
            is_reaped: self.is_reaped().into(),
        }
    }
}
