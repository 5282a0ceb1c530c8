//! The journal's vocabulary. A record states a decision that has been checked; applying one cannot fail.

use neap_messages::{
    Ask, AskId, Class, ContainerId, Exit, Indices, JobId, JobSpec, Millis, NodeName, PeerName, ProfileName, QueueName,
    Resources, Start, TaskIndex, Timestamp, Token, UserName,
    capacity::{Grace, Supply, Terms},
    codec,
    command::Receipt,
    journal::Mark,
    master::Tenure,
    node::{Origin, Profile},
    planner::{Reclaim, Reservation},
    queue::Queue,
    resize::{Applied, SizeChange, SizeRange},
};
use serde::{Deserialize, Serialize};

/// Unlike a message, a record of an unknown kind is an error: a reader that skipped it would have another ledger.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    TookOver {
        leader: PeerName,
        first: Mark,
    },
    /// A node has acted on a batch of this leader's that the journal lacks.
    RolledBack {
        node: NodeName,
        leader: Token,
    },
    /// Some nodes have not said what they have, so containers' ids that the journal has lost may still be in use.
    Unanswered,
    /// A container that the journal had lost, or had lost the latest size of.
    Adopted {
        container: ContainerId,
        node: NodeName,
        origin: Box<Origin>,
    },
    /// A standby need not wait for silence.
    Resigned,
    /// A command has taken effect, and a repeat of it gets this answer.
    Answered {
        request: Token,
        receipt: Receipt,
    },

    NodeJoined {
        node: NodeName,
        request: Token,
        profile: Profile,
        supply: Box<Supply>,
    },
    /// The node's side of its capacity has changed.
    Supplied {
        node: NodeName,
        supply: Box<Supply>,
    },
    TermsSet {
        node: NodeName,
        terms: Box<Terms>,
    },
    Drained {
        node: NodeName,
        grace: Grace,
        by: UserName,
        why: Option<String>,
    },
    Resumed {
        node: NodeName,
        by: UserName,
        why: Option<String>,
    },
    /// With `None`, it is tried again.
    SetAside {
        node: NodeName,
        why: Option<String>,
    },
    NodeStopped {
        node: NodeName,
    },
    /// Ends all its containers.
    NodeLost {
        node: NodeName,
    },

    /// With `None`, it is removed.
    QueueSet {
        queue: QueueName,
        settings: Option<Box<Queue>>,
        by: UserName,
    },
    ProfileSet {
        profile: ProfileName,
        size: Option<SizeRange>,
    },

    /// The job gets the next id.
    Submitted {
        owner: UserName,
        spec: Box<JobSpec>,
    },
    Cancelled {
        job: JobId,
        tasks: Option<Indices>,
        by: UserName,
    },
    /// Its failed tasks run again.
    Reopened {
        job: JobId,
        by: UserName,
    },
    /// Drops the job that finished longest ago.
    ForgotOldest,

    MasterChanged {
        job: JobId,
        tenure: Tenure,
    },
    /// These three are for a job's own master.
    Attached {
        job: JobId,
        tenure: Tenure,
    },
    Finished {
        job: JobId,
        succeeded: bool,
    },
    Abandoned {
        job: JobId,
    },
    Asked {
        job: JobId,
        id: AskId,
        ask: Box<Ask>,
    },
    Sealed {
        job: JobId,
    },
    Retried {
        job: JobId,
        index: TaskIndex,
        after: Millis,
    },
    /// The rest before its retry is over.
    Rested {
        job: JobId,
        index: TaskIndex,
    },
    GaveUp {
        job: JobId,
        index: TaskIndex,
    },

    /// The container gets the next id. This, `Started` and `Ended` are rows: add fields only at the end, with defaults.
    Placed {
        job: JobId,
        ask: AskId,
        index: TaskIndex,
        node: NodeName,
        class: Class,
    },
    /// For one task, or for all. `by` is `None` for the job's master.
    Resized {
        job: JobId,
        index: Option<TaskIndex>,
        size: SizeChange,
        by: Option<UserName>,
    },
    /// Containers that have `size` keep it. All other tasks stay as they were.
    ResizeWithdrawn {
        job: JobId,
        index: Option<TaskIndex>,
        size: SizeChange,
        by: Option<UserName>,
    },
    Grown {
        container: ContainerId,
        size: Resources,
        class: Class,
    },
    Applied {
        container: ContainerId,
        applied: Applied,
        report: u64,
    },
    /// Takes the place of any other on the node. It ends by itself once its waiter is served, or cannot be there.
    Reserved(Reservation),
    Reclaimed {
        reclaim: Reclaim,
        queue: QueueName,
    },
    Unreserved {
        node: NodeName,
    },
    Started {
        container: ContainerId,
        start: Start,
    },
    /// With `None`, the warning is withdrawn.
    Warned {
        container: ContainerId,
        deadline: Option<Timestamp>,
    },
    Ended {
        container: ContainerId,
        exit: Exit,
    },
    /// The node would not start it. The task waits again, as if it had not been placed.
    Declined {
        container: ContainerId,
    },
}

impl Record {
    pub(crate) fn append_to(&self, bytes: &mut Vec<u8>) {
        // Nearly all of a busy journal is these.
        if matches!(self, Self::Placed { .. } | Self::Started { .. } | Self::Ended { .. }) {
            codec::append_row(bytes, self);
        } else {
            codec::append(bytes, self);
        }
    }
}
