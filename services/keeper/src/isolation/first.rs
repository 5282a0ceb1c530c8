//! A container's first process, as all who must know of it see it.

use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};

use rustix::process::Pid;

/// Another thread starts the process, and does not return until its exec. So the kernel itself fills the id in.
#[derive(Default)]
pub struct First {
    pid: AtomicI32,
    has_own_memory: AtomicBool,
    is_reaped: AtomicBool,
}

impl First {
    pub fn slot(&self) -> *mut i32 {
        self.pid.as_ptr()
    }

    /// From its start on. It is also the id of the container's session.
    pub fn pid(&self) -> Option<Pid> {
        Pid::from_raw(self.pid.load(SeqCst))
    }

    /// For as long as the id cannot be another's.
    pub fn alive(&self) -> Option<Pid> {
        self.pid().filter(|_| !self.is_reaped())
    }

    /// Until its exec it has the keeper's.
    pub fn has_own_memory(&self) -> bool {
        self.has_own_memory.load(SeqCst)
    }

    pub fn note_exec(&self) {
        self.has_own_memory.store(true, SeqCst);
    }

    pub fn is_reaped(&self) -> bool {
        self.is_reaped.load(SeqCst)
    }

    pub fn bury(&self) {
        self.is_reaped.store(true, SeqCst);
    }
}
