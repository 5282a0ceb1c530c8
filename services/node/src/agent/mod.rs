//! The agent: the node's voice in the cluster. It makes the keeper run what the scheduler has assigned, and reports back.

mod actor;
mod containers;
mod core;
mod lines;
mod link;
mod pulse;
mod reports;

use std::time::Duration;

use neap_messages::{Attempt, ContainerId, Lines, Refusal, inbox::ToScheduler};

pub use self::{actor::run, core::Agent, link::KeeperCommand};
use crate::protocol::ToKeeper;

/// How often a core wants [`Agent::tick`].
pub const TICK: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    ToScheduler(ToScheduler),
    ToKeeper(ToKeeper),
    /// Get a task's line, then call [`Agent::line`].
    FetchLine(ContainerId, Attempt, Lines),
    /// The scheduler has accepted the node, or has turned it away for now.
    Welcomed(Result<(), Refusal>),
    /// The keeper has shut down, and all that there was to report is in the journal.
    Done,
}
