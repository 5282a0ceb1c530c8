//! Reservations. A planner makes them, and the ledger ends each as soon as it has no more point.

use std::mem;

use neap_messages::{
    NodeName, QueueName, Reason,
    event::What,
    planner::{Reclaim, Reservation, Waiter},
};

use super::Fold;
use crate::Reserved;

impl Fold<'_> {
    pub(super) fn reserve(&mut self, Reservation { node, waiter }: Reservation, entitled: bool) {
        self.unreserve(&node);
        let reserved =
            self.reservation(&node, waiter, entitled).expect("a reservation is checked before it is recorded");
        let (job, index, wants) = (reserved.job, reserved.index, reserved.wants.clone());
        self.node(&node).reserved = Some(reserved);
        self.ledger.index.reservations.insert((job, Some(node.clone())));
        self.emit(What::ReservationMade { job, index, node, wants });
    }

    pub(super) fn reclaim(&mut self, Reclaim { reservation, victims }: Reclaim, queue: &QueueName) {
        if let Some(earlier) = self.ledger.reservation_of(reservation.waiter) {
            self.unreserve(&earlier.name.clone());
        }
        for victim in victims {
            self.warn(victim, Some(self.changes.time));
            let note = format!("the queue {queue} was below its minimum");
            self.amend(victim, |victim| (victim.stop, victim.stop_note) = (Some(Reason::Preempted), Some(note)));
        }
        self.reserve(reservation, true);
    }

    pub(super) fn unreserve(&mut self, node: &NodeName) {
        if let Some(Reserved { job, index, .. }) = self.node(node).reserved.take() {
            self.ledger.index.reservations.remove(&(job, Some(node.clone())));
            self.emit(What::ReservationEnded { job, index, node: node.clone() });
        }
    }

    pub(super) fn review_reservations(&mut self) {
        for node in mem::take(&mut self.doubted) {
            let Some(before) = &self.ledger.nodes[&node].reserved else { continue };
            match self.reservation(&node, before.waiter, before.rank.entitled) {
                Some(now) if now == *before => {}
                Some(now) => self.node(&node).reserved = Some(now),
                None => self.unreserve(&node),
            }
        }
    }

    /// As it would be at this moment.
    fn reservation(&self, node: &NodeName, waiter: Waiter, entitled: bool) -> Option<Reserved> {
        let mut need = self.ledger.need(waiter)?;
        need.rank.entitled = entitled;
        let is_over = if entitled {
            self.ledger.limiting_after(&need, &[]).is_some()
        } else {
            self.ledger.check_limit(&need).is_err()
        };
        need.may_reserve(&self.ledger.nodes[node]).ok().filter(|()| !is_over)?;
        let (job, index) = match waiter {
            Waiter::Task { job, index, .. } => (job, index),
            Waiter::Increase { container } => {
                let attempt = self.ledger.containers[&container].attempt;
                (attempt.job, attempt.index)
            }
        };
        Some(Reserved { waiter, job, index, rank: need.rank, wants: need.size })
    }
}
