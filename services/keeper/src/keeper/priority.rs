//! A process's `oom_score_adj` and scheduling policy.

use std::{ffi::c_int, fs};

use neap_keeper_core::Priority;
use neap_messages::Class;
use rustix::process::Pid;

/// If the kernel must kill, it takes opportunistic tasks first. The others get 0, so that they do not inherit a
/// protection that was meant for the keeper.
pub fn oom_score(priority: Priority) -> &'static str {
    match priority.class {
        Class::Opportunistic => "1000",
        Class::Guaranteed => "0",
    }
}

pub fn policy(priority: Priority) -> Option<c_int> {
    priority.idle.map(|idle| if idle { libc::SCHED_IDLE } else { libc::SCHED_OTHER })
}

/// A kernel that refuses leaves the process as it is.
pub fn apply(priority: Priority, pid: Pid) {
    _ = fs::write(format!("/proc/{pid}/oom_score_adj"), oom_score(priority));
    let Some(policy) = policy(priority) else { return };
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    for thread in threads.filter_map(|thread| thread.file_name().to_str()?.parse().ok()) {
        set_policy(thread, policy);
    }
}

/// Thread 0 is the calling thread.
pub fn set_policy(thread: libc::pid_t, policy: c_int) {
    // SAFETY: the pointer is to a value that outlives the call.
    unsafe { libc::sched_setscheduler(thread, policy, &std::mem::zeroed()) };
}
