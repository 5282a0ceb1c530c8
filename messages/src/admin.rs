//! Requests to admin, the cluster's front door, and their replies. A page's `next` is the following request's `from`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    EventSeq, Indices, JobId, JobRef, JobSpec, LinePage, Millis, NodeName, Piece, ProfileName, QueueName, State,
    TaskIndex, Timestamp, Token,
    capacity::{Change, Grace},
    event::Event,
    incidents::Incidents,
    logs::Cursor,
    queue::{QueueChange, QueueView},
    resize::{Resizing, SizeRange},
    view::{JobView, NodeView, TaskView},
};

/// Answered once a scheduler leads.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Ping {}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Pong {
    pub version: String,
    /// The time by admin's clock.
    pub time: Timestamp,
    /// How many NATS servers keep the journal.
    pub replicas: usize,
    /// The address of this admin's dashboard.
    pub dashboard: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Overview {}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Submit {
    /// An id for this request. With one, the request is safe to repeat: it takes effect once.
    #[serde(default)]
    pub request: Option<Token>,
    #[serde(flatten)]
    pub job: JobSpec,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Submitted {
    pub id: JobId,
    #[serde(default)]
    pub warnings: Vec<String>,
}

/// Stores one page of the lines that a job will refer to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Upload {
    pub upload: Token,
    pub page: LinePage,
}

/// Stores one piece of the archive that a job will ship.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Ship {
    pub upload: Token,
    pub number: u32,
    #[serde(flatten)]
    pub piece: Piece,
}

/// Runs a job's failed tasks again, and brings back what was cancelled because they had failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Retry {
    #[serde(default)]
    pub request: Option<Token>,
    pub job: JobRef,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Retried {
    pub id: JobId,
    pub tasks: u64,
    /// The unfinished jobs that wait for it, directly or through others. They include those that the retry has brought
    /// back. At most a page of them is listed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dependents: Vec<JobId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Cancel {
    #[serde(default)]
    pub request: Option<Token>,
    pub job: JobRef,
    /// The tasks to cancel. `None` means all of the job's tasks.
    #[serde(default)]
    pub tasks: Option<Indices>,
}

/// As [`Cancel`], but the tasks get SIGKILL at once. That includes tasks which are already stopping.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct ForceCancel(pub Cancel);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Cancelled {
    pub id: JobId,
    /// How many of the tasks had not finished.
    pub tasks: u64,
}

/// Answered when the size is in force, or else after `wait_ms`. Repeat it with the same `request` to wait longer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Resize {
    #[serde(default)]
    pub request: Option<Token>,
    pub job: JobRef,
    /// The task to resize. `None` means all of the job's tasks.
    #[serde(default)]
    pub index: Option<TaskIndex>,
    #[serde(flatten)]
    pub resizing: Resizing,
    #[serde(default, rename = "wait_ms")]
    pub wait: Millis,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Resized {
    pub id: JobId,
    /// How many of the tasks had not finished.
    pub tasks: u64,
    /// How many of the tasks still wait for the size.
    pub unapplied: u64,
    /// The first task that still waits for the size, or else the first that has not finished.
    pub task: TaskView,
    pub warnings: Vec<String>,
}

/// A resize that a task has asked for itself, passed on by its node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct ResizeSelf(pub Resize);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Jobs {
    /// Include finished jobs.
    pub all: bool,
    pub from: JobId,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct JobPage {
    pub jobs: Vec<JobView>,
    pub next: Option<JobId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    pub job: JobRef,
    #[serde(flatten)]
    pub filter: TaskFilter,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TaskFilter {
    pub tasks: Option<Indices>,
    pub except: Indices,
    pub state: Option<State>,
    /// Only tasks that have been started at least once.
    pub attempted: bool,
    /// Only tasks that wait for another size.
    pub held_up: bool,
    pub from: TaskIndex,
    pub limit: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TaskPage {
    pub job: JobView,
    pub tasks: Vec<TaskView>,
    pub next: Option<TaskIndex>,
    /// `None` if there have been none, and while the cluster is at level 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub incidents: Option<Box<Incidents>>,
}

/// The longest that admin holds a request that waits. Ask again to wait longer.
pub const LONGEST_WAIT: Millis = Millis::secs(1);

/// Answered when the job has ended, or else after `wait_ms`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Wait {
    pub job: JobRef,
    #[serde(default, rename = "wait_ms")]
    pub wait: Millis,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Logs {
    pub job: JobRef,
    #[serde(default)]
    pub index: TaskIndex,
    /// The attempt to read. `None` means the latest.
    #[serde(default)]
    pub attempt: Option<u32>,
    #[serde(flatten)]
    pub cursor: Cursor,
}

/// Sent every few seconds by the reader of an attached job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Follow {
    pub job: JobId,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Nodes {
    pub from: Option<NodeName>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NodePage {
    pub nodes: Vec<NodeView>,
    pub next: Option<NodeName>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Events {
    pub from: EventSeq,
    /// Leave out what happened before this time.
    pub since: Option<Timestamp>,
    pub job: Option<JobRef>,
    pub node: Option<NodeName>,
    /// Only events of these kinds, if any are named.
    pub kinds: Vec<String>,
    /// How long to wait if there is no event at `from` yet.
    #[serde(rename = "wait_ms")]
    pub wait: Millis,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct EventPage {
    pub events: Vec<Event>,
    pub next: EventSeq,
    /// The newest event in the cluster.
    pub latest: EventSeq,
    /// How many events from `from` on are no longer kept.
    pub missed: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ShowNode {
    pub node: NodeName,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SetNode {
    #[serde(default)]
    pub request: Option<Token>,
    pub node: NodeName,
    #[serde(flatten)]
    pub change: Change,
}

/// Stops placement on a node until it is resumed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Drain {
    #[serde(default)]
    pub request: Option<Token>,
    pub node: NodeName,
    #[serde(default)]
    pub grace: Grace,
    #[serde(default)]
    pub why: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Resume {
    #[serde(default)]
    pub request: Option<Token>,
    pub node: NodeName,
    #[serde(default)]
    pub why: Option<String>,
}

/// Removes a node that is lost or stopped from the cluster. If its agent comes back, it joins as a new node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ForgetNode {
    #[serde(default)]
    pub request: Option<Token>,
    pub node: NodeName,
}

impl ForgetNode {
    pub fn new(request: Option<Token>, node: NodeName) -> Self {
        Self { request, node }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Queues {
    pub from: Option<QueueName>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct QueuePage {
    pub queues: Vec<QueueView>,
    pub next: Option<QueueName>,
}

/// Changes a queue's settings. The queue and those above it are created if they do not exist.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SetQueue {
    #[serde(default)]
    pub request: Option<Token>,
    pub queue: QueueName,
    #[serde(flatten)]
    pub change: QueueChange,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RemoveQueue {
    #[serde(default)]
    pub request: Option<Token>,
    pub queue: QueueName,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Profiles {}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ProfileList {
    pub profiles: BTreeMap<ProfileName, SizeRange>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SetProfile {
    #[serde(default)]
    pub request: Option<Token>,
    pub profile: ProfileName,
    pub size: SizeRange,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RemoveProfile {
    #[serde(default)]
    pub request: Option<Token>,
    pub profile: ProfileName,
}
