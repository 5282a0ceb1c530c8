//! neap's agent, which represents a machine in the cluster.
//!
//! The [`agent`] talks to the cluster. The keeper, in [`neap_keeper`], is a process of its own and the parent of every
//! container, so the agent can be killed or upgraded while they run on. The two speak [`neap_keeper_core::protocol`] over a
//! Unix socket.

pub mod agent;
pub mod local;

#[cfg(test)]
mod formats;

use std::path::PathBuf;

use neap_keeper::{NodeDir, RunAs};
use neap_messages::{
    Address, Memory, Millis, NodeName,
    capacity::{Bandwidth, Lending},
    protection::Protection,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub name: NodeName,
    pub dir: NodeDir,
    /// Where its tasks are reached. `None` means the address from which it reaches NATS.
    pub address: Option<Address>,
    pub lending: Lending,
    pub protection: Protection,
    /// The GPUs that the node may lend, by index or UUID. `None` means those from 0 up.
    pub gpu_devices: Option<Vec<String>>,
    /// For what cannot be detected.
    pub bandwidth: Bandwidth,
    pub switches: agent::Switches,
    /// The agent's socket, and who beside root and the agent's own user may use it.
    pub socket: PathBuf,
    pub allow_users: Vec<String>,
    pub allow_groups: Vec<String>,
    pub run_as: RunAs,
    pub heartbeat: Millis,
    pub health_check: Option<agent::HealthCheck>,
    /// Whether to use cgroups where that is possible.
    pub cgroups: bool,
    /// The most that is kept of each output stream of each attempt.
    pub log_cap: Memory,
    /// The most that the logs of finished attempts take together.
    pub log_total: Memory,
    pub images: ImageSettings,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ImageSettings {
    /// The most that cached images take together, unless those in use take more.
    pub cache: Memory,
    /// The most that one image may take.
    pub limit: Memory,
    /// Where the CDI files are. A later folder counts before an earlier one.
    pub cdi_folders: Vec<PathBuf>,
}

impl From<Settings> for neap_keeper::Settings {
    fn from(Settings { name, dir, run_as, cgroups, log_cap, .. }: Settings) -> Self {
        Self { name, dir, run_as, cgroups, log_cap }
    }
}
