//! Replacing a keeper that cannot hand over to the agent's program: one of 0.1.0, or one from another path.
//!
//! The agent terminates such a keeper once it is empty. The agent or systemd then starts the next.

use std::path::PathBuf;

use neap_keeper::program::{self, FileId};
use rustix::process::{Pid, Signal, kill_process};
use tokio::net::UnixStream;
use tracing::{info, warn};

use super::KeeperCommand;

pub struct Replacement {
    /// The path from which the next keeper will be started. Under systemd that is taken to be the agent's own.
    installed: Option<PathBuf>,
    starts_keepers: bool,
    /// The keeper that is connected, unless it is in another pid namespace.
    keeper: Option<Pid>,
    is_under_way: bool,
    /// An agent tries only once. So it cannot loop if the next keeper turns out to be no newer.
    has_tried: bool,
}

impl Replacement {
    pub fn new(command: Option<&KeeperCommand>) -> Self {
        let installed = match command {
            Some(command) => Some(command.program.clone()),
            None => program::path().ok(),
        };
        Self { installed, starts_keepers: command.is_some(), keeper: None, is_under_way: false, has_tried: false }
    }

    pub fn connected(&mut self, socket: &UnixStream) {
        self.keeper = socket.peer_cred().ok().and_then(|peer| Pid::from_raw(peer.pid()?));
        self.is_under_way = false;
    }

    /// `keepers_path` is from the keeper's `Hello`. A keeper that cannot hand over states none.
    pub fn is_needed(&self, keepers_path: Option<&str>) -> bool {
        let (Some(keeper), Some(installed)) = (self.keeper, self.installed_file()) else { return false };
        if self.has_tried || FileId::at(format!("/proc/{keeper}/exe")).is_ok_and(|running| running == installed) {
            return false;
        }
        let is_needed = match keepers_path {
            None => true,
            // If the installed file is at the keeper's own path, the keeper hands over to it by itself.
            Some(path) => self.starts_keepers && FileId::at(path).ok() != Some(installed),
        };
        if is_needed {
            info!("the keeper runs another program than this agent, and is replaced once the node has no task");
        }
        is_needed
    }

    /// `None` if the installed file is not the one that this agent runs, as in the middle of a rollback.
    fn installed_file(&self) -> Option<FileId> {
        let installed = FileId::at(self.installed.as_ref()?).ok()?;
        (installed == FileId::running().ok()?).then_some(installed)
    }

    /// Returns whether the keeper has been sent SIGTERM.
    pub fn terminate(&mut self) -> bool {
        self.has_tried = true;
        let (Some(keeper), Some(_)) = (self.keeper, self.installed_file()) else { return false };
        match kill_process(keeper, Signal::TERM) {
            Ok(()) => {
                info!("replacing the keeper, since the node has no task");
                self.is_under_way = true;
            }
            Err(error) => warn!("cannot terminate the keeper, process {keeper}, to replace it: {error}"),
        }
        self.is_under_way
    }

    /// Whether the keeper that is connected has been told to exit.
    pub fn is_under_way(&self) -> bool {
        self.is_under_way
    }
}
