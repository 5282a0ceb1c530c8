//! The file from which this process was started, and the file that is at that path today.

use std::{
    env,
    ffi::OsStr,
    fs, io,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{self, Path, PathBuf},
};

/// The path that was given to `execve`. Symbolic links in it are not resolved, since an upgrade may repoint one.
pub fn path() -> io::Result<PathBuf> {
    let given = Path::new(OsStr::from_bytes(rustix::param::linux_execfn().to_bytes()));
    // After `fexecve` the path names a descriptor, which has been closed since.
    if given.as_os_str().is_empty() || given.starts_with("/dev/fd") || given.starts_with("/proc") {
        return env::current_exe();
    }
    path::absolute(given)
}

/// Tells one program file from another. A running program cannot be written to, so an upgrade always makes a new file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileId {
    device: u64,
    inode: u64,
}

impl FileId {
    pub fn at(path: impl AsRef<Path>) -> io::Result<Self> {
        let file = fs::metadata(path)?;
        Ok(Self { device: file.dev(), inode: file.ino() })
    }

    /// The file that this process runs, even if it has been deleted.
    pub fn running() -> io::Result<Self> {
        Self::at("/proc/self/exe")
    }
}
