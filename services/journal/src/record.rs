//! The records of level 2, which are also the ones that the ledger applies.
//!
//! A record states a decision that has been checked, together with every result of a rule that could change: a size,
//! a capacity, whose fault an end was. So applying one cannot fail, and gives the same ledger in every later version.

use std::sync::Arc;

use neap_messages::{
    Address, Ask, AskId, Class, ContainerId, Exit, Indices, JobId, JobSpec, KindName, Memory, Millis, NodeName,
    PeerName, ProfileName, QueueName, Reason, Resources, Start, TaskIndex, Timestamp, Token, UserName,
    capacity::{Grace, Supply, Terms},
    command::Receipt,
    control::Control,
    gang::{Endpoint, Peers},
    image::NodeImages,
    journal::Mark,
    master::Tenure,
    node::{Origin, Profile},
    planner::Waiter,
    protection::ProtectionState,
    queue::Queue,
    queue_rules::QueueRules,
    resize::{Applied, SizeChange, SizeRange},
    upgrade::{Capabilities, JobOptions, Level},
    usage::Consumed,
};
use serde::{Deserialize, Serialize};

/// Unlike a message, a record of an unknown kind is an error: a reader that skipped it would have another ledger.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    // The journal itself.
    /// The first record of the first batch in the format of `level`. `by` is `None` for a new cluster.
    LevelRaised { level: Level, by: Option<UserName> },
    /// A scheduler leads from the batch `first` on.
    TookOver { leader: PeerName, first: Mark },
    /// The leader has stepped down, so a standby need not wait for its silence.
    Resigned,
    /// A command has taken effect, and a repeat of it gets this answer.
    Answered { request: Token, receipt: Receipt },

    // After the store has been restored from a backup.
    /// A node has acted on a batch of this leader's that the journal lacks.
    RolledBack { node: NodeName, leader: Token },
    /// Some nodes have not said what they run, so container ids that the journal has lost may still be in use.
    Unanswered,
    /// A node runs a container that the journal had lost, or had lost the latest size of.
    Adopted { container: ContainerId, node: NodeName, origin: Box<Origin> },

    // Nodes.
    /// A node begins a session.
    NodeJoined {
        node: NodeName,
        request: Token,
        profile: Profile,
        capabilities: Capabilities,
        supply: Box<Supply>,
        outcome: Box<SupplyOutcome>,
    },
    /// A node's capabilities have changed within a session, as when its keeper is replaced.
    CapabilitiesSet { node: NodeName, capabilities: Capabilities },
    /// The node has announced where its tasks are reached.
    AddressSet { node: NodeName, address: Address },
    /// The node's images, or its pulls, have changed.
    ImagesReported { node: NodeName, images: NodeImages },
    /// What the node does for its neighbours has changed.
    ProtectionReported { node: NodeName, state: Box<ProtectionState> },
    /// The node's side of its capacity has changed.
    Supplied { node: NodeName, supply: Box<Supply>, outcome: Box<SupplyOutcome> },
    /// An operator has changed the node's settings.
    TermsSet { node: NodeName, terms: Box<Terms>, capacity: Capacity },
    /// The node takes no new work.
    Drained { node: NodeName, grace: Grace, by: UserName, why: Option<String> },
    /// The node takes new work again.
    Resumed { node: NodeName, by: UserName, why: Option<String> },
    /// The node has failed to start tasks, and is given none for a while. With `None`, it is tried again.
    SetAside { node: NodeName, why: Option<String> },
    /// The node has been shut down in good order.
    NodeStopped { node: NodeName },
    /// The node has fallen silent. This ends all its containers.
    NodeLost { node: NodeName },
    /// The node, which is absent and has no container, leaves the ledger. `by` is `None` if the scheduler decided that.
    NodeForgotten { node: NodeName, by: Option<UserName> },

    // Queues and profiles.
    /// With `None`, the queue is removed.
    QueueSet { queue: QueueName, settings: Option<Box<Queue>>, by: UserName },
    /// The rules of a queue that exists are replaced.
    QueueRulesSet { queue: QueueName, rules: Box<QueueRules>, by: UserName },
    /// With `None`, the profile is removed.
    ProfileSet { profile: ProfileName, size: Option<SizeRange> },

    // Jobs.
    /// The job gets the next id.
    Submitted { owner: UserName, spec: Box<JobSpec>, options: JobOptions },
    /// The job waits for no other, so the tasks that were submitted become its ask 0, and can be placed. The built-in
    /// master has `tenure` from here on.
    Opened { job: JobId, tenure: Tenure },
    /// Cancels these tasks, or with `None` the whole job.
    Cancelled { job: JobId, tasks: Option<Indices>, by: UserName },
    /// The job's failed tasks run again, with `size` if there is one. What was cancelled because of them is brought back.
    Reopened {
        job: JobId,
        by: UserName,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        size: Option<SizeChange>,
    },
    /// A user has suspended, continued, requeued or changed the job.
    Controlled { job: JobId, control: Control, by: UserName },
    /// The time before which the job was not to start has come.
    TimeCame { job: JobId },
    /// Drops the job that finished longest ago.
    ForgotOldest,

    // Masters' decisions.
    /// Another instance of the built-in master has claimed the job.
    MasterChanged { job: JobId, tenure: Tenure },
    /// An instance of the job's own master has attached.
    Attached { job: JobId, tenure: Tenure },
    /// The job's own master has ended the job.
    Finished { job: JobId, succeeded: bool },
    /// The job's own master has stayed away for too long, so the job fails.
    Abandoned { job: JobId },
    /// A master has asked for tasks.
    Asked { job: JobId, id: AskId, ask: Box<Ask> },
    /// The built-in master has asked for all the tasks that were submitted.
    Sealed { job: JobId },
    /// The task runs again, after a rest of this length.
    Retried { job: JobId, index: TaskIndex, after: Millis },
    /// The task's rest before its retry is over.
    Rested { job: JobId, index: TaskIndex },
    /// The task has failed for good.
    GaveUp { job: JobId, index: TaskIndex },

    // Nodes that cannot launch a job's tasks.
    /// The node has failed to launch a task of the ask. `failure` takes the place of what was known about that node.
    LaunchFailed { job: JobId, ask: AskId, node: NodeName, failure: LaunchFailure },
    /// A node that was passed over may be given the ask's tasks again.
    LaunchTriedAgain { job: JobId, ask: AskId, node: NodeName },

    // Reservations.
    /// This reservation takes the place of any other on the node.
    Reserved { node: NodeName, reserved: Reserved },
    /// The node's reservation stays for the same waiter, whose rank or size has changed.
    ReservationChanged { node: NodeName, reserved: Reserved },
    /// Preempts `victims` because `queue` is below its minimum, and reserves their node.
    Reclaimed { node: NodeName, reserved: Reserved, victims: Vec<ContainerId>, queue: QueueName },
    /// The node's reservation ends.
    Unreserved { node: NodeName },

    // Gangs, and other tasks that their nodes must accept before they start.
    /// The members get the next container ids. Any reservations of the gang end.
    GangPlaced { job: JobId, class: Class, members: Vec<PlacedMember> },
    /// Room is kept for all members. `victims` are preempted, because `queue` is below its minimum.
    GangReserved { reservations: Vec<(NodeName, Reserved)>, victims: Vec<ContainerId>, queue: Option<QueueName> },
    /// The node could start the container at once. Unless it is a gang's member, it may now.
    Accepted { container: ContainerId, endpoint: Endpoint },
    /// Every member has been accepted, so all may start.
    GangReleased { job: JobId, peers: Arc<Peers> },
    /// The members that have not been told to stop are told so.
    GangStopped { job: JobId, reason: Reason, note: String },
    /// All members run again, after a rest of this length, because of how the member `cause` ended.
    GangRetried { job: JobId, cause: TaskIndex, after: Millis, has_failed: bool },
    /// All members have failed for good, because of how the member `cause` ended. With `None`, all have succeeded.
    GangEnded { job: JobId, cause: Option<TaskIndex> },

    // Sizes.
    /// Another size is wanted for one task, or for all. `by` is `None` for the job's master.
    Resized { job: JobId, index: Option<TaskIndex>, size: SizeChange, by: Option<UserName> },
    /// Takes such a request back. Containers that have `size` already keep it, and all other tasks stay as they were.
    ResizeWithdrawn { job: JobId, index: Option<TaskIndex>, size: SizeChange, by: Option<UserName> },
    /// An increase or a promotion has been granted.
    Grown { container: ContainerId, size: Resources, class: Class },
    /// The node has said, in the report with this number, which size is in force.
    Applied { container: ContainerId, applied: Applied, report: u64 },

    // What kinds of job need. The peak of a task that succeeds is taken from its `Ended`.
    /// The container's task has not succeeded yet, but has used this much.
    Reached { container: ContainerId, peak: Memory },
    /// What has been learnt about the kind is cleared.
    KindForgotten { owner: UserName, kind: KindName },

    // The life of a container. `Placed`, `Started`, `Metered` and `Ended` are stored as rows, without their field names.
    /// The container gets the next id.
    Placed {
        job: JobId,
        ask: AskId,
        index: TaskIndex,
        node: NodeName,
        class: Class,
        size: Resources,
        /// Takes the place of the low end of the task's range of memory, which was only a guess.
        least: Option<Memory>,
        outlook: Outlook,
    },
    /// The node has started the container's process.
    Started { container: ContainerId, start: Start },
    /// The container has consumed this much so far, or in all. It may be one that was given up with its node.
    Metered { container: ContainerId, consumed: Consumed, is_final: bool },
    /// The node will preempt the container at the deadline. With `None`, the warning is withdrawn.
    Warned { container: ContainerId, deadline: Option<Timestamp> },
    /// The node is told to stop the container, or not to start it.
    StopOrdered { container: ContainerId, reason: Reason, note: String },
    /// Nothing of the container is left. An attempt that was `interrupted` does not count as a failure of its task.
    Ended { container: ContainerId, exit: Exit, interrupted: bool },
    /// The node would not start the container. The task waits again, as if it had not been placed.
    Declined { container: ContainerId },
}

/// One member in [`Record::GangPlaced`]. The fields mean what those of [`Record::Placed`] do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlacedMember {
    pub index: TaskIndex,
    pub node: NodeName,
    pub size: Resources,
    pub least: Option<Memory>,
    pub outlook: Outlook,
}

/// The memory that a container may come to need beyond its size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outlook {
    /// The size that it is expected to grow to, until it has done so or has been trimmed.
    pub expected: Option<Memory>,
    /// The size that it has been promised, for as long as it is guaranteed.
    pub promised: Option<Memory>,
}

/// Why a node could not launch a task. It stands until the node launches another task of the same ask.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LaunchFailure {
    pub note: String,
    /// The tasks that have failed there, while they are so few that the cause may be theirs, such as an output file's
    /// name. `None` stands for all of the ask's tasks.
    pub only_for: Option<Vec<TaskIndex>>,
    /// Whether the node is given none of those tasks for now.
    pub is_passed_over: bool,
}

impl LaunchFailure {
    pub fn holds_for(&self, index: TaskIndex) -> bool {
        self.only_for.as_ref().is_none_or(|tasks| tasks.contains(&index))
    }
}

/// What a node's supply and settings come to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Capacity {
    /// What the node's settings lend at most.
    pub offered: Resources,
    /// What is left of that after holds and the machine's other programs.
    pub available: Resources,
}

/// What comes of a node's new supply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SupplyOutcome {
    /// The capacity with the new supply, and the settings that the ledger has.
    pub capacity: Capacity,
    /// Whether the new supply has changed what is available.
    pub has_moved: bool,
    /// Set if the supply brings newer settings, which are adopted: the capacity with those.
    pub adopted: Option<Capacity>,
}

/// What becomes free on a node is kept for one waiter.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reserved {
    pub waiter: Waiter,
    pub job: JobId,
    pub index: TaskIndex,
    pub rank: Rank,
    pub wants: Resources,
    /// `None` at level 1, where a priority counts alike against everybody.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub own: Option<OwnPriority>,
    /// Set if the waiter is the first of a gang's members on this node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gang: Option<GangPart>,
}

/// The part of a gang for which one node is reserved.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GangPart {
    pub members: Indices,
    /// The newest container when the reservation was made.
    pub made_after: ContainerId,
    /// When the time limits of the node's tasks will have freed the room. `None` if they will not.
    pub free_by: Option<Timestamp>,
}

/// A job's priority among its owner's jobs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OwnPriority {
    pub owner: UserName,
    pub priority: i32,
}

/// The rank of a reservation's waiter.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rank {
    pub paused: bool,
    pub entitled: bool,
    pub priority: i32,
}
