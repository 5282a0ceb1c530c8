//! The cluster's single writer. It checks each input against the ledger, journals what it accepts, and only then tells
//! anyone. Planners choose nodes, and masters choose what to retry. Where a record states the outcome of a rule, such as
//! the size of a restart, the scheduler takes that rule from `neap-policy`.

mod actor;
mod election;
mod leader;
mod roster;

use std::time::Duration;

use neap_messages::{
    NodeName, PeerName, Refusal, Revision,
    command::Receipt,
    inbox::{ReplyTo, ToMaster, ToNode, ToPlanner},
    node::AssignmentsWithOptions,
    upgrade::Roster,
};

pub use crate::{
    actor::{Resign, SchedulerActor},
    election::Scheduler,
};

/// How often a core wants [`Scheduler::tick`].
pub const TICK: Duration = Duration::from_millis(250);

#[derive(Clone, Debug)]
pub struct Settings {
    /// The silence after which a node is lost. It is stretched to three of the node's heartbeats.
    pub node_timeout: Duration,
    /// How many finished jobs the history holds.
    pub history_jobs: usize,
    /// How many unfinished jobs there may be.
    pub max_jobs: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self { node_timeout: Duration::from_secs(10), history_jobs: 10_000, max_jobs: 100_000 }
    }
}

#[derive(Clone, Debug, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "an effect is moved once, into its actor")]
pub enum Effect {
    /// Store this batch, then call [`Scheduler::stored`] or [`Scheduler::fenced`].
    Append(Revision, Vec<u8>),
    /// Stop following the journal.
    Lead,
    /// Follow the journal again, from a reset.
    Follow,
    /// The resignation is stored.
    Retire,
    /// Something that an operator must know.
    Alarm(String),
    ToNode(NodeName, ToNode),
    AssignWithOptions(NodeName, AssignmentsWithOptions),
    ToPlanner(PeerName, ToPlanner),
    ToMaster(PeerName, ToMaster),
    Reply(ReplyTo, Result<Receipt, Refusal>),
    /// The answer to `roster`. It is no decision, so it does not wait for the journal.
    Roster(ReplyTo, Roster),
}
