//! A leader that starts from storage cannot know whether the store is an old backup. So it asks the nodes which batch
//! they last acted on, before it places anything or gives out a job id.

use std::{mem, time::Duration};

use neap_ledger::Record;
use neap_messages::{
    Attempt, ContainerId, Moment, NodeName,
    command::Action,
    inbox::{Envelope, SchedulerInbox, ToScheduler},
    journal::Mark,
    node::Origin,
    upgrade::ExtendedAction,
};
use rustc_hash::FxHashSet;

use super::Leader;
use crate::Effect;

/// A node that is connected answers at once, and one that is not tries twice a second.
const ANSWER_WITHIN: Duration = Duration::from_secs(2);
/// Once a loss is known, nodes that the ledger has never heard of may yet come forward.
const COME_FORWARD_WITHIN: Duration = Duration::from_secs(5);
/// After this, a node's word is not enough to put anything in the ledger.
const OPEN_FOR: Duration = Duration::from_secs(600);
const MAX_DEFERRED: usize = 256;

pub(super) struct RollCall {
    began: Moment,
    /// The nodes that have yet to answer.
    unheard: FxHashSet<NodeName>,
    /// Nothing is placed before this, even if all have answered.
    quiet_until: Moment,
    deferred: Vec<Envelope<SchedulerInbox>>,
}

impl RollCall {
    pub fn new(unheard: FxHashSet<NodeName>, now: Moment) -> Self {
        Self { began: now, unheard, quiet_until: now, deferred: Vec::new() }
    }

    fn is_waiting(&self, now: Moment) -> bool {
        self.is_adopting(now) || (!self.unheard.is_empty() && now.since(self.began) < ANSWER_WITHIN)
    }

    /// Whether the store is known to be an old backup, and nodes may yet report the tasks that it lacks.
    pub fn is_adopting(&self, now: Moment) -> bool {
        now < self.quiet_until
    }
}

impl Leader {
    pub(super) fn awaits_roll_call(&self) -> bool {
        self.roll_call.as_ref().is_some_and(|call| call.is_waiting(self.now.mono))
    }

    /// Keeps a proposal or a submit until the roll call is over. Any other message is given back.
    pub(super) fn defer(&mut self, envelope: Envelope<SchedulerInbox>) -> Option<Envelope<SchedulerInbox>> {
        let must_wait = match &envelope.message {
            SchedulerInbox::Base(ToScheduler::Propose(_)) => true,
            SchedulerInbox::Base(ToScheduler::Command(command)) => matches!(command.action, Action::Submit { .. }),
            SchedulerInbox::Command(command) => matches!(command.action, ExtendedAction::Submit { .. }),
            _ => false,
        };
        let Some(call) = self.roll_call.as_mut().filter(|call| must_wait && call.is_waiting(self.now.mono)) else {
            return Some(envelope);
        };
        // Past the limit the message is dropped, and its sender repeats it.
        if call.deferred.len() < MAX_DEFERRED {
            call.deferred.push(envelope);
        }
        None
    }

    pub(super) fn resume_deferred(&mut self) {
        let now = self.now.mono;
        let Some(call) = &mut self.roll_call else { return };
        if call.is_waiting(now) {
            return;
        }
        let unheard = mem::take(&mut call.unheard);
        let deferred = mem::take(&mut call.deferred);
        if now.since(call.began) > OPEN_FOR {
            self.roll_call = None;
        }
        if !unheard.is_empty() {
            self.write(Record::Unanswered);
        }
        for envelope in deferred {
            self.receive(envelope);
            self.seal_if_full();
        }
    }

    /// Returns whether the batch that a node last acted on is part of this history. If not, the store is an old backup.
    pub(super) fn check_mark(&mut self, node: &NodeName, mark: Option<Mark>) -> bool {
        if let Some(call) = &mut self.roll_call {
            call.unheard.remove(node);
        }
        let Some(mark) = mark else { return true };
        if self.ledger().includes(mark) {
            return true;
        }
        if !self.ledger().knows_of_loss(mark.leader) {
            self.note_rollback(node, mark);
        }
        false
    }

    /// Takes a container that the journal has lost into the ledger. That ends any earlier attempt of its task.
    pub(super) fn adopt(&mut self, id: ContainerId, node: &NodeName, origin: Box<Origin>) {
        let Attempt { job, index, .. } = origin.attempt;
        if let Some(earlier) = self.ledger().jobs().get(&job).and_then(|job| job.container_of(index))
            && earlier != id
        {
            // Its node may have been told to run it, and no assignment can stop a container that the ledger has ended.
            let its_node = self.ledger().containers()[&earlier].node.clone();
            self.end_session(&its_node);
        }
        self.write(Record::Adopted { container: id, node: node.clone(), origin });
    }

    fn note_rollback(&mut self, node: &NodeName, Mark { revision, leader }: Mark) {
        let fate = if let Some(call) = &mut self.roll_call {
            call.quiet_until = self.now.mono + COME_FORWARD_WITHIN;
            self.write(Record::RolledBack { node: node.clone(), leader });
            "adopted"
        } else {
            "stopped, since it has come so late"
        };
        self.tell(Effect::Alarm(format!(
            "the store has been rolled back: {node} has acted on a batch {revision} that the journal lacks. Its running \
             tasks are {fate}, and other changes since the copy was made are lost"
        )));
    }
}
