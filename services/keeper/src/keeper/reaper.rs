//! Collecting every child that ends: init processes, and the orphans that pass to the keeper as their subreaper.

use std::{mem::MaybeUninit, os::unix::process::ExitStatusExt, process::ExitStatus, time::Duration};

use neap_messages::Memory;
use nix::sys::resource::{UsageWho, getrusage};
use rustix::process::{Pid, getpid, set_child_subreaper};
use serde::{Deserialize, Serialize};

use crate::fault::{Doing, Fault};

/// What `wait4` says of a process. The figures include those of its descendants that were waited for.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct WaitStatus {
    pub code: Option<i32>,
    pub signal: Option<i32>,
    pub cpu_time: Duration,
    /// `ru_maxrss`. It is at least the keeper's own, since an init process begins in the keeper's memory.
    pub largest_process: Memory,
    /// Whether that figure is above the keeper's, and so is the task's own.
    pub outgrew_keeper: bool,
}

pub fn become_subreaper() -> Result<(), Fault> {
    set_child_subreaper(Some(getpid())).doing("become a subreaper")
}

/// `None` if no child has ended.
pub fn reap() -> Option<(Pid, WaitStatus)> {
    let mut status = 0;
    let mut usage = MaybeUninit::<libc::rusage>::zeroed();
    // SAFETY: both pointers are to live locals.
    let pid = unsafe { libc::wait4(-1, &mut status, libc::WNOHANG, usage.as_mut_ptr()) };
    let pid = Pid::from_raw(pid.max(0))?;
    // SAFETY: all zeroes are a valid `rusage`.
    let usage = unsafe { usage.assume_init() };
    let status = ExitStatus::from_raw(status);
    let wait_status = WaitStatus {
        code: status.code(),
        signal: status.signal(),
        cpu_time: duration(usage.ru_utime) + duration(usage.ru_stime),
        largest_process: Memory(usage.ru_maxrss as u64 * 1024),
        outgrew_keeper: getrusage(UsageWho::RUSAGE_SELF).is_ok_and(|own| usage.ru_maxrss > own.max_rss()),
    };
    Some((pid, wait_status))
}

fn duration(time: libc::timeval) -> Duration {
    Duration::from_secs(time.tv_sec as u64) + Duration::from_micros(time.tv_usec as u64)
}
