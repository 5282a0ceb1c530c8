//! The records of level 1, exactly as neap 0.1.0 writes and reads them. Nothing here may change.
//!
//! Each kind means what the [`Record`](crate::Record) of the same name does, but states no outcome. The ledger's
//! `level1` module works those out, by the rules of 0.1.0.

use neap_messages::{
    Ask, AskId, Class, ContainerId, Exit, Indices, JobId, JobSpec, Millis, NodeName, PeerName, ProfileName, QueueName,
    Resources, Start, TaskIndex, Timestamp, Token, UserName,
    capacity::{Grace, Supply, Terms},
    command::Receipt,
    journal::Mark,
    master::Tenure,
    node::{Origin, Profile},
    planner::{Reclaim, Reservation},
    queue::Queue,
    resize::{Applied, SizeChange, SizeRange},
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    TookOver { leader: PeerName, first: Mark },
    RolledBack { node: NodeName, leader: Token },
    Unanswered,
    Adopted { container: ContainerId, node: NodeName, origin: Box<Origin> },
    Resigned,
    Answered { request: Token, receipt: Receipt },
    NodeJoined { node: NodeName, request: Token, profile: Profile, supply: Box<Supply> },
    Supplied { node: NodeName, supply: Box<Supply> },
    TermsSet { node: NodeName, terms: Box<Terms> },
    Drained { node: NodeName, grace: Grace, by: UserName, why: Option<String> },
    Resumed { node: NodeName, by: UserName, why: Option<String> },
    SetAside { node: NodeName, why: Option<String> },
    NodeStopped { node: NodeName },
    NodeLost { node: NodeName },
    QueueSet { queue: QueueName, settings: Option<Box<Queue>>, by: UserName },
    ProfileSet { profile: ProfileName, size: Option<SizeRange> },
    Submitted { owner: UserName, spec: Box<JobSpec> },
    Cancelled { job: JobId, tasks: Option<Indices>, by: UserName },
    Reopened { job: JobId, by: UserName },
    ForgotOldest,
    MasterChanged { job: JobId, tenure: Tenure },
    Attached { job: JobId, tenure: Tenure },
    Finished { job: JobId, succeeded: bool },
    Abandoned { job: JobId },
    Asked { job: JobId, id: AskId, ask: Box<Ask> },
    Sealed { job: JobId },
    Retried { job: JobId, index: TaskIndex, after: Millis },
    Rested { job: JobId, index: TaskIndex },
    GaveUp { job: JobId, index: TaskIndex },
    Placed { job: JobId, ask: AskId, index: TaskIndex, node: NodeName, class: Class },
    Resized { job: JobId, index: Option<TaskIndex>, size: SizeChange, by: Option<UserName> },
    ResizeWithdrawn { job: JobId, index: Option<TaskIndex>, size: SizeChange, by: Option<UserName> },
    Grown { container: ContainerId, size: Resources, class: Class },
    Applied { container: ContainerId, applied: Applied, report: u64 },
    Reserved(Reservation),
    Reclaimed { reclaim: Reclaim, queue: QueueName },
    Unreserved { node: NodeName },
    Started { container: ContainerId, start: Start },
    Warned { container: ContainerId, deadline: Option<Timestamp> },
    Ended { container: ContainerId, exit: Exit },
    Declined { container: ContainerId },
}
