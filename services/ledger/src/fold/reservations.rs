//! Reservations. A planner makes them, and the ledger ends each as soon as it has no more point.

use std::mem;

use neap_messages::{
    NodeName,
    event::What,
    planner::{Reservation, Waiter},
};

use super::Fold;
use crate::Reserved;

impl Fold<'_> {
    pub(super) fn reserve(&mut self, Reservation { node, waiter }: Reservation) {
        self.unreserve(&node);
        let reserved = self.reservation(&node, waiter).expect("a reservation is checked before it is recorded");
        let (job, index, wants) = (reserved.job, reserved.index, reserved.wants.clone());
        self.node(&node).reserved = Some(reserved);
        self.ledger.index.reservations.insert((job, Some(node.clone())));
        self.emit(What::ReservationMade { job, index, node, wants });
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
            match self.reservation(&node, before.waiter) {
                Some(now) if now == *before => {}
                Some(now) => self.node(&node).reserved = Some(now),
                None => self.unreserve(&node),
            }
        }
    }

    /// As it would be at this moment.
    fn reservation(&self, node: &NodeName, waiter: Waiter) -> Option<Reserved> {
        let need = self.ledger.need(waiter).filter(|need| need.may_reserve(&self.ledger.nodes[node]).is_ok())?;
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
