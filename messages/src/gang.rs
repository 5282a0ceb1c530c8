//! Jobs whose tasks run all together or not at all, and the addresses at which tasks are reached.
//!
//! A gang's members, and tasks with ports, start in two steps. The node first holds such a container back, makes it ready,
//! finds its ports, and sends [`Accept`]. It starts the container once its assignment no longer says to hold it back.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Address, ContainerId, PortName, TaskIndex, node::Session};

/// Makes a job's tasks the members of a gang. A member's rank is the position of its index among the job's, from 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Gang {
    /// Each member has a node of its own.
    pub spread: bool,
    /// The job's command is a launcher, such as `mpirun`. Only the first member runs it. The others keep their room for
    /// what it starts in them, and end as it does.
    pub launcher: bool,
}

impl Gang {
    pub fn new(spread: bool, launcher: bool) -> Self {
        Self { spread, launcher }
    }
}

/// Where one attempt of a task is reached.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Endpoint {
    /// The address of its node.
    pub address: Address,
    pub ports: Ports,
}

pub type Ports = BTreeMap<PortName, u16>;

impl Endpoint {
    pub fn new(address: Address, ports: Ports) -> Self {
        Self { address, ports }
    }
}

/// What the members of a gang are told about each other, once every node has accepted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Peers {
    pub gang: Gang,
    /// Each member and the address of its node, in the order of their ranks.
    pub members: Vec<(TaskIndex, Address)>,
    /// A free port at the first member's address.
    pub port: u16,
}

impl Peers {
    pub fn new(gang: Gang, members: Vec<(TaskIndex, Address)>, port: u16) -> Self {
        Self { gang, members, port }
    }

    pub fn rank_of(&self, index: TaskIndex) -> Option<usize> {
        self.members.iter().position(|(member, _)| *member == index)
    }

    /// The name that stands for a member in a launcher's list of hosts.
    ///
    /// A launcher starts processes by itself on a host that it takes for its own, and would merge members that share a
    /// machine. So only the first member goes by its address, and each other by a name that no machine has.
    pub fn host_for_launcher(&self, rank: usize) -> String {
        let (index, address) = &self.members[rank];
        if rank == 0 { address.to_string() } else { format!("{MEMBER_HOST}{index}") }
    }
}

/// A member's name in a launcher's list of hosts is this, and then its index.
pub const MEMBER_HOST: &str = "neap-member-";

/// A node could start these containers at once, and has found these ports for each. It repeats this until their
/// assignments have their endpoints.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Accept {
    pub session: Session,
    pub containers: Vec<(ContainerId, Ports)>,
}

impl Accept {
    pub fn new(session: Session, containers: Vec<(ContainerId, Ports)>) -> Self {
        Self { session, containers }
    }
}
