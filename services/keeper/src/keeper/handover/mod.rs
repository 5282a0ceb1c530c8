//! Replacing the keeper's program while its tasks run.
//!
//! The keeper execs the file at the path from which it was started. Its pid stays, so it remains the parent and the
//! subreaper of its tasks. Their pipes, its lock and its listening sockets stay open, and its state goes along in a memfd.
//!
//! It first has that file try a copy of the state, so that a handover which cannot work leaves it running. To a neap
//! that cannot take the state, such as 0.1.0, it gives way once it has no container.

mod invocation;
mod state;
mod successor;

use std::time::Duration;

use neap_messages::Moment;
use tracing::{info, warn};

use self::successor::Ability;
pub use self::successor::check_handover;
pub(super) use self::{invocation::Invocation, state::restore, successor::Successor};
use super::{Ending, Outcome, Shell, disk::Suspension};
use crate::clock::now;

/// A handover needs a moment in which nothing is starting or ending. For a busy node to have one, the keeper leaves its
/// agent's messages unread for up to this long.
const HOLD_AGENT_FOR: Duration = Duration::from_secs(2);
/// If the handover was not possible then, as behind a start that hangs, the keeper tries again after this long.
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Trigger {
    /// An agent has connected. The keeper hands over if its file has been replaced.
    NewAgent,
    /// SIGHUP. The keeper hands over in any case.
    Reload,
}

#[derive(Default)]
pub(super) struct Handover {
    is_examining: bool,
    /// A trigger that came while the file was being examined.
    next_trigger: Option<Trigger>,
    successor: Option<Successor>,
    /// When the keeper last began to leave its agent's messages unread.
    held_since: Option<Moment>,
    postponed_until: Option<Moment>,
    is_suspending_disk: bool,
}

impl Handover {
    pub fn holds_agent_back(&self, time: Moment) -> bool {
        self.successor.is_some() && self.held_since.is_some_and(|since| time.since(since) < HOLD_AGENT_FOR)
    }
}

impl Shell {
    pub(super) fn look_for_successor(&mut self, trigger: Trigger) {
        if self.handover.is_examining {
            if self.handover.next_trigger != Some(Trigger::Reload) {
                self.handover.next_trigger = Some(trigger);
            }
            return;
        }
        // A reload that is still waiting for its moment must not be lost because an agent connects meanwhile.
        let trigger = if self.handover.successor.is_some() { Trigger::Reload } else { trigger };
        self.handover.is_examining = true;
        let invocation = self.invocation.clone();
        let state = self.save(None).encode();
        self.on_worker(move || Outcome::Examined(successor::examine(&invocation, &state, trigger)));
    }

    pub(super) fn examined(&mut self, successor: Option<Successor>) {
        self.handover.is_examining = false;
        self.handover.successor = successor;
        self.handover.held_since = None;
        self.handover.postponed_until = None;
        if let Some(trigger) = self.handover.next_trigger.take() {
            self.look_for_successor(trigger);
        }
    }

    /// Runs after every event. When the moment is right, it asks the disk thread to stand still.
    pub(super) fn prepare_handover(&mut self, time: Moment) {
        let Some(successor) = self.handover.successor else { return };
        let has_its_turn = successor.ability == Ability::TakesOver || self.core.is_empty();
        let is_postponed = self.handover.postponed_until.is_some_and(|until| time < until);
        // A lease that is about to end needs the agent's renewal, so the agent must not be held back then.
        if !has_its_turn || is_postponed || self.handover.is_suspending_disk || !self.core.leases_are_safe(time) {
            return;
        }
        if self.handover.held_since.is_none_or(|since| time.since(since) >= TRY_AGAIN_AFTER) {
            self.handover.held_since = Some(time);
        }
        if self.is_ready_for(successor) {
            self.disk.remove_groups(self.spares.take_all());
            self.disk.suspend(self.invocation.program());
            self.handover.is_suspending_disk = true;
        }
    }

    fn is_ready_for(&self, successor: Successor) -> bool {
        let has_its_turn = successor.ability == Ability::TakesOver || self.core.is_empty();
        has_its_turn && self.busy_workers == 0 && self.core.can_hand_over(now().mono)
    }

    /// Does not return if the handover succeeds. `None` means that this keeper carries on.
    pub(super) fn complete_handover(&mut self, suspension: Suspension) -> Option<Ending> {
        self.handover.is_suspending_disk = false;
        let successor = self.handover.successor?;
        // The main thread has gone on with its work while it waited for the disk thread.
        if !self.is_ready_for(successor) || self.disk.has_jobs_behind_suspend() {
            return None;
        }
        // An exec waits for every thread, and nothing would enforce a lease while it waited for one that is stuck in a write.
        if !suspension.is_log_written {
            self.handover.postponed_until = Some(now().mono + TRY_AGAIN_AFTER);
            return None;
        }
        self.handover.successor = None;
        if suspension.program != Some(successor.file) {
            self.look_for_successor(Trigger::NewAgent);
            return None;
        }
        match successor.ability {
            Ability::StartsAfresh => {
                info!("giving way to {}", self.invocation.program().display());
                Some(Ending::GiveWay(self.invocation.clone()))
            }
            Ability::TakesOver => {
                let fault = self.invocation.exec_with(&self.save(Some(&suspension)));
                warn!("{fault}; this keeper carries on");
                None
            }
        }
    }
}
