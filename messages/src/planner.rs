//! Between a planner and the scheduler.

use serde::{Deserialize, Serialize};

use crate::{AskId, Generation, JobId, NodeName, Revision, TaskIndex, Token};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proposals {
    pub batch: Token,
    /// Each is checked by itself, in order.
    pub proposals: Vec<Proposal>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Proposal {
    Place(Place),
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub job: JobId,
    /// The generation of the job's master.
    pub master: Generation,
    pub ask: AskId,
    pub index: TaskIndex,
    /// How often the task has been placed before. This is why a proposal can be used only once.
    pub turn: u32,
    pub node: NodeName,
}

/// Every proposal of the batch that is not in `rejected` is in the ledger at `revision`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answer {
    pub batch: Token,
    pub revision: Revision,
    pub rejected: Vec<Rejected>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rejected {
    /// Its position in the batch.
    pub proposal: usize,
    pub reason: Rejection,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Rejection {
    /// The job has ended, was cancelled, or never was.
    JobGone,
    MasterReplaced,
    /// The task has been placed since, or is not part of that ask.
    NotWaiting,
    ParallelLimit,
    UnknownNode,
    Misfit {
        misfit: Misfit,
    },
    /// A kind of proposal that this scheduler does not know, or one past the limit of a batch.
    Unsupported,
    #[serde(other)]
    Unknown,
}

/// Why a task cannot go on a node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Misfit {
    /// The job asked for another node.
    Excluded,
    NotReady,
    Draining,
    /// It has failed to start tasks, and is given a rest.
    SetAside,
    /// It would not fit even if the node were empty.
    TooSmall {
        resource: String,
    },
    /// It will fit when others have finished.
    Full {
        resource: String,
    },
    #[serde(other)]
    Unknown,
}
