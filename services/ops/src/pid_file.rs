//! Files that hold a process id. A supervisor, an agent and a keeper also lock theirs, with `flock`, while they live.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::MetadataExt,
    path::Path,
};

use rustix::process::Pid;

pub fn is_locked(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| file.try_lock_shared().is_err())
}

/// Returns the process that holds the lock on the file, if one does.
pub fn holder(path: &Path) -> Option<Pid> {
    if !is_locked(path) {
        return None;
    }
    // For a moment after it is locked, the file still has the id of an earlier holder.
    read(path).filter(|pid| has_open(*pid, path))
}

/// Whether the lock is held in another folder, of which this one is a copy made of hard links.
pub fn is_locked_elsewhere(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.nlink() > 1) && is_locked(path) && holder(path).is_none()
}

/// Whether the process has this file open. Of a file with several hard links, it must have opened this one.
fn has_open(pid: Pid, path: &Path) -> bool {
    let Ok(file) = path.metadata() else { return false };
    let descriptors = match fs::read_dir(format!("/proc/{}/fd", pid.as_raw_pid())) {
        Ok(descriptors) => descriptors,
        // The descriptors of a process that is not dumpable are hidden, so the pid file has to be believed.
        Err(error) => return error.kind() == io::ErrorKind::PermissionDenied,
    };
    for descriptor in descriptors.flatten() {
        // The name is compared first, because `stat` on any other file could wait for a dead file server.
        let Ok(opened_as) = fs::read_link(descriptor.path()) else { continue };
        if opened_as.file_name() != path.file_name() {
            continue;
        }
        if file.nlink() > 1 {
            return path.canonicalize().is_ok_and(|path| path == opened_as);
        }
        if fs::metadata(descriptor.path()).is_ok_and(|open| is_same_file(&open, &file)) {
            return true;
        }
    }
    false
}

pub fn is_same_file(one: &fs::Metadata, other: &fs::Metadata) -> bool {
    one.dev() == other.dev() && one.ino() == other.ino()
}

/// Returns the id in the file. That process may have ended, and its id may have been given to another.
pub fn read(path: &Path) -> Option<Pid> {
    let pid: i32 = fs::read_to_string(path).ok()?.trim().parse().ok()?;
    if pid > 0 { Pid::from_raw(pid) } else { None }
}
