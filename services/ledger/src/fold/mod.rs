//! What each record does to the ledger.
//!
//! Nothing here consults a policy or the fit rule. Whatever those decide, the record states.

mod containers;
mod controls;
mod dependencies;
mod gangs;
mod images;
mod jobs;
mod kinds;
mod nodes;
mod protection;
mod queues;
mod reservations;
mod rollback;
mod sizes;
mod usage;

use std::collections::BTreeSet;

use neap_journal::history::Archive;
use neap_messages::{
    JobId, Millis, NodeName, State, Token,
    command::Receipt,
    event::{Event, What},
    node::NodeState,
};

use crate::{Changes, ForcedEnd, Ledger, Node, PackedAsk, Record};

/// A command is recognised as a repeat until this many others have taken effect.
const RECEIPTS_KEPT: usize = 20_000;

impl Ledger {
    /// # Panics
    /// If the record was not checked against this very state.
    pub(crate) fn apply(&mut self, record: Record, changes: &mut Changes, archive: Option<&mut Archive>) {
        self.index.largest = Default::default();
        if let Some(recent) = &mut self.recent {
            recent.time = changes.time;
        }
        let mut fold = Fold { ledger: self, changes, archive, ends_to_force: Vec::new(), followed: BTreeSet::new() };
        fold.apply(record);
        fold.settle();
    }
}

struct Fold<'a> {
    ledger: &'a mut Ledger,
    changes: &'a mut Changes,
    archive: Option<&'a mut Archive>,
    /// Jobs that are to be ended as a consequence of the record.
    ends_to_force: Vec<(JobId, ForcedEnd)>,
    /// Jobs that the record has changed, and that others follow task by task.
    followed: BTreeSet<JobId>,
}

impl Fold<'_> {
    fn apply(&mut self, record: Record) {
        match record {
            Record::LevelRaised { level, by } => self.raise_level(level, by),
            Record::TookOver { leader, first } => self.take_over(leader, first),
            Record::RolledBack { node, leader } => self.roll_back(node, leader),
            Record::Unanswered => self.skip_containers(),
            Record::Adopted { container, node, origin } => self.adopt_container(container, node, *origin),
            Record::Resigned => self.ledger.leader = None,
            Record::Answered { request, receipt } => self.answer(request, receipt),
            Record::NodeJoined { node, request, profile, capabilities, supply, outcome } => {
                self.join(node, request, profile, capabilities, *supply, *outcome);
            }
            Record::CapabilitiesSet { node, capabilities } => self.node(&node).capabilities = capabilities,
            Record::AddressSet { node, address } => self.node(&node).address = Some(address),
            Record::ImagesReported { node, images } => self.set_images(&node, images),
            Record::ProtectionReported { node, state } => self.report_protection(&node, state),
            Record::Supplied { node, supply, outcome } => self.supply(&node, *supply, *outcome),
            Record::TermsSet { node, terms, capacity } => self.set_terms(&node, *terms, capacity),
            Record::Drained { node, grace, by, why } => self.drain(node, grace, by, why),
            Record::Resumed { node, by, why } => self.resume(node, by, why),
            Record::SetAside { node, why } => self.set_aside(node, why),
            Record::NodeStopped { node } => {
                self.node(&node).state = NodeState::Stopped;
                self.emit(What::NodeStopped { node });
            }
            Record::NodeLost { node } => self.lose(&node),
            Record::NodeForgotten { node, by } => self.forget_node(node, by),
            Record::Submitted { owner, spec, options } => self.submit(owner, *spec, options),
            Record::Opened { job, tenure } => self.update(job, |job| {
                job.tenure = Some(tenure);
                job.open();
            }),
            Record::Cancelled { job, tasks, by } => self.cancel(job, tasks, by),
            Record::Reopened { job, by, size } => self.reopen(job, by, size),
            Record::Controlled { job, control, by } => self.control(job, control, by),
            Record::TimeCame { job } => self.end_postponement(job),
            Record::Attached { job, tenure } => self.attach(job, tenure),
            Record::Finished { job, succeeded } => self.finish(job, succeeded),
            Record::Abandoned { job } => self.abandon(job),
            Record::QueueSet { queue, settings, by } => self.set_queue(queue, settings.map(|boxed| *boxed), by),
            Record::QueueRulesSet { queue, rules, by } => self.set_rules(queue, rules, by),
            Record::ProfileSet { profile, size } => self.set_profile(profile, size),
            Record::ForgotOldest => self.forget_oldest(),
            Record::MasterChanged { job, tenure } => self.update(job, |job| job.tenure = Some(tenure)),
            Record::Asked { job, id, ask } => self.update(job, |job| job.ask(id, PackedAsk::new(*ask))),
            Record::Sealed { job } => self.update(job, |job| job.sealed = true),
            Record::Retried { job, index, after } => self.retry(job, index, after),
            Record::LaunchFailed { job, ask, node, failure } => self.fail_launch(job, ask, node, failure),
            Record::LaunchTriedAgain { job, ask, node } => self.update(job, |job| job.try_launch_again(ask, &node)),
            Record::Rested { job, index } => self.update(job, |job| job.requeue(index, Millis(0))),
            Record::GaveUp { job, index } => self.finish_task(job, index, State::Failed),
            Record::Placed { job, ask, index, node, class, size, least, outlook } => {
                let sizes = self.first_sizes(job, ask, index, size, class, least);
                self.place(job, ask, index, &node, sizes, outlook);
            }
            Record::GangPlaced { job, class, members } => self.place_gang(job, class, members),
            Record::GangReserved { reservations, victims, queue } => {
                self.reserve_for_gang(reservations, victims, queue)
            }
            Record::Accepted { container, endpoint } => self.accept(container, endpoint),
            Record::GangReleased { job, peers } => self.release_gang(job, peers),
            Record::GangStopped { job, reason, note } => self.stop_gang(job, reason, &note),
            Record::GangRetried { job, cause, after, has_failed } => self.retry_gang(job, cause, after, has_failed),
            Record::GangEnded { job, cause } => self.end_gang(job, cause),
            Record::Reached { container, peak } => self.reach(container, peak),
            Record::KindForgotten { owner, kind } => self.forget_kind(&owner, &kind),
            Record::Resized { job, index, size, by } => self.resize(job, index, size, by),
            Record::ResizeWithdrawn { job, index, size, by } => self.withdraw(job, index, size, by),
            Record::Grown { container, size, class } => {
                self.amend(container, |grown| grown.sizes_mut().grow(size, class))
            }
            Record::Applied { container, applied, report } => self.confirm(container, applied, report),
            Record::Reserved { node, reserved } => self.reserve(node, reserved.into()),
            Record::ReservationChanged { node, reserved } => self.node(&node).reserved = Some(reserved.into()),
            Record::Reclaimed { node, reserved, victims, queue } => {
                self.reclaim(node, reserved.into(), victims, &queue)
            }
            Record::Unreserved { node } => self.unreserve(&node),
            Record::Started { container, start } => self.start(container, start),
            Record::Metered { container, consumed, is_final } => self.meter(container, consumed, is_final),
            Record::Warned { container, deadline } => self.warn(container, deadline),
            Record::StopOrdered { container, reason, note } => self.order_stop(container, reason, note),
            Record::Ended { container, exit, interrupted } => self.end(container, exit, interrupted),
            Record::Declined { container } => self.decline(container),
        }
    }

    /// Carries out what follows from the record for other jobs. Each consequence may have further ones, down a chain of
    /// dependents that is too long for recursion.
    fn settle(&mut self) {
        loop {
            if let Some((job, end)) = self.ends_to_force.pop() {
                self.force_end(job, end);
            } else if let Some(job) = self.followed.pop_first() {
                self.release_followers(job);
            } else {
                return;
            }
        }
    }

    /// Every replica counts the event, but only one with an archive keeps it.
    fn emit(&mut self, what: What) {
        self.ledger.last_event = self.ledger.last_event.next();
        if self.archive.is_some() {
            self.changes.events.push(Event { seq: self.ledger.last_event, time: self.changes.time, what });
        }
    }

    /// Every change to a node goes through here, so that readers hear of it and its reservation is reviewed.
    fn node(&mut self, name: &NodeName) -> &mut Node {
        self.changes.nodes.insert(name.clone());
        let node = self.ledger.nodes.get_mut(name);
        if node.reserved.is_some() {
            self.changes.reservations_to_review.push(name.clone());
        }
        node
    }

    fn answer(&mut self, request: Token, receipt: Receipt) {
        let Ledger { receipts, index, .. } = self.ledger;
        receipts.push_back((request, receipt));
        index.receipts.insert(request, receipt);
        for (oldest, _) in receipts.drain(..receipts.len().saturating_sub(RECEIPTS_KEPT)) {
            index.receipts.remove(&oldest);
        }
    }
}
