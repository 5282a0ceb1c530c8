//! The mount namespace of a task that has an image, or a `/dev/shm` of its own. The kernel frees it when the task's last
//! process ends.

use std::{
    ffi::c_int,
    fs::{self, File},
    io,
    os::{
        fd::{AsFd, AsRawFd, FromRawFd},
        unix::fs::MetadataExt,
    },
    ptr,
};

use rustix::{
    io::Errno,
    process::{Pid, getegid, geteuid},
    thread::move_into_link_name_space,
};

use super::{child::write, parent::last_error};

pub struct NewNamespace {
    /// An ordinary user may mount only in a user namespace. These lines map its own ids to themselves there.
    id_maps: Option<(String, String)>,
    /// Whether the job asked for this, and not only the node's settings.
    pub is_jobs_wish: bool,
}

impl NewNamespace {
    pub fn new(is_jobs_wish: bool) -> Self {
        let to_itself = |id: u32| format!("{id} {id} 1");
        let id_maps = (!geteuid().is_root()).then(|| (to_itself(geteuid().as_raw()), to_itself(getegid().as_raw())));
        Self { id_maps, is_jobs_wish }
    }

    /// Runs in the child.
    pub fn enter(&self) -> Result<(), Errno> {
        let user_namespace = if self.id_maps.is_some() { libc::CLONE_NEWUSER } else { 0 };
        // SAFETY: it takes only a number, and leaves the keeper's own namespaces as they are.
        check(unsafe { libc::unshare(libc::CLONE_NEWNS | user_namespace) })?;
        if let Some((uid_map, gid_map)) = &self.id_maps {
            write(c"/proc/self/uid_map", uid_map)?;
            write(c"/proc/self/setgroups", "deny")?;
            write(c"/proc/self/gid_map", gid_map)?;
        }
        // As a slave, the task still sees what is mounted later, by autofs say, and its own mount stays its own.
        let slave = libc::MS_SLAVE | libc::MS_REC;
        // SAFETY: each pointer is null, where that is allowed, or to a C string.
        check(unsafe { libc::mount(ptr::null(), c"/".as_ptr(), ptr::null(), slave, ptr::null()) })
    }
}

/// Runs in the child, in its new namespace.
pub fn mount_shm() -> Result<(), Errno> {
    let tmpfs = c"tmpfs".as_ptr();
    let flags = libc::MS_NOSUID | libc::MS_NODEV;
    // SAFETY: each pointer is to a C string.
    check(unsafe { libc::mount(tmpfs, c"/dev/shm".as_ptr(), tmpfs, flags, c"mode=1777".as_ptr().cast()) })
}

/// The namespaces in which a running task has its mounts, for a further command to enter.
pub struct TasksNamespace {
    /// The user namespace that owns the mounts, unless that is the keeper's own.
    users: Option<File>,
    mounts: File,
}

impl TasksNamespace {
    pub fn of(init: Pid) -> io::Result<Self> {
        let mounts = File::open(format!("/proc/{init}/ns/mnt"))?;
        // SAFETY: this request takes no argument.
        let owner = unsafe { libc::ioctl(mounts.as_raw_fd(), libc::NS_GET_USERNS) };
        check(owner)?;
        // SAFETY: the kernel has just opened this descriptor, for nobody else.
        let owner = unsafe { File::from_raw_fd(owner) };
        let is_keepers = owner.metadata()?.ino() == fs::metadata("/proc/self/ns/user")?.ino();
        // In mounts that the task has arranged, a setuid program of the machine could be fooled into making it root.
        if !is_keepers && geteuid().is_root() {
            return Err(io::Error::other("the task has moved to a namespace of its own making"));
        }
        Ok(Self { users: if is_keepers { None } else { Some(owner) }, mounts })
    }

    /// In rising order.
    pub fn descriptors(&self) -> Vec<c_int> {
        let mut descriptors: Vec<c_int> = self.users.iter().chain([&self.mounts]).map(File::as_raw_fd).collect();
        descriptors.sort_unstable();
        descriptors
    }

    /// Runs in the child.
    pub fn enter(&self) -> Result<(), Errno> {
        for namespace in self.users.iter().chain([&self.mounts]) {
            move_into_link_name_space(namespace.as_fd(), None)?;
        }
        Ok(())
    }
}

fn check(result: c_int) -> Result<(), Errno> {
    if result < 0 { Err(last_error()) } else { Ok(()) }
}
