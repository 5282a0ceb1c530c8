//! Jobs whose tasks run all together or not at all, and the addresses at which tasks are reached.
//!
//! A gang's members, and tasks with ports, start in two steps. The node first holds such a container back, makes it ready,
//! finds its ports, and sends [`Accept`]. It starts the container once its assignment no longer says to hold it back.

use std::{collections::BTreeMap, fmt};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Address, ContainerId, PortName, Resources, TaskIndex, Timestamp, node::Session, view::MisfitCount};

/// Makes a job's tasks the members of a gang. A member's rank is the position of its index among the job's, from 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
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

/// Such as "web=10.0.0.7:20417", or only the address if there is no port.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.ports.is_empty() {
            return self.address.fmt(f);
        }
        let ports: Vec<String> =
            self.ports.iter().map(|(name, port)| format!("{name}={}", self.address.with_port(*port))).collect();
        f.write_str(&ports.join(" "))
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

/// Why a gang cannot be placed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct GangShortage {
    pub members: u32,
    /// The size of its largest member.
    pub size: Resources,
    pub spread: bool,
    /// How many members the nodes have room for now, and would have if they ran nothing else.
    pub room_now: u32,
    pub room_at_most: u32,
    /// The nodes that it may use and on which not even one member fits, counted by why.
    pub nodes: Vec<MisfitCount>,
    /// On how many nodes room is being kept for it.
    pub reserved_nodes: u32,
    /// When the time limits of the tasks in its way will have freed that room.
    pub starts_by: Option<Timestamp>,
}

impl GangShortage {
    /// For a gang that no node has room for.
    pub fn new(members: u32, size: Resources, spread: bool) -> Self {
        Self {
            members,
            size,
            spread,
            room_now: 0,
            room_at_most: 0,
            nodes: Vec::new(),
            reserved_nodes: 0,
            starts_by: None,
        }
    }

    /// Whether it will wait until someone adds or changes a node.
    pub fn is_stuck(&self) -> bool {
        self.room_at_most < self.members
    }
}

impl fmt::Display for GangShortage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { members, size, room_now, room_at_most, .. } = self;
        let own_node = if self.spread { ", each on a node of its own" } else { "" };
        write!(f, "needs {members} times {size} at once{own_node}: ")?;
        if self.is_stuck() {
            write!(f, "even empty, the nodes have room for {room_at_most}")?;
        } else {
            write!(f, "there is room for {room_now}")?;
        }
        for nodes in &self.nodes {
            write!(f, ", {nodes}")?;
        }
        match self.reserved_nodes {
            0 => Ok(()),
            1 => f.write_str("; what becomes free on 1 node is reserved for it"),
            count => write!(f, "; what becomes free on {count} nodes is reserved for it"),
        }
    }
}
