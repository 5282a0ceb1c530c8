//! What the puller gives up before it reads anything that a user has chosen.

use std::{env, fs, io};

use rustix::{
    fs::Mode,
    process::{
        DumpableBehavior, Gid, Resource, Rlimit, Uid, getrlimit, set_dumpable_behavior, setpriority_process, setrlimit,
        umask,
    },
    thread::{
        CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs, set_thread_gid, set_thread_groups,
        set_thread_uid,
    },
};

use super::Account;

/// oci-client reads a manifest into memory, however long a registry makes it.
const MAX_MEMORY_BYTES: u64 = 2 << 30;
const FIRST_TO_BE_KILLED: &str = "1000";
/// The nice value. Unpacking keeps a CPU busy, in the agent's own cgroup.
const BEHIND_THE_AGENT: i32 = 10;

/// These calls change only the calling thread, and the threads that it starts later.
pub fn confine_to(account: &Account) -> io::Result<()> {
    _ = fs::write("/proc/self/oom_score_adj", FIRST_TO_BE_KILLED);
    _ = setpriority_process(None, BEHIND_THE_AGENT);
    let limit = getrlimit(Resource::Data).current.unwrap_or(u64::MAX).min(MAX_MEMORY_BYTES);
    setrlimit(Resource::Data, Rlimit { current: Some(limit), maximum: Some(limit) })?;
    // Files get the modes that their layers state.
    umask(Mode::empty());
    env::set_current_dir("/")?;
    if let Some(groups) = &account.groups {
        set_thread_groups(&groups.iter().copied().map(Gid::from_raw).collect::<Vec<_>>())?;
        set_thread_gid(Gid::from_raw(account.gid))?;
        set_thread_uid(Uid::from_raw(account.uid))?;
    }
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    set_no_new_privs(true)?;
    // No core file may hold the login, and the account's other processes must not reach the cache through this one.
    Ok(set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}
