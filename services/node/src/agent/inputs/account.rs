//! Doing work with the rights of a job's owner, and none of root's.

use std::{ffi::CString, io, path::PathBuf};

use neap_messages::UserName;
use nix::unistd::{User, getgrouplist};
use rustix::{
    process::{Gid, Uid},
    thread::{
        CapabilitySet, CapabilitySets, set_capabilities, set_thread_groups, set_thread_res_gid, set_thread_res_uid,
    },
};

pub struct Account {
    pub uid: Uid,
    pub gid: Gid,
    pub groups: Vec<Gid>,
    pub home: PathBuf,
}

impl Account {
    /// `None` if no task may run as `owner` on this node. A directory service can take its time over this.
    pub fn find(owner: &UserName, allow_root: bool) -> io::Result<Option<Self>> {
        let Some(user) = User::from_name(owner.as_str())? else { return Ok(None) };
        if user.uid.is_root() && !allow_root {
            return Ok(None);
        }
        let groups = getgrouplist(&CString::new(user.name.as_str())?, user.gid)?;
        Ok(Some(Self {
            uid: Uid::from_raw(user.uid.as_raw()),
            gid: Gid::from_raw(user.gid.as_raw()),
            groups: groups.into_iter().map(|group| Gid::from_raw(group.as_raw())).collect(),
            home: user.dir,
        }))
    }

    /// Gives the calling thread the account's rights, and takes all its capabilities. The thread must end afterwards. These
    /// are raw system calls, because the C library's would change every thread of the agent.
    ///
    /// Only the effective ids change, which are those that count for files. `kill(2)` goes by the real and the saved user id,
    /// so with those the account could kill the whole agent through this thread.
    pub fn assume_on_this_thread(&self) -> io::Result<()> {
        set_thread_groups(&self.groups)?;
        set_thread_res_gid(None, self.gid, None)?;
        set_thread_res_uid(None, self.uid, None)?;
        let none = CapabilitySet::empty();
        Ok(set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?)
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::MetadataExt, thread};

    use rustix::{process::geteuid, thread::capabilities};

    use super::*;

    #[test]
    fn a_thread_that_has_assumed_an_account_has_none_of_roots_rights_and_other_threads_keep_them() {
        if !geteuid().is_root() {
            return eprintln!("skipped: it needs root");
        }
        let account = Account::find(&"nobody".parse().unwrap(), false).unwrap().unwrap();
        let roots = tempfile::NamedTempFile::new().unwrap();
        thread::scope(|scope| {
            scope.spawn(|| {
                account.assume_on_this_thread().unwrap();
                assert_eq!(fs::read(&roots).unwrap_err().kind(), io::ErrorKind::PermissionDenied);
                assert_eq!(capabilities(None).unwrap().permitted, CapabilitySet::empty());
                let made = tempfile::tempfile().unwrap().metadata().unwrap();
                assert_eq!(made.uid(), account.uid.as_raw());
                assert_eq!(made.gid(), account.gid.as_raw());
            });
        });
        assert!(fs::read(&roots).is_ok());
    }
}
