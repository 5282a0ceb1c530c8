//! Jobs whose tasks run all together or not at all.
//!
//! A member that has ended stays undecided, even after a success, until no member has a container. The gang as a whole
//! then succeeds, fails or runs again.

mod explain;
mod limits;
mod needs;
mod progress;
pub(crate) mod reservations;

use std::sync::Arc;

use neap_messages::{AskId, Exit, TaskIndex, gang::Peers};

pub use self::needs::{GangNeed, Part};
use crate::Job;

/// A gang is all the tasks that were submitted.
pub const GANG_ASK: AskId = AskId(0);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct GangState {
    /// Set from when every node has accepted until the gang is placed again.
    pub peers: Option<Arc<Peers>>,
    /// How many of its runs have ended through its own fault.
    pub failures: u32,
    /// The member for whose end it has failed.
    pub cause: Option<TaskIndex>,
}

impl Job {
    pub fn is_gang(&self) -> bool {
        self.options.gang.is_some()
    }

    pub fn peers(&self) -> Option<&Arc<Peers>> {
        self.progress.gang.as_ref()?.peers.as_ref()
    }

    pub fn first_member(&self) -> Option<TaskIndex> {
        self.options.gang.and(self.indices.iter().next())
    }

    /// Whether it is a gang, and every member waits for room.
    pub fn is_waiting_gang(&self) -> bool {
        self.is_gang() && self.asks.get(&GANG_ASK).is_some_and(|open| open.waiting.len() == self.indices.len())
    }

    /// Whether it is a gang of which some member has a container.
    pub(crate) fn is_placed_gang(&self) -> bool {
        self.is_gang() && self.asks.values().any(|open| open.placed > 0)
    }

    /// How a member has ended in the gang's present run.
    pub(crate) fn end_of_member(&self, index: TaskIndex) -> Option<&Exit> {
        if !self.progress.undecided.contains(index) {
            return None;
        }
        Some(&self.progress.tasks[&index].history.last.as_ref()?.exit)
    }

    fn has_member_succeeded(&self, index: TaskIndex) -> bool {
        !self.spec.recovery.service && self.end_of_member(index).is_some_and(Exit::succeeded)
    }

    /// Whether the first member has run the job's command for the whole gang, and with success.
    pub fn has_launcher_succeeded(&self) -> bool {
        self.options.gang.is_some_and(|gang| gang.launcher)
            && self.first_member().is_some_and(|first| self.has_member_succeeded(first))
    }

    fn has_gang_succeeded(&self) -> bool {
        self.has_launcher_succeeded() || self.indices.iter().all(|index| self.has_member_succeeded(index))
    }

    /// The member whose end stands for that of the gang's present run, if that run is over and has not succeeded.
    pub fn cause_of_setback(&self) -> Option<(TaskIndex, &Exit)> {
        if self.is_placed_gang() || self.has_gang_succeeded() {
            return None;
        }
        let ends = self.progress.undecided.iter().filter_map(|index| Some((index, self.end_of_member(index)?)));
        let cause = neap_policy::gangs::cause(ends)?;
        Some((cause, self.end_of_member(cause)?))
    }
}
