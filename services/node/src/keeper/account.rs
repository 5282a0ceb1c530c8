//! Becoming a task's submitter. All of this runs in the child, since a directory service can take its time.

use std::{
    ffi::CString,
    fs, io,
    os::{
        fd::AsFd,
        unix::fs::{fchown, lchown},
    },
    path::Path,
};

use neap_messages::UserName;
use nix::unistd::{User, initgroups, setgid, setuid};

use crate::fault::{Doing, Fault};

pub fn find(owner: &UserName, allow_root: bool) -> Result<User, Fault> {
    let found = User::from_name(owner.as_str()).map_err(io::Error::from).and_then(|account| match account {
        None => Err(io::Error::other("this node has no such account")),
        Some(account) if account.uid.is_root() && !allow_root => {
            Err(io::Error::other("that is denied, unless the node's keeper was started with allow-root = true"))
        }
        Some(account) => Ok(account),
    });
    found.doing(&format!("run the task as {owner}"))
}

/// Gives the account the task's inputs, and its pipes, which it could not otherwise open as /dev/stdout. There is no way back.
pub fn become_owner(account: &User, inputs: &Path, pipes: [&impl AsFd; 2]) -> Result<(), Fault> {
    let ids = (Some(account.uid.as_raw()), Some(account.gid.as_raw()));
    if inputs.exists() {
        hand_over(inputs, ids).at("hand over", inputs)?;
    }
    let switch = || -> io::Result<()> {
        pipes.into_iter().try_for_each(|pipe| fchown(pipe, ids.0, ids.1))?;
        initgroups(&CString::new(account.name.as_str())?, account.gid)?;
        Ok(setgid(account.gid).and_then(|()| setuid(account.uid))?)
    };
    switch().doing(&format!("become {}", account.name))
}

/// A folder goes after all that is in it, so the account cannot get at the tree while this walks it.
fn hand_over(path: &Path, ids: (Option<u32>, Option<u32>)) -> io::Result<()> {
    if path.symlink_metadata()?.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| hand_over(&entry?.path(), ids))?;
    }
    lchown(path, ids.0, ids.1)
}
