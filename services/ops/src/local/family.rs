//! The supervisor's own knowledge of the cluster's processes, for when pid files are missing or belong to another cluster.

use std::time::Duration;

use procfs::process::{Process, all_processes};
use rustix::process::{Pid, Signal, getpid, kill_process};

use super::stop;
use crate::{local_dir::LocalDir, pid_file};

pub struct Family {
    /// The children of the program that has become the supervisor by exec, such as a script's `tee`.
    strangers: Vec<Pid>,
    /// A keeper outlives the agent that started it, and is then no descendant of the supervisor. Each `Process` keeps its
    /// folder in `/proc` open, so it is not confused with a later process that has the same id.
    keepers: Vec<Process>,
}

impl Family {
    /// Call this before the supervisor starts any process.
    pub fn new() -> Self {
        Self { strangers: children_of(&[getpid()]), keepers: Vec::new() }
    }

    /// Remembers the keepers that the folder names now.
    pub fn note_keepers(&mut self, dir: &LocalDir) {
        self.keepers.retain(Process::is_alive);
        for node in dir.nodes() {
            let file = node.pid_file("keeper");
            let is_known = |pid: Pid| self.keepers.iter().any(|keeper| keeper.pid == pid.as_raw_pid());
            if pid_file::read(&file).is_some_and(is_known) {
                continue;
            }
            if let Some(pid) = pid_file::holder(&file)
                && let Ok(keeper) = Process::new(pid.as_raw_pid())
            {
                self.keepers.push(keeper);
            }
        }
    }

    /// Kills the supervisor's children, and has the keepers stop their tasks and remove their cgroups.
    pub async fn stop(self) {
        let mut children = children_of(&[getpid()]);
        children.retain(|child| !self.strangers.contains(child));
        // A stopped agent cannot start another keeper.
        for child in &children {
            _ = kill_process(*child, Signal::STOP);
        }
        let mut keepers = children_of(&children);
        for keeper in self.keepers {
            if keeper.is_alive() {
                keepers.extend(Pid::from_raw(keeper.pid));
            }
        }
        for child in &children {
            _ = kill_process(*child, Signal::KILL);
        }
        stop::terminate(children.into_iter().chain(keepers), Duration::MAX).await;
    }
}

pub fn children_of(parents: &[Pid]) -> Vec<Pid> {
    let mut children = Vec::new();
    if parents.is_empty() {
        return children;
    }
    for process in all_processes().into_iter().flatten().flatten() {
        let Ok(stat) = process.stat() else { continue };
        // A zombie may be reaped at any moment, and its id given to another process.
        if stat.state != 'Z' && parents.iter().any(|parent| parent.as_raw_pid() == stat.ppid) {
            children.extend(Pid::from_raw(stat.pid));
        }
    }
    children
}
