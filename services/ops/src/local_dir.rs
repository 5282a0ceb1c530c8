//! `NEAP_DIR`: a local cluster's data, address and credentials. Only its owner can read any of it.

use std::{
    fmt,
    fs::{self, File},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use neap_keeper::NodeDir;
use neap_messages::NodeName;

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
        for name in ["run", "logs", "store", "nodes"] {
            make_private(&self.0.join(name))?;
        }
        Ok(())
    }

    pub fn is_up(&self) -> bool {
        pid_file::holder(&self.pid_file("up")).is_some()
    }

    pub(crate) fn credentials(&self) -> PathBuf {
        self.run_file("local.creds")
    }

    pub fn running_credentials(&self) -> Result<PathBuf, Error> {
        let path = self.credentials();
        if !path.exists() {
            return Err(Error::broken(format!(
                "no cluster is running in {self}: start one with `neap up`, or give --url"
            )));
        }
        Ok(path)
    }

    pub fn run_file(&self, name: &str) -> PathBuf {
        self.0.join("run").join(name)
    }

    pub(crate) fn run_files(&self) -> Vec<PathBuf> {
        entries(&self.0.join("run"))
    }

    pub(crate) fn pid_file(&self, process: &str) -> PathBuf {
        self.run_file(&format!("{process}.pid"))
    }

    pub fn node(&self, name: &NodeName) -> NodeDir {
        NodeDir(self.0.join("nodes").join(name.as_str()))
    }

    pub(crate) fn nodes(&self) -> Vec<NodeDir> {
        entries(&self.0.join("nodes")).into_iter().map(NodeDir).collect()
    }

    /// Lists the nodes that have an agent, or a keeper whose agent is being restarted.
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

/// A folder that cannot be read counts as empty.
fn entries(folder: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(folder) else { return Vec::new() };
    entries.flatten().map(|entry| entry.path()).collect()
}

impl fmt::Display for LocalDir {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(f)
    }
}
