//! The folder in which a node keeps its state.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Write},
    os::{fd::AsRawFd, unix::fs::DirBuilderExt},
    path::{Path, PathBuf},
};

use neap_messages::{Attempt, ContainerId, Token};

use crate::fault::{Doing, Fault};

#[derive(Clone, Debug)]
pub struct NodeDir(pub PathBuf);

impl NodeDir {
    /// Creates the folder, and holds it for one process of a kind. The lock file holds that process's id.
    pub(crate) fn lock(&self, kind: &str) -> Result<File, Fault> {
        for path in [self.records(), self.all_logs()] {
            DirBuilder::new().recursive(true).mode(0o700).create(&path).at("create", &path)?;
        }
        let path = self.pid_file(kind);
        let mut file = File::options().create(true).append(true).open(&path).at("open", &path)?;
        let locked = file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::other(format!("another {kind} is using this folder")),
            TryLockError::Error(error) => error,
        });
        locked
            .and_then(|()| file.set_len(0))
            .and_then(|()| writeln!(file, "{}", std::process::id()))
            .at("lock", &path)?;
        Ok(file)
    }

    /// Locked for as long as that process runs.
    pub fn pid_file(&self, kind: &str) -> PathBuf {
        self.0.join(format!("{kind}.pid"))
    }

    /// Made on first use, by whichever of agent and keeper comes first.
    pub(crate) fn identity(&self) -> Result<Token, Fault> {
        // A link is created together with its content, so nobody can see half of it.
        let path = self.0.join("identity");
        _ = std::os::unix::fs::symlink(Token::random().to_string(), &path);
        let text = fs::read_link(&path).at("read", &path)?;
        text.to_string_lossy().parse().map(Token).map_err(io::Error::other).at("read", &path)
    }

    /// A socket's path is limited to 108 bytes, so it is reached through the open folder.
    pub(crate) fn with_socket<T>(&self, act: impl FnOnce(&Path) -> io::Result<T>) -> Result<T, Fault> {
        let folder = File::open(&self.0).at("open", &self.0)?;
        let short = format!("/proc/self/fd/{}/keeper.sock", folder.as_raw_fd());
        act(short.as_ref()).at("use", &self.0.join("keeper.sock"))
    }

    pub(crate) fn keeper_log(&self) -> PathBuf {
        self.0.join("keeper.log")
    }

    /// Lists the cgroups that the last keeper made.
    pub(crate) fn cgroups_file(&self) -> PathBuf {
        self.0.join("cgroups")
    }

    pub(crate) fn records(&self) -> PathBuf {
        self.0.join("containers")
    }

    pub(crate) fn record(&self, id: ContainerId) -> PathBuf {
        self.records().join(id.to_string())
    }

    pub(crate) fn size_file(&self, id: ContainerId) -> PathBuf {
        self.record(id).with_extension("size")
    }

    pub(crate) fn all_logs(&self) -> PathBuf {
        self.0.join("logs")
    }

    pub(crate) fn logs(&self, Attempt { job, index, number }: Attempt) -> PathBuf {
        self.all_logs().join(format!("{job}/{index}.{number}"))
    }
}
