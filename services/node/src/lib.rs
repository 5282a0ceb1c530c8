//! neap on a machine.
//!
//! The [`agent`] talks to the cluster. The [`keeper`] is a process of its own and the parent of every container, so the
//! agent can be killed or upgraded while they run on. The two speak [`protocol`] over a Unix socket.

pub mod agent;
pub mod local;

#[cfg(test)]
mod formats;

/// The keeper, as the node's settings start it.
pub mod keeper {
    pub use neap_keeper::{
        keeper::{check_handover, clear_up, take_over},
        stderr::Stderr,
    };

    use crate::{Fault, Settings};

    /// As [`neap_keeper::keeper::run`].
    pub fn run(settings: Settings, until_idle: bool) -> Result<(), Fault> {
        let Settings { name, dir, socket, run_as, cgroups, log_cap, .. } = settings;
        neap_keeper::keeper::run(neap_keeper::Settings { name, dir, socket, run_as, cgroups, log_cap }, until_idle)
    }
}

/// The messages between agent and keeper, and how they travel.
pub mod protocol {
    pub(crate) use neap_keeper::frames::{Incoming, open};
    pub use neap_keeper_core::protocol::*;
}

use std::path::PathBuf;

pub use neap_keeper::{Fault, NodeDir, RunAs, isolation, machine, program};
use neap_keeper::{dir, fault, logs};
use neap_keeper_core::peak;
pub use neap_keeper_core::{guard, sizing};
use neap_messages::{
    Memory, Millis, NodeName,
    capacity::{Bandwidth, Lending},
};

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
