//! Between a planner and the scheduler.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    AskId, Class, ContainerId, Generation, JobId, Label, Millis, NodeName, QueueName, Resources, Revision, TaskIndex,
    Token, UserName, Version,
    resize::SizeRange,
    upgrade::{Capabilities, Capability, NodeChoice},
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Proposals {
    pub batch: Token,
    /// Each is checked by itself, in order.
    pub proposals: Vec<Proposal>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Proposal {
    Place(Place),
    Grow(Grow),
    /// Keep what becomes free on the node for one who waits.
    Reserve(Reservation),
    Unreserve(Reservation),
    Reclaim(Reclaim),
    PlaceGang(PlaceGang),
    ReserveGang(ReserveGang),
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Place {
    pub job: JobId,
    /// The generation of the job's master.
    pub master: Generation,
    pub ask: AskId,
    pub index: TaskIndex,
    /// How often the task has been placed before. This is why a proposal can be used only once.
    pub turn: u32,
    pub node: NodeName,
    #[serde(default)]
    pub class: Class,
    /// Makes a guaranteed placement reusable: whenever a guaranteed task of the job succeeds and nobody else is in line,
    /// the scheduler puts the job's next task in its place, and checks that like any proposal. This lasts until the
    /// leader changes, or until a later placement for the job is rejected or is not reusable.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub refill: bool,
}

/// Places all members of a gang, or none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PlaceGang {
    pub job: JobId,
    /// How often its first member has been placed before.
    pub turn: u32,
    #[serde(default)]
    pub class: Class,
    /// The node of each member, in the order of their ranks.
    pub nodes: Vec<NodeName>,
}

impl PlaceGang {
    pub fn new(job: JobId, turn: u32, class: Class, nodes: Vec<NodeName>) -> Self {
        Self { job, turn, class, nodes }
    }
}

/// Keeps room for all members of a gang. These reservations end together, also by [`Proposal::Unreserve`] for one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ReserveGang {
    pub job: JobId,
    /// The node of each member, in the order of their ranks.
    pub nodes: Vec<NodeName>,
    /// Set if the gang lies within its queue's minimum: the containers on those nodes that are preempted for it.
    #[serde(default)]
    pub victims: Option<Vec<ContainerId>>,
}

impl ReserveGang {
    pub fn new(job: JobId, nodes: Vec<NodeName>, victims: Option<Vec<ContainerId>>) -> Self {
        Self { job, nodes, victims }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Grow {
    pub container: ContainerId,
    /// A grant raises the version. This is why the proposal can be used only once.
    pub version: Version,
    /// The new size: at least what the container has been granted, and at most what it wants.
    pub size: Resources,
    /// The container's own class, or for a promotion, guaranteed.
    #[serde(default)]
    pub class: Class,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Reservation {
    pub node: NodeName,
    pub waiter: Waiter,
}

/// Preempts for a task whose queue is below its minimum, and reserves the node for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Reclaim {
    #[serde(flatten)]
    pub reservation: Reservation,
    pub victims: Vec<ContainerId>,
}

/// A task, or a running task's increase, that waits for room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "for", rename_all = "snake_case")]
pub enum Waiter {
    Task { job: JobId, ask: AskId, index: TaskIndex },
    Increase { container: ContainerId },
}

/// Every proposal of the batch that is not in `rejected` is in the ledger at `revision`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Answer {
    pub batch: Token,
    pub revision: Revision,
    pub rejected: Vec<Rejected>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Rejected {
    /// The proposal's position in the batch.
    pub proposal: usize,
    pub reason: Rejection,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Rejection {
    /// The job has ended, was cancelled, or never was.
    JobGone,
    MasterReplaced,
    /// The task has been placed since, or is not part of that ask; or the container does not want that size or class.
    NotWaiting,
    StaleVersion,
    /// The waiter has a reservation already, or the one to be dropped is gone.
    ReservationChanged,
    ParallelLimit,
    /// The proposal would take this queue past its maximum.
    QueueLimit {
        queue: QueueName,
    },
    /// Another planner has been given the task's queue.
    OtherPlanner,
    /// The waiter is not due that much, or a victim's queue cannot spare it.
    NotEntitled,
    UnknownNode,
    /// The proposal is for only some members of a gang, or puts two on one node when they are to be spread.
    NotWholeGang,
    Misfit {
        misfit: Misfit,
    },
    /// A kind of proposal that this scheduler does not know, or one past the limit of a batch.
    Unsupported,
    #[serde(other)]
    Unknown,
}

/// Why a task cannot go on a node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Misfit {
    /// The job asked for another node, or for other labels.
    Excluded,
    NotReady,
    Draining,
    /// The node has failed to start tasks, and is given none for a while.
    SetAside,
    /// The node has failed to launch this job's tasks, and is given none of them for a while.
    LaunchFailed,
    /// The task would not fit even if the node were empty.
    TooSmall {
        resource: String,
    },
    /// What is free is reserved for another task.
    Reserved,
    /// The task will fit when others have finished.
    Full {
        resource: String,
    },
    /// The memory that is free is what running tasks are expected to grow into.
    Expected,
    /// Not every task whose top is promised could then reach it.
    Promised,
    /// Too little is unused for an opportunistic task.
    InUse {
        resource: String,
    },
    /// Without fresh measurements, nothing counts as unused.
    Unmeasured,
    /// The job requires a capability that the node's agent or keeper does not have.
    Lacks {
        capability: Capability,
    },
    #[serde(other)]
    Unknown,
}

impl Misfit {
    /// Whether the misfit will go away without anyone changing the node.
    pub fn is_passing(&self) -> bool {
        match self {
            Self::Reserved | Self::Full { .. } | Self::InUse { .. } | Self::Unmeasured | Self::LaunchFailed => true,
            Self::Expected | Self::Promised => true,
            Self::Excluded | Self::NotReady | Self::Draining | Self::SetAside => false,
            Self::TooSmall { .. } | Self::Lacks { .. } | Self::Unknown => false,
        }
    }
}

/// What waits in a queue and those below it, for a planner that has no replica of the ledger.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Asks {
    pub queue: QueueName,
    #[serde(default)]
    pub from: JobId,
    /// Wait, for up to `wait_ms`, until the ledger is past this.
    #[serde(default)]
    pub after: Revision,
    #[serde(default, rename = "wait_ms")]
    pub wait: Millis,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AskPage {
    pub revision: Revision,
    /// The first few waiting tasks of each job.
    pub tasks: Vec<WaitingTask>,
    pub next: Option<JobId>,
}

/// With a node and a class, this is a [`Place`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct WaitingTask {
    pub job: JobId,
    pub master: Generation,
    pub ask: AskId,
    pub index: TaskIndex,
    pub turn: u32,
    pub owner: UserName,
    pub priority: i32,
    /// The task is placed with the low end of this range.
    pub size: SizeRange,
    pub only_node: Option<NodeName>,
    pub node_labels: BTreeMap<Label, Label>,
    /// Capabilities that its node must have.
    #[serde(default, skip_serializing_if = "Capabilities::is_empty")]
    pub requires: Capabilities,
    /// The nodes that it may use, by name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nodes: Option<Box<NodeChoice>>,
    /// Nodes that have just failed to launch the job's tasks. A placement there is rejected.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_on: Vec<NodeName>,
}
