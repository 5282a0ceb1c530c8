//! Jobs, tasks and nodes as users see them. `--json` prints these.

use std::{collections::BTreeMap, fmt, num::NonZeroU32};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Address, Class, Counts, Exit, JobId, JobName, KindName, Label, MasterKind, Memory, Millis, NodeName, PeerName,
    QueueName, Reason, Resources, Start, State, TaskIndex, Timestamp, UserName, Version,
    capacity::{Bandwidth, Grace, Hold, Yielding},
    gang::{Endpoint, Gang, GangShortage},
    harvest::{Harvest, Headroom, Thresholds},
    image::{Digest, Pull},
    node::{Isolation, MachineUse, NodeState},
    phrases::progress,
    planner::Misfit,
    protection::{HeldBack, ProtectionState},
    queue::Bounds,
    resize::{Holdup, SizeRange},
    upgrade::Capabilities,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct JobView {
    pub id: JobId,
    pub name: Option<JobName>,
    pub owner: UserName,
    pub queue: QueueName,
    pub priority: i32,
    pub state: State,
    pub counts: Counts,
    pub master: MasterKind,
    /// Why it ended, where its tasks do not say.
    pub note: Option<String>,
    /// The size of each task, unless that has been resized by itself.
    pub size: SizeRange,
    /// The most that any of its finished attempts used.
    pub peak: Option<Resources>,
    /// The low end of a range that would have done for every task, once all have succeeded.
    pub enough: Option<Resources>,
    /// The start of the command line, for the job's owner.
    pub command: Option<String>,
    pub submitted: Timestamp,
    pub ended: Option<Timestamp>,
    /// Why its pending tasks are not running.
    pub waiting: Option<Waiting>,
    /// Capabilities that its nodes must have.
    #[serde(default, skip_serializing_if = "Capabilities::is_empty")]
    pub requires: Capabilities,
    /// Why some of its running tasks are slowed for the sake of their machine's other programs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_back: Option<HeldBack>,
    /// The kind whose sizes it learns from and adds to, for the job's owner.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<KindName>,
    #[serde(default, rename = "time_limit_ms", skip_serializing_if = "Option::is_none")]
    pub time_limit: Option<Millis>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_parallel: Option<NonZeroU32>,
    /// How many of its unfinished tasks are suspended.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub suspended: u64,
    /// The CPU time of all its attempts so far.
    #[serde(default, rename = "cpu_ms")]
    pub cpu_time: Millis,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gang: Option<Gang>,
    /// The member for whose end a gang has failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_member: Option<TaskIndex>,
    /// Its image as it was named, and what that stood for at the submission. Both are for the job's owner.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image_digest: Option<Digest>,
    /// What the program that submitted it keeps with it, for the job's owner.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<Label, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TaskView {
    pub index: TaskIndex,
    pub line: Option<String>,
    pub state: State,
    /// How often it has been started.
    pub attempt: u32,
    pub node: Option<NodeName>,
    pub pid: Option<u32>,
    pub class: Class,
    /// The size that is in force on the node.
    pub size: Resources,
    pub wanted: Resources,
    pub range: SizeRange,
    /// The version of its size, while it is placed on a node.
    pub version: Option<Version>,
    pub holdup: Option<Holdup>,
    #[serde(rename = "use")]
    pub used: Option<Resources>,
    pub peak: Option<Resources>,
    /// The CPU time of the attempt that `node`, `pid` and `started` describe.
    #[serde(default, rename = "cpu_ms")]
    pub cpu_time: Option<Millis>,
    pub started: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    /// When its node will preempt it, unless the room comes back first.
    pub preempt_at: Option<Timestamp>,
    // These describe the latest attempt that has finished.
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub reason: Option<Reason>,
    pub note: Option<String>,
    pub log_bytes: Option<u64>,
    /// How many of its finished attempts ended through its own fault. `neap retry` sets this back to 0.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub failures: u32,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub suspended: bool,
    /// The finished attempts before the one that `node`, `pid` and `started` describe, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_attempts: Vec<AttemptView>,
    /// Where a gang's member, or a task with ports, is reached while it is on a node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<Endpoint>,
    /// The pull of its image, while its start waits for that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pull: Option<Pull>,
}

fn is_zero<T: Default + PartialEq>(count: &T) -> bool {
    *count == T::default()
}

/// An attempt that has finished.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct AttemptView {
    pub attempt: u32,
    pub node: Option<NodeName>,
    pub size: Resources,
    pub peak: Option<Resources>,
    #[serde(default, rename = "cpu_ms")]
    pub cpu_time: Millis,
    pub started: Option<Timestamp>,
    pub ended: Timestamp,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub reason: Reason,
    pub note: Option<String>,
}

impl AttemptView {
    pub fn new(attempt: u32, node: Option<NodeName>, size: Resources, start: Option<Start>, exit: Exit) -> Self {
        let Exit { reason, time: ended, code: exit_code, signal, note, peak, cpu_time, .. } = exit;
        let started = start.map(|start| start.time);
        Self { attempt, node, size, peak, cpu_time, started, ended, exit_code, signal, reason, note }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NodeView {
    pub name: NodeName,
    pub state: NodeState,
    pub version: String,
    pub isolation: Isolation,
    pub labels: BTreeMap<Label, Label>,
    pub physical: Resources,
    pub offered: Resources,
    pub held: Resources,
    pub capacity: Resources,
    /// The sizes of its guaranteed tasks.
    pub allocated: Resources,
    /// What its reservation holds so far.
    pub reserved: Resources,
    pub reservation: Option<ReservationView>,
    /// The sizes of its opportunistic tasks.
    pub opportunistic: Resources,
    pub thresholds: Thresholds,
    /// `None` without fresh measurements.
    pub headroom: Option<Headroom>,
    #[serde(flatten)]
    pub harvest: Harvest,
    /// What its tasks use.
    #[serde(rename = "use")]
    pub used: Option<Resources>,
    pub foreign: Option<Resources>,
    pub containers: usize,
    pub machine: Option<MachineUse>,
    pub bandwidth: Bandwidth,
    pub holds: Vec<Hold>,
    pub follow: bool,
    /// What foreign use and holds take of the machine, if the node follows.
    pub claimed: Option<Resources>,
    pub margin: Resources,
    pub floor: Resources,
    #[serde(rename = "yield")]
    pub yielding: Yielding,
    pub default_grace: Grace,
    /// Why the latest content of its file is not in force.
    pub file_problem: Option<String>,
    /// Why it is given no work for now.
    pub set_aside: Option<String>,
    /// What it can do for a job that requires it. Nodes have none while the cluster is at level 1.
    #[serde(default, skip_serializing_if = "Capabilities::is_empty")]
    pub capabilities: Capabilities,
    /// What it does for the machine's other programs. `None` for a node of 0.1.0, and while the cluster is at level 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub protection: Option<ProtectionState>,
    /// Where its tasks are reached.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<Address>,
    /// How many images it has in its cache.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub images: usize,
}

/// The whole cluster at a glance.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ClusterView {
    /// How many nodes are in each state.
    pub nodes: BTreeMap<NodeState, u64>,
    /// The sums over the nodes that are present.
    #[serde(flatten)]
    pub levels: Levels,
    /// How many jobs are unfinished.
    pub jobs: u64,
    /// The tasks of the unfinished jobs.
    pub tasks: Counts,
    /// The nodes whose tasks use the largest part of their capacity.
    pub busiest: Vec<NodeView>,
}

/// How a machine, or several together, is divided. What is not measured counts as nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Levels {
    pub physical: Resources,
    pub capacity: Resources,
    pub foreign: Resources,
    pub allocated: Resources,
    /// What tasks of either class use.
    #[serde(rename = "use")]
    pub used: Resources,
    /// The part of that which opportunistic tasks use.
    pub harvested: Resources,
}

impl Levels {
    pub const NAMES: [&str; 6] = ["physical", "capacity", "foreign", "allocated", "used", "harvested"];

    /// All the levels, in the order of [`Self::NAMES`].
    pub fn all(&self) -> [&Resources; 6] {
        [&self.physical, &self.capacity, &self.foreign, &self.allocated, &self.used, &self.harvested]
    }

    #[must_use]
    pub fn plus(&self, other: &Self) -> Self {
        let [physical, capacity, foreign, allocated, used, harvested] =
            std::array::from_fn(|level| self.all()[level].plus(other.all()[level]));
        Self { physical, capacity, foreign, allocated, used, harvested }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ReservationView {
    pub job: JobId,
    pub index: TaskIndex,
    pub wants: Resources,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Waiting {
    /// Its master has not asked for tasks yet.
    Master,
    /// There is room, and a planner has yet to use it.
    Planner,
    /// There is room, and its queue has been given to this planner.
    OwnPlanner {
        planner: PeerName,
    },
    /// Its tasks are placed, and their nodes have yet to start them.
    Starting,
    /// Its tasks are placed, and this node is pulling their image.
    Pulling {
        node: NodeName,
        #[serde(rename = "done_bytes")]
        done: Memory,
        #[serde(rename = "total_bytes")]
        total: Memory,
    },
    /// It is a gang, and there is no room for all its members.
    Gang(Box<GangShortage>),
    /// It is a gang with more members than the queue lets each user run.
    GangPastUserLimit {
        queue: QueueName,
        limit: u32,
    },
    ParallelLimit {
        limit: u32,
    },
    /// Its tasks rest before their next attempt.
    BackOff,
    /// It starts after this job.
    After {
        job: JobId,
    },
    /// It starts once this job has ended, however it does.
    AfterAny {
        job: JobId,
    },
    /// It starts if this job does not succeed.
    AfterFailure {
        job: JobId,
    },
    /// Its tasks wait for those of this job that have their indices.
    AfterEach {
        job: JobId,
    },
    NotBefore {
        time: Timestamp,
    },
    Suspended,
    QueueLimit {
        queue: QueueName,
        max: Bounds,
        allocated: Resources,
        size: Resources,
    },
    /// Its owner has `allocated` in the queue, which gives each user at most `max`.
    UserLimit {
        queue: QueueName,
        max: Bounds,
        allocated: Resources,
        size: Resources,
    },
    /// Its owner's `job`, which has a higher priority, waits for room within what the queue gives each user.
    UserLimitAhead {
        queue: QueueName,
        job: JobId,
    },
    /// Its owner runs as many tasks in the queue as each user may.
    UserTaskLimit {
        queue: QueueName,
        limit: u32,
    },
    NoNodes,
    NoSuchLabels {
        labels: BTreeMap<Label, Label>,
    },
    NoSuchNode {
        node: NodeName,
    },
    NoRoom {
        size: Resources,
        /// The nodes that it may use, counted by why it does not fit there.
        nodes: Vec<MisfitCount>,
        /// The most that any of them has of each resource.
        most_free: Resources,
        largest: Resources,
        /// The node on which room is being kept for it.
        reserved: Option<NodeName>,
        /// If it may be opportunistic: the node that has the most of what it needs unused.
        unused: Option<Box<Unused>>,
    },
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Unused {
    pub node: NodeName,
    #[serde(flatten)]
    pub headroom: Headroom,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct MisfitCount {
    pub misfit: Misfit,
    pub count: usize,
}

impl Waiting {
    /// Whether it will wait until someone adds or changes a node or a queue.
    pub fn is_stuck(&self) -> bool {
        match self {
            Self::Master | Self::Planner | Self::Starting | Self::BackOff => false,
            Self::ParallelLimit { .. } | Self::After { .. } | Self::OwnPlanner { .. } | Self::Unknown => false,
            Self::AfterAny { .. } | Self::AfterFailure { .. } | Self::AfterEach { .. } => false,
            Self::NotBefore { .. } | Self::Suspended => false,
            Self::QueueLimit { max, size, .. } | Self::UserLimit { max, size, .. } => {
                !max.admit(&Resources::default(), size)
            }
            Self::UserTaskLimit { limit, .. } => *limit == 0,
            Self::UserLimitAhead { .. } | Self::Pulling { .. } => false,
            Self::Gang(shortage) => shortage.is_stuck(),
            Self::GangPastUserLimit { .. } => true,
            Self::NoNodes | Self::NoSuchNode { .. } | Self::NoSuchLabels { .. } => true,
            Self::NoRoom { nodes, .. } => !nodes.iter().any(|nodes| nodes.misfit.is_passing()),
        }
    }
}

/// A few words. The alternate form, `{:#}`, adds the numbers behind them.
impl fmt::Display for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Master => f.write_str("its master has not asked for tasks yet"),
            Self::Planner => f.write_str("about to be placed"),
            Self::OwnPlanner { planner } => write!(f, "for the planner {planner}, which serves its queue"),
            Self::Starting => f.write_str("starting"),
            Self::Pulling { node, done, total } => {
                write!(f, "for {node} to pull its image: {}", progress(*done, *total))
            }
            Self::Gang(shortage) => shortage.fmt(f),
            Self::GangPastUserLimit { queue, limit } => {
                write!(f, "it has more members than the {limit} running that the queue {queue} allows each user")
            }
            Self::ParallelLimit { limit } => write!(f, "at its limit of {limit} in parallel"),
            Self::BackOff => f.write_str("backing off before its next attempt"),
            Self::After { job } => write!(f, "for job {job} to succeed"),
            Self::AfterAny { job } => write!(f, "for job {job} to end"),
            Self::AfterFailure { job } => write!(f, "for job {job} to fail"),
            Self::AfterEach { job } => write!(f, "for the same tasks of job {job} to succeed"),
            Self::NotBefore { time } => write!(f, "until {:.0}", time.0),
            Self::Suspended => f.write_str("for `neap continue`"),
            Self::QueueLimit { queue, max, allocated, size } => {
                write!(f, "needs {size}: the queue {queue} has [{allocated}] of its maximum of [{max}]")
            }
            Self::UserLimit { queue, max, allocated, size } => {
                write!(
                    f,
                    "needs {size}: its owner has [{allocated}] of the [{max}] that the queue {queue} gives each user"
                )
            }
            Self::UserLimitAhead { queue, job } => {
                write!(f, "job {job} has a higher priority, and waits for its owner's limit in the queue {queue}")
            }
            Self::UserTaskLimit { queue, limit } => {
                write!(f, "its owner is at the limit of {limit} running that the queue {queue} sets for each user")
            }
            Self::NoSuchLabels { labels } => {
                f.write_str("no node that it may use has the labels")?;
                for (key, value) in labels {
                    write!(f, " {key}={value}")?;
                }
                Ok(())
            }
            Self::NoNodes => f.write_str("the cluster has no nodes"),
            Self::NoSuchNode { node } => write!(f, "there is no node named {node}"),
            Self::Unknown => f.write_str("for a reason that this release of neap does not know"),
            Self::NoRoom { size, nodes, most_free, largest, reserved, unused } => {
                let counted: Vec<String> = nodes.iter().map(MisfitCount::to_string).collect();
                write!(f, "needs {size}: {}", counted.join(", "))?;
                if let Some(node) = reserved {
                    write!(f, "; what becomes free on {node} is reserved for it")?;
                }
                if !f.alternate() || *largest == Resources::default() {
                    Ok(())
                } else if self.is_stuck() {
                    write!(f, "; the most that a node offers is {largest}")
                } else if let Some(Unused { node, headroom }) = unused.as_deref() {
                    write!(f, "; the most unused room is on {node}, {headroom}")
                } else {
                    write!(f, "; the most that a node has free is {most_free}")
                }
            }
        }
    }
}

impl fmt::Display for MisfitCount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (nodes, is, has) = if self.count == 1 { ("node", "is", "has") } else { ("nodes", "are", "have") };
        write!(f, "{} {nodes} ", self.count)?;
        match &self.misfit {
            Misfit::Excluded => write!(f, "{is} not allowed"),
            Misfit::NotReady => write!(f, "{is} not ready"),
            Misfit::Draining => write!(f, "{is} draining"),
            Misfit::SetAside => write!(f, "{is} set aside"),
            Misfit::TooSmall { resource } => write!(f, "{is} too small in {resource}"),
            Misfit::Full { resource } => write!(f, "{has} too little {resource} free"),
            Misfit::Expected => write!(f, "{has} too little memory beside what running tasks will grow into"),
            Misfit::Promised => write!(f, "{has} too little memory for every promised top to be reached"),
            Misfit::InUse { resource } => write!(f, "{has} too little {resource} unused"),
            Misfit::Unmeasured => write!(f, "{has} no fresh measurements"),
            Misfit::Reserved => write!(f, "{is} reserved for a task that has waited longer"),
            Misfit::Lacks { capability } => write!(f, "{is} too old for {capability}, which the job requires"),
            Misfit::LaunchFailed => write!(f, "could not launch it"),
            Misfit::Unknown => write!(f, "{is} unsuitable"),
        }
    }
}
