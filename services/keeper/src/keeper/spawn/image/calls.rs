//! The system calls that put a new process into its image. As in [`child`](super::super::child), nothing that runs there may
//! allocate, take a lock or panic.

use std::{
    cell::Cell,
    ffi::{CStr, CString},
    os::fd::{AsRawFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd},
    rc::Rc,
};

use rustix::{
    fs::{CWD, FileType, Mode, OFlags, ResolveFlags, mkdir, mknodat, openat2, symlink, unlink},
    io::Errno,
    mount::{
        FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags, fsconfig_create, fsconfig_set_flag,
        fsconfig_set_string, fsmount, fsopen, move_mount, open_tree,
    },
    process::{chdir, chroot, fchdir, geteuid},
    thread::{CapabilitySet, CapabilitySets, set_capabilities, set_keep_capabilities},
};

use crate::{NodeDir, keeper::spawn::parent::last_error};

/// The names in an overlay's folder.
pub const LOWER: &CStr = NodeDir::IMAGE_LINK;
pub const UPPER: &CStr = c"upper";
pub const WORK: &CStr = c"work";

pub enum ImageStep {
    MakeOverlay(Rc<Overlay>),
    Set(Capabilities),
    OpenSource(Rc<Bind>),
    /// Copies the mounts at and below an open source. The copy is not attached anywhere yet.
    CopyMounts(Rc<Bind>),
    EnterRoot(Rc<Overlay>),
    Attach(Rc<Bind>),
    Link {
        folders: Vec<CString>,
        link: CString,
        target: CString,
    },
    /// One that cannot be made is no error here, since the step that needs it then fails.
    MakeFolders(Vec<CString>),
}

/// The states through which the capabilities of a task that is not root's go.
#[derive(Clone, Copy)]
pub enum Capabilities {
    KeptThroughChangeOfAccount,
    /// None is in effect, and those for mounts can be taken up again.
    SetAside,
    /// Neither of these lets a process past the permissions of a file.
    ForMounts,
    GivenUp,
}

/// A descriptor that one step opens for a later one. It is in the child's own table, and the exec closes it.
#[derive(Default)]
pub struct ChildsFile(Cell<Option<RawFd>>);

impl ChildsFile {
    fn set(&self, file: OwnedFd) {
        self.0.set(Some(file.into_raw_fd()));
    }

    fn get(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: only the child calls this, and it closes none of these descriptors before its exec.
        self.0.get().map(|file| unsafe { BorrowedFd::borrow_raw(file) })
    }
}

pub struct Overlay {
    /// The folder that has the layers.
    folder: CString,
    /// In a user namespace, overlayfs must keep its marks in the `user.` attributes of files.
    is_rootless: bool,
    mount: ChildsFile,
}

pub struct Bind {
    pub source: CString,
    /// The folders that lead to the target.
    pub folders: Vec<CString>,
    pub target: CString,
    pub read_only: bool,
    pub is_optional: bool,
    pub opened: Opened,
}

#[derive(Default)]
pub struct Opened {
    source: ChildsFile,
    is_folder: Cell<bool>,
    copy: ChildsFile,
}

impl ImageStep {
    /// Runs in the child.
    pub fn take(&self) -> Result<(), Errno> {
        match self {
            Self::MakeOverlay(overlay) => overlay.make(),
            Self::Set(capabilities) => capabilities.set(),
            Self::OpenSource(bind) => bind.unless_optional(bind.open_source()),
            Self::CopyMounts(bind) => bind.unless_optional(bind.copy_mounts()),
            Self::EnterRoot(overlay) => overlay.enter(),
            Self::Attach(bind) => bind.unless_optional(bind.attach()),
            Self::Link { folders, link, target } => {
                make_folders(folders);
                _ = unlink(link.as_c_str());
                symlink(target.as_c_str(), link.as_c_str())
            }
            Self::MakeFolders(folders) => {
                make_folders(folders);
                Ok(())
            }
        }
    }

    /// Completes "cannot …". Runs in the keeper.
    pub fn action(&self) -> String {
        let text = CStr::to_string_lossy;
        match self {
            Self::MakeOverlay(_) => "mount the image, which needs Linux 5.12, overlayfs, and the node's folder on a \
                                     local file system that is no overlay itself"
                .into(),
            Self::Set(_) | Self::EnterRoot(_) | Self::MakeFolders(_) => "enter the image".into(),
            Self::OpenSource(bind) => format!("reach {} to mount it in the image", text(&bind.source)),
            Self::CopyMounts(bind) => format!("mount {} in the image", text(&bind.source)),
            Self::Attach(bind) => format!("mount {} at {} in the image", text(&bind.source), text(&bind.target)),
            Self::Link { link, .. } => format!("make the link {} in the image", text(link)),
        }
    }
}

impl Capabilities {
    fn set(self) -> Result<(), Errno> {
        let none = CapabilitySet::empty();
        let for_mounts = CapabilitySet::SYS_ADMIN | CapabilitySet::SYS_CHROOT;
        let (effective, permitted) = match self {
            Self::KeptThroughChangeOfAccount => return set_keep_capabilities(true),
            Self::SetAside => (none, for_mounts),
            Self::ForMounts => (for_mounts, for_mounts),
            Self::GivenUp => (none, none),
        };
        set_capabilities(None, CapabilitySets { effective, permitted, inheritable: none })
    }
}

impl Overlay {
    pub fn new(folder: CString) -> Self {
        Self { folder, is_rootless: !geteuid().is_root(), mount: ChildsFile::default() }
    }

    fn make(&self) -> Result<(), Errno> {
        chdir(self.folder.as_c_str())?;
        let context = fsopen(c"overlay", FsOpenFlags::FSOPEN_CLOEXEC)?;
        for (option, value) in [(c"source", c"image"), (c"lowerdir", LOWER), (c"upperdir", UPPER), (c"workdir", WORK)] {
            fsconfig_set_string(&context, option, value)?;
        }
        // The upper layer is thrown away. Without this, each task's end would wait for a sync of the whole file system.
        fsconfig_set_flag(&context, c"volatile")?;
        if self.is_rootless {
            fsconfig_set_flag(&context, c"userxattr")?;
        }
        fsconfig_create(&context)?;
        let attributes = MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NODEV;
        self.mount.set(fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)?);
        chdir(c"/")
    }

    /// `pivot_root` would fail on a machine that runs from its initramfs. With the overlay on top of the old root, a
    /// process that joins the namespace gets it as its root all the same.
    fn enter(&self) -> Result<(), Errno> {
        let mount = self.mount.get().ok_or(Errno::BADF)?;
        move_mount(mount, c"", CWD, c"/", MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
        fchdir(mount)?;
        chroot(c".")
    }
}

impl Bind {
    fn unless_optional(&self, result: Result<(), Errno>) -> Result<(), Errno> {
        if self.is_optional { Ok(()) } else { result }
    }

    fn open_source(&self) -> Result<(), Errno> {
        // Links such as /proc/self/fd/N would lead to what this process has opened with the keeper's rights.
        let open = |flags: OFlags| {
            let flags = flags | OFlags::PATH | OFlags::CLOEXEC;
            openat2(CWD, self.source.as_c_str(), flags, Mode::empty(), ResolveFlags::NO_MAGICLINKS)
        };
        // Asking for a folder also makes autofs mount it.
        let as_folder = open(OFlags::DIRECTORY);
        self.opened.is_folder.set(as_folder.is_ok());
        self.opened.source.set(match as_folder {
            Err(Errno::NOTDIR) => open(OFlags::empty())?,
            other => other?,
        });
        Ok(())
    }

    fn copy_mounts(&self) -> Result<(), Errno> {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE
            | OpenTreeFlags::OPEN_TREE_CLOEXEC
            | OpenTreeFlags::AT_EMPTY_PATH
            | OpenTreeFlags::AT_RECURSIVE;
        let copy = open_tree(self.opened.source.get().ok_or(Errno::BADF)?, c"", flags)?;
        let read_only = if self.read_only { libc::MOUNT_ATTR_RDONLY } else { 0 };
        let attributes = libc::mount_attr {
            attr_set: libc::MOUNT_ATTR_NOSUID | read_only,
            attr_clr: 0,
            propagation: 0,
            userns_fd: 0,
        };
        let whole_tree = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
        let file = copy.as_raw_fd();
        let size = size_of_val(&attributes);
        // SAFETY: the path is a C string, and the size is that of the structure.
        if unsafe {
            libc::syscall(libc::SYS_mount_setattr, file, c"".as_ptr(), whole_tree, &raw const attributes, size)
        } < 0
        {
            return Err(last_error());
        }
        self.opened.copy.set(copy);
        Ok(())
    }

    fn attach(&self) -> Result<(), Errno> {
        let copy = self.opened.copy.get().ok_or(Errno::BADF)?;
        let target = self.target.as_c_str();
        make_folders(&self.folders);
        let made = if self.opened.is_folder.get() {
            mkdir(target, Mode::from_raw_mode(0o755))
        } else {
            mknodat(CWD, target, FileType::RegularFile, Mode::from_raw_mode(0o644), 0)
        };
        if made != Err(Errno::EXIST) {
            made?;
        }
        // A file takes the place of a link, which may lead nowhere. A folder goes where the link leads, as from /lib to /usr/lib.
        let mut flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH;
        flags.set(MoveMountFlags::MOVE_MOUNT_T_SYMLINKS, self.opened.is_folder.get());
        match move_mount(copy, c"", CWD, target, flags) {
            // That is all that the kernel says if one of the two is a folder, and the other is not.
            Err(Errno::INVAL) => Err(if self.opened.is_folder.get() { Errno::NOTDIR } else { Errno::ISDIR }),
            moved => moved,
        }
    }
}

fn make_folders(folders: &[CString]) {
    for folder in folders {
        _ = mkdir(folder.as_c_str(), Mode::from_raw_mode(0o755));
    }
}
