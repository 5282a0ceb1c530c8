//! What happened, for people and their tools. Events are derived from the journal, so every replica agrees on them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Class, Counts, EventSeq, Generation, HoldName, JobId, JobName, Millis, NodeName, PeerName, QueueName, Reason,
    Resources, State, TaskIndex, Timestamp, UserName, Version,
    capacity::{Author, Grace, Lending},
    control::JobChange,
    node::{Comeback, Isolation},
    protection::{Contended, Protection, Stage},
    queue::Queue,
    queue_rules::QueueRules,
    resize::SizeChange,
    upgrade::Level,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    pub seq: EventSeq,
    pub time: Timestamp,
    #[serde(flatten)]
    pub what: What,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum What {
    LeaderElected {
        leader: PeerName,
    },
    /// The cluster has taken a higher level. `by` is `None` for a new cluster, which takes the highest by itself.
    LevelRaised {
        level: Level,
        by: Option<UserName>,
    },
    /// The node has acted on a batch that the journal lacks, so the store is an older copy.
    StoreRolledBack {
        node: NodeName,
    },
    NodeJoined {
        node: NodeName,
        capacity: Resources,
        isolation: Isolation,
        after: Comeback,
    },
    NodeStopped {
        node: NodeName,
    },
    NodeLost {
        node: NodeName,
    },
    /// The node is no longer part of the cluster. `by` is `None` if it had been away for too long.
    NodeForgotten {
        node: NodeName,
        by: Option<UserName>,
    },
    /// Someone changed what the node lends, or how.
    NodeChanged {
        node: NodeName,
        #[serde(flatten)]
        author: Author,
        settings: Lending,
        grace: Grace,
        offered: Resources,
        capacity: Resources,
    },
    /// The node and an operator changed its settings at the same time, and this change gave way.
    NodeChangeLost {
        node: NodeName,
        #[serde(flatten)]
        author: Author,
        settings: Lending,
    },
    /// The node has measured another size of its machine, or other use by the machine's other programs.
    CapacityChanged {
        node: NodeName,
        why: String,
        physical: Resources,
        capacity: Resources,
    },
    /// Someone changed how the node protects its neighbours.
    ProtectionChanged {
        node: NodeName,
        #[serde(flatten)]
        author: Author,
        settings: Protection,
    },
    /// A neighbour has stalled, and the node has begun to slow its tasks, or to evict them.
    BackedOff {
        node: NodeName,
        resource: Contended,
        stage: Stage,
        why: String,
    },
    /// The node's tasks have their full use of the resource again.
    BackOffEnded {
        node: NodeName,
        resource: Contended,
    },
    NodeFileBroken {
        node: NodeName,
        why: String,
    },
    HoldTaken {
        node: NodeName,
        name: HoldName,
        by: UserName,
        size: Resources,
        capacity: Resources,
    },
    HoldEnded {
        node: NodeName,
        name: HoldName,
        by: UserName,
        size: Resources,
        capacity: Resources,
    },
    NodeDraining {
        node: NodeName,
        by: UserName,
        why: Option<String>,
        grace: Grace,
    },
    NodeResumed {
        node: NodeName,
        by: UserName,
        why: Option<String>,
    },
    NodeSetAside {
        node: NodeName,
        why: String,
    },
    NodeTriedAgain {
        node: NodeName,
    },
    /// The node could not launch a task of the job, so the job's tasks are tried on other nodes.
    NodePassedOver {
        job: JobId,
        node: NodeName,
    },
    TaskWarned {
        job: JobId,
        index: TaskIndex,
        attempt: u32,
        node: NodeName,
        deadline: Timestamp,
    },
    TaskReprieved {
        job: JobId,
        index: TaskIndex,
        attempt: u32,
        node: NodeName,
    },
    ResizeRequested {
        job: JobId,
        index: Option<TaskIndex>,
        /// `None` for the job's master.
        by: Option<UserName>,
        size: SizeChange,
        withdrawn: bool,
    },
    /// The task's node has confirmed another size or class.
    TaskResized {
        job: JobId,
        index: TaskIndex,
        attempt: u32,
        node: NodeName,
        version: Version,
        size: Resources,
        class: Class,
    },
    TaskPaused {
        job: JobId,
        index: TaskIndex,
        attempt: u32,
        node: NodeName,
        deadline: Timestamp,
    },
    TaskUnpaused {
        job: JobId,
        index: TaskIndex,
        attempt: u32,
        node: NodeName,
    },
    ReservationMade {
        job: JobId,
        index: TaskIndex,
        node: NodeName,
        wants: Resources,
    },
    ReservationEnded {
        job: JobId,
        index: TaskIndex,
        node: NodeName,
    },
    /// Without `settings`, the queue was removed.
    QueueChanged {
        queue: QueueName,
        by: UserName,
        settings: Option<Queue>,
    },
    /// `rules` has all that the queue names from now on.
    QueueRulesChanged {
        queue: QueueName,
        by: UserName,
        rules: Box<QueueRules>,
    },
    MasterAttached {
        job: JobId,
        generation: Generation,
    },
    RetryRequested {
        job: JobId,
        by: UserName,
        tasks: u64,
    },
    /// A retry has brought back tasks that had been cancelled because another job did not succeed.
    JobRevived {
        job: JobId,
        tasks: u64,
    },
    SuspendRequested {
        job: JobId,
        by: UserName,
        tasks: u64,
    },
    ContinueRequested {
        job: JobId,
        by: UserName,
        tasks: u64,
    },
    RequeueRequested {
        job: JobId,
        by: UserName,
        tasks: u64,
    },
    JobUpdated {
        job: JobId,
        by: UserName,
        change: JobChange,
    },
    JobSubmitted {
        job: JobId,
        name: Option<JobName>,
        owner: UserName,
        queue: QueueName,
        tasks: u64,
    },
    CancelRequested {
        job: JobId,
        by: UserName,
        tasks: u64,
    },
    JobEnded {
        job: JobId,
        state: State,
        counts: Counts,
        note: Option<String>,
    },
    /// The task was found on its node after the store had been rolled back.
    TaskAdopted {
        job: JobId,
        index: TaskIndex,
        attempt: u32,
        node: NodeName,
    },
    TaskStarted {
        job: JobId,
        index: TaskIndex,
        attempt: u32,
        node: NodeName,
        pid: u32,
        class: Class,
    },
    TaskEnded {
        job: JobId,
        index: TaskIndex,
        attempt: u32,
        node: NodeName,
        reason: Reason,
        exit_code: Option<i32>,
        signal: Option<i32>,
    },
    /// Follows the `task_ended` of a task that was taken back for the sake of other work.
    TaskEvicted {
        job: JobId,
        index: TaskIndex,
        attempt: u32,
        node: NodeName,
        why: Option<String>,
    },
    TaskRequeued {
        job: JobId,
        index: TaskIndex,
        #[serde(rename = "after_ms")]
        after: Millis,
    },
    #[serde(other)]
    Unknown,
}

/// What an event can be filtered by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Topic<'a> {
    pub kind: &'static str,
    pub job: Option<JobId>,
    pub node: Option<&'a NodeName>,
}

impl What {
    pub fn kinds() -> Vec<String> {
        let schema = schemars::schema_for!(Self);
        let variants = schema.get("oneOf").and_then(|variants| variants.as_array()).into_iter().flatten();
        let kinds = variants.filter_map(|variant| variant["properties"]["kind"]["const"].as_str());
        kinds.filter(|kind| *kind != "unknown").map(String::from).collect()
    }

    pub fn topic(&self) -> Topic<'_> {
        let (kind, job, node) = match self {
            Self::LeaderElected { .. } => ("leader_elected", None, None),
            Self::LevelRaised { .. } => ("level_raised", None, None),
            Self::NodeJoined { node, .. } => ("node_joined", None, Some(node)),
            Self::StoreRolledBack { node } => ("store_rolled_back", None, Some(node)),
            Self::TaskAdopted { job, node, .. } => ("task_adopted", Some(*job), Some(node)),
            Self::NodeStopped { node } => ("node_stopped", None, Some(node)),
            Self::NodeLost { node } => ("node_lost", None, Some(node)),
            Self::NodeForgotten { node, .. } => ("node_forgotten", None, Some(node)),
            Self::NodePassedOver { job, node } => ("node_passed_over", Some(*job), Some(node)),
            Self::NodeChanged { node, .. } => ("node_changed", None, Some(node)),
            Self::NodeChangeLost { node, .. } => ("node_change_lost", None, Some(node)),
            Self::CapacityChanged { node, .. } => ("capacity_changed", None, Some(node)),
            Self::ProtectionChanged { node, .. } => ("protection_changed", None, Some(node)),
            Self::BackedOff { node, .. } => ("backed_off", None, Some(node)),
            Self::BackOffEnded { node, .. } => ("back_off_ended", None, Some(node)),
            Self::NodeFileBroken { node, .. } => ("node_file_broken", None, Some(node)),
            Self::HoldTaken { node, .. } => ("hold_taken", None, Some(node)),
            Self::HoldEnded { node, .. } => ("hold_ended", None, Some(node)),
            Self::NodeDraining { node, .. } => ("node_draining", None, Some(node)),
            Self::NodeResumed { node, .. } => ("node_resumed", None, Some(node)),
            Self::NodeSetAside { node, .. } => ("node_set_aside", None, Some(node)),
            Self::NodeTriedAgain { node, .. } => ("node_tried_again", None, Some(node)),
            Self::TaskWarned { job, node, .. } => ("task_warned", Some(*job), Some(node)),
            Self::TaskReprieved { job, node, .. } => ("task_reprieved", Some(*job), Some(node)),
            Self::ResizeRequested { job, .. } => ("resize_requested", Some(*job), None),
            Self::TaskResized { job, node, .. } => ("task_resized", Some(*job), Some(node)),
            Self::TaskPaused { job, node, .. } => ("task_paused", Some(*job), Some(node)),
            Self::TaskUnpaused { job, node, .. } => ("task_unpaused", Some(*job), Some(node)),
            Self::ReservationMade { job, node, .. } => ("reservation_made", Some(*job), Some(node)),
            Self::ReservationEnded { job, node, .. } => ("reservation_ended", Some(*job), Some(node)),
            Self::QueueChanged { .. } => ("queue_changed", None, None),
            Self::QueueRulesChanged { .. } => ("queue_rules_changed", None, None),
            Self::MasterAttached { job, .. } => ("master_attached", Some(*job), None),
            Self::RetryRequested { job, .. } => ("retry_requested", Some(*job), None),
            Self::JobRevived { job, .. } => ("job_revived", Some(*job), None),
            Self::SuspendRequested { job, .. } => ("suspend_requested", Some(*job), None),
            Self::ContinueRequested { job, .. } => ("continue_requested", Some(*job), None),
            Self::RequeueRequested { job, .. } => ("requeue_requested", Some(*job), None),
            Self::JobUpdated { job, .. } => ("job_updated", Some(*job), None),
            Self::JobSubmitted { job, .. } => ("job_submitted", Some(*job), None),
            Self::CancelRequested { job, .. } => ("cancel_requested", Some(*job), None),
            Self::JobEnded { job, .. } => ("job_ended", Some(*job), None),
            Self::TaskStarted { job, node, .. } => ("task_started", Some(*job), Some(node)),
            Self::TaskEnded { job, node, .. } => ("task_ended", Some(*job), Some(node)),
            Self::TaskEvicted { job, node, .. } => ("task_evicted", Some(*job), Some(node)),
            Self::TaskRequeued { job, .. } => ("task_requeued", Some(*job), None),
            Self::Unknown => ("unknown", None, None),
        };
        Topic { kind, job, node }
    }
}
