//! A leader that starts from storage cannot know that it is the latest. So it asks the nodes before it places anything,
//! or gives out a job's id.

use std::{mem, time::Duration};

use neap_ledger::Record;
use neap_messages::{
    Moment, NodeName,
    command::Action,
    inbox::{Envelope, SchedulerInbox, ToScheduler},
    journal::Mark,
    upgrade::ExtendedAction,
};
use rustc_hash::FxHashSet;

use super::Leader;
use crate::Effect;

/// A node that is connected answers at once, and one that is not tries twice a second.
const ANSWER_WITHIN: Duration = Duration::from_secs(2);
/// Once a loss is known, nodes that the ledger has never heard of may yet come forward.
const COME_FORWARD_WITHIN: Duration = Duration::from_secs(5);
/// After this, a node's word is not enough to put anything on the books.
const OPEN_FOR: Duration = Duration::from_secs(600);
const MOST_DEFERRED: usize = 256;

pub(super) struct RollCall {
    began: Moment,
    unheard: FxHashSet<NodeName>,
    quiet_until: Moment,
    deferred: Vec<Envelope<SchedulerInbox>>,
}

impl RollCall {
    pub fn new(unheard: FxHashSet<NodeName>, now: Moment) -> Self {
        Self { began: now, unheard, quiet_until: now, deferred: Vec::new() }
    }

    pub fn is_waiting(&self, now: Moment) -> bool {
        now < self.quiet_until || (!self.unheard.is_empty() && now.since(self.began) < ANSWER_WITHIN)
    }
}

impl Leader {
    /// Gives the message back if it need not wait.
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
        call.deferred.extend((call.deferred.len() < MOST_DEFERRED).then_some(envelope));
        None
    }

    pub(super) fn take_up_deferred(&mut self) {
        let now = self.now.mono;
        if let Some(call) = self.roll_call.as_mut().filter(|call| !call.is_waiting(now) && !call.unheard.is_empty()) {
            call.unheard.clear();
            self.write(Record::Unanswered);
        }
        let deferred =
            self.roll_call.as_mut().filter(|call| !call.is_waiting(now)).map(|call| mem::take(&mut call.deferred));
        self.roll_call.take_if(|call| now.since(call.began) > OPEN_FOR && !call.is_waiting(now));
        for envelope in deferred.into_iter().flatten() {
            self.receive(envelope);
            self.seal_if_full();
        }
    }

    /// Says whether the batch that a node last acted on is part of this history.
    pub(super) fn vouch(&mut self, node: &NodeName, mark: Option<Mark>) -> bool {
        let lost = mark.filter(|mark| !self.ledger().has(*mark));
        let news = lost.filter(|mark| !self.ledger().knows_of_loss(mark.leader));
        if let Some(call) = &mut self.roll_call {
            call.unheard.remove(node);
            if news.is_some() {
                call.quiet_until = self.now.mono + COME_FORWARD_WITHIN;
            }
        }
        if let Some(Mark { revision, leader }) = news {
            let running = if self.roll_call.is_some() { "adopted" } else { "stopped, since it has come so late" };
            if self.roll_call.is_some() {
                self.write(Record::RolledBack { node: node.clone(), leader });
            }
            self.tell(Effect::Alarm(format!(
                "the store has been rolled back: {node} has acted on a batch {revision} that the journal lacks. Its running \
                 tasks are {running}, and other changes since the copy was made are lost"
            )));
        }
        lost.is_none()
    }
}
