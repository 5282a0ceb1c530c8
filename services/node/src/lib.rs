//! neap on a machine.
//!
//! The [`agent`] talks to the cluster. The [`keeper`] is a process of its own and the parent of every container, so the
//! agent can be killed or upgraded while they run on. The two speak [`protocol`] over a Unix socket.

pub mod agent;
pub mod guard;
pub mod isolation;
pub mod keeper;
pub mod local;
pub mod machine;
pub mod protocol;
pub mod sizing;

mod dir;
mod fault;
#[cfg(test)]
mod formats;
mod logs;
mod peak;

use std::path::PathBuf;

use neap_messages::{
    Memory, Millis, NodeName,
    capacity::{Bandwidth, Lending},
};

pub use crate::{dir::NodeDir, fault::Fault};

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub name: NodeName,
    pub dir: NodeDir,
    pub lending: Lending,
    /// For what cannot be detected.
    pub bandwidth: Bandwidth,
    pub switches: agent::Switches,
    /// The agent's socket, and who beside root and the agent's own user may use it.
    pub socket: PathBuf,
    pub allow_users: Vec<String>,
    pub allow_groups: Vec<String>,
    pub run_as: RunAs,
    pub heartbeat: Millis,
    /// Whether to use cgroups where that is possible.
    pub cgroups: bool,
    /// The most that is kept of each output stream of each attempt.
    pub log_cap: Memory,
    /// The most that the logs of finished attempts take together.
    pub log_total: Memory,
}

/// The Unix account that tasks get.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunAs {
    Agent,
    /// The one with the name of the job's owner. This needs root.
    Submitter {
        allow_root: bool,
    },
}
