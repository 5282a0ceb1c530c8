//! `NEAP_DIR`: a local cluster's data, address and credentials. Only its owner can read any of it.

use std::{
    fmt,
    fs::{self, File},
    io,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use neap_keeper::NodeDir;
use neap_messages::NodeName;
use procfs::process::Process;
use rustix::process::Pid;

use crate::{error::Error, pid_file, private::make_private};

/// A service's log is begun anew when the service starts and finds it larger than this.
const LOG_BYTES: u64 = 8 << 20;
/// A host of a deployed cluster has its settings and credentials here.
pub(crate) const DEPLOYED_SETTINGS: &str = "/etc/neap";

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
        // The path is written into TOML files, which hold only UTF-8.
        if self.0.to_str().is_none() {
            return Err(Error::broken(format!("the path of NEAP_DIR, {self}, is not valid UTF-8: choose another")));
        }
        self.check_permission()?;
        for name in ["run", "logs", "store", "nodes"] {
            make_private(&self.0.join(name))?;
        }
        Ok(())
    }

    pub fn is_up(&self) -> bool {
        let file = self.pid_file("up");
        pid_file::is_locked(&file) && !pid_file::is_locked_elsewhere(&file)
    }

    /// Fails if this account cannot look into the folder, and so cannot tell whether a cluster runs there.
    pub fn check_permission(&self) -> Result<(), Error> {
        match self.credentials().try_exists() {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Err(Error::broken(format!(
                "permission to use {self} is denied: only its owner can use a local cluster. Set NEAP_DIR to a folder \
                 of your own, or give --creds"
            ))),
            _ => Ok(()),
        }
    }

    /// Returns the supervisor's child of this name, if it runs. Its pid file may be stale, or part of a copy of another
    /// cluster's folder, so the process's command line must name this folder's configuration.
    pub(crate) fn supervised(&self, name: &str) -> Option<Pid> {
        let config = match name {
            "nats" => self.run_file("nats.conf"),
            "control" => self.run_file("control.toml"),
            node => self.0.join("nodes").join(node).join("node.toml"),
        };
        let pid = pid_file::read(&self.pid_file(name))?;
        let args = Process::new(pid.as_raw_pid()).and_then(|process| process.cmdline()).ok()?;
        let is_ours = args.windows(2).any(|pair| pair[0] == "--config" && Path::new(&pair[1]) == config);
        if is_ours { Some(pid) } else { None }
    }

    pub(crate) fn credentials(&self) -> PathBuf {
        self.run_file("local.creds")
    }

    /// The credentials of the cluster that runs in this folder. Those in a copy of the folder would lead to the original.
    pub fn running_credentials(&self) -> Result<PathBuf, Error> {
        self.check_permission()?;
        let path = self.credentials();
        // The services run on if their supervisor is killed.
        if path.exists() && (self.is_up() || self.supervised("nats").is_some()) {
            return Ok(path);
        }
        if Path::new(DEPLOYED_SETTINGS).is_dir() {
            return Err(Error::broken(format!(
                "no cluster is running in {self}, and no credentials were given for the one that is deployed in \
                 {DEPLOYED_SETTINGS}: name your file with --creds or NEAP_CREDS"
            )));
        }
        Err(Error::broken(format!("no cluster is running in {self}: start one with `neap up`, or give --url")))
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

    pub(crate) fn last_log_line(&self, process: &str) -> Option<String> {
        let log = fs::read(self.log(process)).ok()?;
        String::from_utf8_lossy(&log).lines().last().map(String::from)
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
