//! The Unix account of a task's submitter.

use std::{
    ffi::CString,
    io,
    os::{
        fd::OwnedFd,
        unix::fs::{fchown, lchown},
    },
    path::Path,
};

use neap_keeper_core::StartFailure;
use neap_messages::UserName;
use nix::unistd::{User, getgrouplist};
use rustix::{
    io::Errno,
    process::{DumpableBehavior, Gid, Uid, set_dumpable_behavior},
    thread::{set_thread_gid, set_thread_groups, set_thread_uid},
};

use super::{node_failure, task_failure};
use crate::fault::{Doing, Fault};

pub struct Account {
    pub user: User,
    groups: Vec<Gid>,
}

impl Account {
    /// Looks the account up. A directory service can take its time over that.
    pub fn find(owner: &UserName, allow_root: bool) -> Result<Self, StartFailure> {
        let action = format!("run the task as {owner}");
        let refusal = |why: &str| task_failure(Fault { action: action.clone(), cause: io::Error::other(why) });
        // A look-up that fails is no answer: the directory service is out of this node's reach.
        let Some(user) = User::from_name(owner.as_str()).doing(&action).map_err(node_failure)? else {
            return Err(refusal("this node has no such account"));
        };
        if user.uid.is_root() && !allow_root {
            return Err(refusal("that is denied, unless the node's keeper was started with allow-root = true"));
        }
        let name = CString::new(user.name.as_str()).doing(&action).map_err(task_failure)?;
        let groups = getgrouplist(&name, user.gid).doing(&action).map_err(node_failure)?;
        Ok(Self { user, groups: groups.into_iter().map(|group| Gid::from_raw(group.as_raw())).collect() })
    }

    /// Gives the account a file or a folder, but not what is in it. A path that does not exist is passed over.
    pub fn hand_over(&self, path: &Path) -> Result<(), Fault> {
        match lchown(path, Some(self.user.uid.as_raw()), Some(self.user.gid.as_raw())) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            changed => changed.at("hand over", path),
        }
    }

    pub fn give(&self, pipe: &OwnedFd) -> Result<(), Fault> {
        fchown(pipe, Some(self.user.uid.as_raw()), Some(self.user.gid.as_raw())).doing("hand over a pipe")
    }

    /// Runs in the child. The C library's own calls would change every thread of the keeper.
    pub fn assume(&self) -> Result<(), Errno> {
        set_thread_groups(&self.groups)?;
        set_thread_gid(Gid::from_raw(self.user.gid.as_raw()))?;
        set_thread_uid(Uid::from_raw(self.user.uid.as_raw()))?;
        // The account must not trace a process that has the keeper's memory. By default the kernel has seen to that.
        set_dumpable_behavior(DumpableBehavior::NotDumpable)
    }
}
