//! What the records about reservations do to the ledger.

use neap_messages::{ContainerId, NodeName, QueueName, Reason, event::What};

use super::Fold;
use crate::Reserved;

impl Fold<'_> {
    pub(super) fn reserve(&mut self, node: NodeName, reserved: Reserved) {
        self.unreserve(&node);
        let Reserved { job, index, .. } = reserved;
        let wants = reserved.wants.clone();
        self.node(&node).reserved = Some(reserved);
        self.ledger.index.reservations.insert((job, Some(node.clone())));
        self.emit(What::ReservationMade { job, index, node, wants });
    }

    pub(super) fn reclaim(&mut self, node: NodeName, reserved: Reserved, victims: Vec<ContainerId>, queue: &QueueName) {
        if let Some(earlier) = self.ledger.reservation_of(reserved.waiter) {
            self.unreserve(&earlier.name.clone());
        }
        for victim in victims {
            self.warn(victim, Some(self.changes.time));
            self.order_stop(victim, Reason::Preempted, format!("the queue {queue} was below its minimum"));
        }
        self.reserve(node, reserved);
    }

    pub(super) fn unreserve(&mut self, node: &NodeName) {
        if let Some(Reserved { job, index, .. }) = self.node(node).reserved.take() {
            self.ledger.index.reservations.remove(&(job, Some(node.clone())));
            self.emit(What::ReservationEnded { job, index, node: node.clone() });
        }
    }
}
