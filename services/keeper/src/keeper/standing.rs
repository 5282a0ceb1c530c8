//! What a container's class means for each of its processes, beyond its cgroup.

use std::{ffi::c_int, fs};

use neap_messages::Class;
use rustix::process::Pid;

#[derive(Clone, Copy)]
pub struct Standing {
    pub class: Class,
    /// `None` where cgroups see to it.
    pub idle: Option<bool>,
}

impl Standing {
    /// If the kernel must kill, it takes opportunistic tasks first. The others get 0, so as not to inherit a protection
    /// that was meant for the keeper.
    pub fn oom_score(self) -> &'static str {
        if self.class == Class::Opportunistic { "1000" } else { "0" }
    }

    pub fn policy(self) -> Option<c_int> {
        self.idle.map(|idle| if idle { libc::SCHED_IDLE } else { libc::SCHED_OTHER })
    }

    /// A kernel that refuses leaves the process as it is.
    pub fn confer(self, pid: Pid) {
        _ = fs::write(format!("/proc/{pid}/oom_score_adj"), self.oom_score());
        let Some(policy) = self.policy() else { return };
        let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
        for thread in threads.filter_map(|thread| thread.file_name().to_str()?.parse().ok()) {
            set_policy(thread, policy);
        }
    }
}

/// 0 is the calling thread.
pub fn set_policy(thread: libc::pid_t, policy: c_int) {
    // SAFETY: the pointer is to a value that outlives the call.
    unsafe { libc::sched_setscheduler(thread, policy, &std::mem::zeroed()) };
}
