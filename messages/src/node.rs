//! Between a node's agent and the scheduler.
//!
//! Each change to what a node should run raises the node's generation. The scheduler sends the containers that changed
//! after the generation that the node has reached, and the node reports each container's status until that is
//! confirmed. Both repeat themselves, so any message may be lost, doubled or late.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    Attempt, Class, ContainerId, Exit, Generation, JobId, Launch, Millis, Reason, Reply, Resources, Start, TaskIndex,
    Token, Version,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Isolation {
    Cgroup2,
    Cgroup1,
    /// Process trees, with a polled memory limit.
    None,
    #[serde(other)]
    Unknown,
}

impl fmt::Display for Isolation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeState {
    Ready,
    /// It was shut down in good order.
    Stopped,
    /// It fell silent, and its tasks were given up.
    Lost,
    #[serde(other)]
    Unknown,
}

impl fmt::Display for NodeState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What a node says about itself when it joins.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    /// Kept on the node's disk. It tells a node that is back from another that was given the same name.
    pub identity: Token,
    /// The release of neap that it runs.
    pub version: String,
    pub isolation: Isolation,
    pub physical: Resources,
    pub offered: Resources,
    #[serde(rename = "heartbeat_ms")]
    pub heartbeat: Millis,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Register {
    pub request: Token,
    pub profile: Profile,
}

/// One spell of a node's membership. Messages from any other are ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Session(pub Generation);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Welcome {
    pub request: Token,
    pub session: Reply<Session>,
}

/// The session is over: the node must register again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rejoin {
    pub session: Session,
}

/// The containers that last changed after `base`, up to `generation`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignments {
    pub session: Session,
    pub base: Generation,
    pub generation: Generation,
    /// No later change exists. From then on, a container that this session never mentioned is stale.
    pub complete: bool,
    pub groups: Vec<Group>,
}

/// Containers of one ask, which share their command.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    pub launch: Arc<Launch>,
    pub containers: Vec<Assignment>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    pub id: ContainerId,
    pub attempt: Attempt,
    pub generation: Generation,
    pub class: Class,
    pub version: Version,
    pub size: Resources,
    /// The node has reported its start, so it must not be started again.
    pub started: bool,
    pub stop: Option<Reason>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub session: Session,
    pub number: u64,
    /// The generation that the node has reached.
    pub generation: Generation,
    /// The node is shutting down, and takes no more work.
    #[serde(default)]
    pub closing: bool,
    pub containers: Vec<ContainerReport>,
}

impl Report {
    /// A report that only states the generation gets no [`Confirm`].
    pub fn needs_confirming(&self) -> bool {
        self.closing || !self.containers.is_empty()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContainerReport {
    pub id: ContainerId,
    pub status: Status,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Status {
    Running {
        start: Start,
    },
    /// Nothing of it is left on the node.
    Ended {
        start: Option<Start>,
        exit: Exit,
    },
    /// The node had no room for it, and did not start it.
    Declined,
}

impl Status {
    pub fn is_over(&self) -> bool {
        match self {
            Self::Running { .. } => false,
            Self::Ended { .. } | Self::Declined => true,
        }
    }
}

/// The report is in the journal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Confirm {
    pub session: Session,
    pub number: u64,
    /// No assignment past this generation mentions a container that the report ended.
    pub generation: Generation,
}

/// Proves that the node is alive, and carries measurements. It plays no part in placement.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heartbeat {
    pub session: Session,
    /// What all its containers use together.
    #[serde(rename = "use")]
    pub used: Resources,
    /// A node with more than a page of containers sends several heartbeats at once.
    pub containers: Vec<Usage>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub id: ContainerId,
    #[serde(rename = "use")]
    pub used: Resources,
    pub peak: Resources,
}

/// Asks admin for the page of a job's lines that holds the line of one task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FetchLines {
    pub job: JobId,
    pub index: TaskIndex,
}
