//! `NEAP_DIR`: a local cluster's data, address and credentials. Only its owner can read any of it.

use std::{
    fmt,
    fs::{self, File},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use neap_messages::NodeName;
use neap_node::NodeDir;

use crate::{error::Error, pid_file, private::make_private};

/// A service's log is begun anew when the service starts and finds it larger than this.
const LOG_BYTES: u64 = 8 << 20;

#[derive(Clone)]
pub struct LocalDir(PathBuf);

impl LocalDir {
    pub fn find() -> Result<Self, Error> {
        let root = neap_bus::local_dir().ok_or_else(|| Error::broken("there is no home folder: set NEAP_DIR"))?;
        root.canonicalize().or_else(|_| std::path::absolute(&root)).map(Self).map_err(Error::io("find", &root))
    }

    pub fn root(&self) -> &Path {
        &self.0
    }

    pub(crate) fn create(&self) -> Result<(), Error> {
        ["run", "logs", "store", "nodes"].iter().try_for_each(|name| make_private(&self.0.join(name)))
    }

    pub fn is_up(&self) -> bool {
        pid_file::holder(&self.pid_file("up")).is_some()
    }

    pub(crate) fn credentials(&self) -> PathBuf {
        self.run_file("local.creds")
    }

    pub fn running_credentials(&self) -> Result<PathBuf, Error> {
        let none =
            || Error::broken(format!("no cluster is running in {self}: start one with `neap up`, or give --url"));
        Some(self.credentials()).filter(|path| path.exists()).ok_or_else(none)
    }

    pub fn run_file(&self, name: &str) -> PathBuf {
        self.0.join("run").join(name)
    }

    pub(crate) fn pid_file(&self, process: &str) -> PathBuf {
        self.run_file(&format!("{process}.pid"))
    }

    pub fn node(&self, name: &NodeName) -> NodeDir {
        NodeDir(self.0.join("nodes").join(name.as_str()))
    }

    pub(crate) fn nodes(&self) -> Vec<NodeDir> {
        fs::read_dir(self.0.join("nodes")).into_iter().flatten().flatten().map(|entry| NodeDir(entry.path())).collect()
    }

    /// Those with an agent, or with a keeper whose agent is on its way back.
    pub fn running_nodes(&self) -> Vec<NodeDir> {
        let is_running =
            |node: &NodeDir| ["agent", "keeper"].iter().any(|kind| pid_file::holder(&node.pid_file(kind)).is_some());
        self.nodes().into_iter().filter(is_running).collect()
    }

    pub(crate) fn log(&self, process: &str) -> PathBuf {
        self.0.join("logs").join(format!("{process}.log"))
    }

    pub(crate) fn open_log(&self, process: &str) -> Result<File, Error> {
        let path = self.log(process);
        if path.metadata().is_ok_and(|log| log.len() > LOG_BYTES) {
            _ = fs::rename(&path, path.with_extension("old"));
        }
        File::options().create(true).append(true).mode(0o600).open(&path).map_err(Error::io("open", &path))
    }
}

impl fmt::Display for LocalDir {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(f)
    }
}
