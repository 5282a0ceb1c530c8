//! Files that hold a process id. A supervisor, an agent and a keeper also lock theirs, with `flock`, while they live.

use std::{
    fs::{self, File},
    path::Path,
};

use rustix::process::Pid;

/// Returns the process that holds the lock on the file, if one does.
pub fn holder(path: &Path) -> Option<Pid> {
    let is_locked = File::open(path).ok()?.try_lock_shared().is_err();
    if is_locked { read(path) } else { None }
}

/// Returns the id in the file. That process may have ended, and its id may have been given to another.
pub fn read(path: &Path) -> Option<Pid> {
    let pid: i32 = fs::read_to_string(path).ok()?.trim().parse().ok()?;
    if pid > 0 { Pid::from_raw(pid) } else { None }
}
