//! What happened, for people and their tools. Events are derived from the journal, so every replica agrees on them.

use serde::{Deserialize, Serialize};

use crate::{
    Counts, EventSeq, JobId, JobName, NodeName, PeerName, QueueName, Reason, Resources, State, TaskIndex, Timestamp,
    UserName, node::Isolation,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub seq: EventSeq,
    pub time: Timestamp,
    #[serde(flatten)]
    pub what: What,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum What {
    LeaderElected {
        leader: PeerName,
    },
    NodeJoined {
        node: NodeName,
        capacity: Resources,
        isolation: Isolation,
    },
    NodeStopped {
        node: NodeName,
    },
    NodeLost {
        node: NodeName,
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
    },
    TaskStarted {
        job: JobId,
        index: TaskIndex,
        attempt: u32,
        node: NodeName,
        pid: u32,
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
    TaskRequeued {
        job: JobId,
        index: TaskIndex,
    },
    #[serde(other)]
    Unknown,
}

/// What an event can be filtered by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Topic<'a> {
    pub kind: &'static str,
    pub job: Option<JobId>,
    pub node: Option<&'a NodeName>,
}

impl What {
    pub fn topic(&self) -> Topic<'_> {
        let (kind, job, node) = match self {
            Self::LeaderElected { .. } => ("leader_elected", None, None),
            Self::NodeJoined { node, .. } => ("node_joined", None, Some(node)),
            Self::NodeStopped { node } => ("node_stopped", None, Some(node)),
            Self::NodeLost { node } => ("node_lost", None, Some(node)),
            Self::JobSubmitted { job, .. } => ("job_submitted", Some(*job), None),
            Self::CancelRequested { job, .. } => ("cancel_requested", Some(*job), None),
            Self::JobEnded { job, .. } => ("job_ended", Some(*job), None),
            Self::TaskStarted { job, node, .. } => ("task_started", Some(*job), Some(node)),
            Self::TaskEnded { job, node, .. } => ("task_ended", Some(*job), Some(node)),
            Self::TaskRequeued { job, .. } => ("task_requeued", Some(*job), None),
            Self::Unknown => ("unknown", None, None),
        };
        Topic { kind, job, node }
    }
}
