//! The folder in which a node keeps its state.

use std::{
    collections::BTreeSet,
    ffi::{CStr, OsStr},
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Write},
    os::{
        fd::AsRawFd,
        unix::{
            ffi::OsStrExt,
            fs::{DirBuilderExt, FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt},
            net,
        },
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use neap_messages::{Attempt, ContainerId, Token, codec};

use rustix::fs::{Mode, OFlags};
use tokio::net::{UnixListener, UnixStream};
use tracing::warn;
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    RunAs,
    fault::{Doing, Fault},
};

const OVERLAY_EXTENSION: &str = "overlay";

#[derive(Clone, Debug, PartialEq)]
pub struct NodeDir(pub PathBuf);

impl NodeDir {
    /// The link in an [overlay's folder](Self::overlay) that leads to the image.
    pub const IMAGE_LINK: &CStr = c"image";

    /// Creates the folder, and holds it for one process of a kind. The lock file holds that process's id.
    pub fn lock(&self, kind: &str, run_as: RunAs) -> Result<File, Fault> {
        self.create(run_as)?;
        let path = self.pid_file(kind);
        let mut file = File::options().create(true).append(true).open(&path).at("open", &path)?;
        // Whoever can open it can hold its lock.
        file.set_permissions(fs::Permissions::from_mode(0o600)).at("protect", &path)?;
        file.try_lock()
            .map_err(|error| match error {
                TryLockError::WouldBlock => io::Error::other(format!("another {kind} is using this folder")),
                TryLockError::Error(error) => error,
            })
            .at("lock", &path)?;
        file.set_len(0).at("lock", &path)?;
        writeln!(file, "{}", std::process::id()).at("lock", &path)?;
        Ok(file)
    }

    /// Makes the folders in here again that somebody has deleted. If this folder itself is gone, it stays gone.
    pub fn mend(&self, run_as: RunAs) -> Result<(), Fault> {
        fs::metadata(&self.0).at("find", &self.0)?;
        self.create(run_as)
    }

    pub fn create(&self, run_as: RunAs) -> Result<(), Fault> {
        for path in
            [self.0.clone(), self.records(), self.all_inputs(), self.all_scratch(), self.all_logs(), self.archives()]
        {
            DirBuilder::new().recursive(true).mode(0o700).create(&path).at("create", &path)?;
        }
        if run_as != RunAs::Agent {
            // Tasks of other accounts must get through to their size files, inputs and scratch folders.
            for path in [self.0.clone(), self.records(), self.all_inputs(), self.all_scratch()] {
                fs::set_permissions(&path, fs::Permissions::from_mode(0o711)).at("open up", &path)?;
            }
        }
        Ok(())
    }

    /// Locked for as long as that process runs.
    pub fn pid_file(&self, kind: &str) -> PathBuf {
        self.0.join(format!("{kind}.pid"))
    }

    /// The node's random id. It is made on first use, by whichever of agent and keeper comes first.
    pub fn identity(&self) -> Result<Token, Fault> {
        // A link is created together with its content, so nobody can see half of it.
        let path = self.0.join("identity");
        _ = std::os::unix::fs::symlink(Token::random().to_string(), &path);
        let text = fs::read_link(&path).at("read", &path)?;
        text.to_string_lossy().parse().map(Token).map_err(io::Error::other).at("read", &path)
    }

    /// A short name for this very folder. A copy of the folder has the same identity, but another fingerprint.
    pub fn fingerprint(&self) -> Result<String, Fault> {
        let folder = fs::metadata(&self.0).at("find", &self.0)?;
        let facts = codec::encode(&(folder.dev(), folder.ino(), folder.created().ok()));
        Ok(format!("{:08x}", xxh3_64(&facts) as u32))
    }

    /// Exists if the node is named after its host. It holds that name, and says in which boot the host had it.
    pub fn host_name_file(&self) -> PathBuf {
        self.0.join("host-name")
    }

    /// The key and the port of the tasks' logins.
    pub fn logins_file(&self) -> PathBuf {
        self.0.join("logins")
    }

    /// If the settings put the socket elsewhere, this is a link to it. So a task can always be given this path.
    pub fn agent_socket(&self) -> PathBuf {
        self.0.join("agent.sock")
    }

    pub fn keeper_socket(&self) -> PathBuf {
        self.0.join("keeper.sock")
    }

    /// Where the keeper takes [calls](crate::calls).
    pub fn calls_socket(&self) -> PathBuf {
        self.0.join("calls.sock")
    }

    pub fn lending_file(&self) -> PathBuf {
        self.0.join("lending")
    }

    pub fn mark_file(&self) -> PathBuf {
        self.0.join("mark")
    }

    pub fn keeper_log(&self) -> PathBuf {
        self.0.join("keeper.log")
    }

    /// Lists the cgroups that the last keeper made.
    pub fn cgroups_file(&self) -> PathBuf {
        self.0.join("cgroups")
    }

    pub fn records(&self) -> PathBuf {
        self.0.join("containers")
    }

    pub fn record(&self, id: ContainerId) -> PathBuf {
        self.records().join(id.to_string())
    }

    pub fn size_file(&self, id: ContainerId) -> PathBuf {
        self.record(id).with_extension("size")
    }

    pub fn archives(&self) -> PathBuf {
        self.0.join("shipped")
    }

    pub fn all_inputs(&self) -> PathBuf {
        self.0.join("inputs")
    }

    pub fn inputs(&self, id: ContainerId) -> PathBuf {
        self.all_inputs().join(id.to_string())
    }

    pub fn all_scratch(&self) -> PathBuf {
        self.0.join("scratch")
    }

    pub fn scratch(&self, id: ContainerId) -> PathBuf {
        self.all_scratch().join(id.to_string())
    }

    /// Has what a task writes to its image's root. It is among the scratch folders, and goes when they do.
    pub fn overlay(&self, id: ContainerId) -> PathBuf {
        self.scratch(id).with_extension(OVERLAY_EXTENSION)
    }

    /// The roots of the images that the keeper's tasks have, whichever agent fetched them.
    pub fn images_in_use(&self) -> io::Result<BTreeSet<PathBuf>> {
        let mut roots = BTreeSet::new();
        for entry in fs::read_dir(self.all_scratch())? {
            let folder = entry?.path();
            // The other folders here are tasks' own, and could hold any link.
            if folder.extension() == Some(OVERLAY_EXTENSION.as_ref()) {
                roots.extend(fs::read_link(folder.join(OsStr::from_bytes(Self::IMAGE_LINK.to_bytes()))));
            }
        }
        Ok(roots)
    }

    pub fn images(&self) -> PathBuf {
        self.0.join("images")
    }

    pub fn all_logs(&self) -> PathBuf {
        self.0.join("logs")
    }

    pub fn logs(&self, Attempt { job, index, number }: Attempt) -> PathBuf {
        self.all_logs().join(format!("{job}/{index}.{number}"))
    }
}

/// For a small file that is written often. Emptying it first would make some file systems wait for the disk.
pub fn overwrite(path: &Path, bytes: &[u8]) -> Result<(), Fault> {
    let write = || -> io::Result<()> {
        let mut file = File::options().create(true).write(true).truncate(false).mode(0o600).open(path)?;
        file.write_all(bytes)?;
        let length = bytes.len() as u64;
        if file.metadata()?.len() > length { file.set_len(length) } else { Ok(()) }
    };
    write().at("write", path)
}

/// Removes a folder that a task has had to itself, if it is there.
///
/// `fs::remove_dir_all` recurses, so a task could overflow this process's stack with a deep enough tree. `rm` does not.
pub fn remove_tree(folder: &Path) {
    let is_gone = || folder.symlink_metadata().is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
    // A task may have put a file or a link in the folder's place.
    if fs::remove_dir(folder).is_ok() || is_gone() || fs::remove_file(folder).is_ok() {
        return;
    }
    let run = |program: &str, options: &[&str]| {
        // The keeper reaps every child, so the status may be lost.
        _ = Command::new(program).args(options).arg("--").arg(folder).stdin(Stdio::null()).status();
    };
    // Some tools, such as Go's, leave folders that their owner may not write to. Root needs no permission.
    if !rustix::process::geteuid().is_root() {
        run("chmod", &["-R", "u+rwX"]);
    }
    run("rm", &["-rf"]);
    if !is_gone() {
        warn!("cannot remove {}", folder.display());
    }
}

/// Replaces the socket of an earlier process.
pub fn listen(socket: &Path) -> Result<UnixListener, Fault> {
    if socket.symlink_metadata().is_ok_and(|file| file.file_type().is_socket()) {
        _ = fs::remove_file(socket);
    }
    by_short_path(socket, |path| UnixListener::bind(path)).at("listen on", socket)
}

pub fn connect(socket: &Path) -> Result<UnixStream, Fault> {
    let stream = by_short_path(socket, |path| net::UnixStream::connect(path));
    stream
        .and_then(|stream| stream.set_nonblocking(true).and_then(|()| UnixStream::from_std(stream)))
        .at("connect to", socket)
}

/// A socket's path is limited to 108 bytes, so it is reached through its open folder.
fn by_short_path<T>(socket: &Path, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let folder = rustix::fs::open(socket.with_file_name("."), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    act(&Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string()).join(socket.file_name().unwrap_or_default()))
}
