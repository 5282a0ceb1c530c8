//! What the records about reservations do to the ledger.

use neap_messages::{ContainerId, NodeName, QueueName, Reason, event::What, planner::Waiter};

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
        self.unreserve_for(reserved.waiter);
        self.preempt(victims, queue);
        self.reserve(node, reserved);
    }

    pub(super) fn reserve_for_gang(
        &mut self,
        reservations: Vec<(NodeName, neap_journal::Reserved)>,
        victims: Vec<ContainerId>,
        queue: Option<QueueName>,
    ) {
        self.unreserve_for(reservations[0].1.waiter);
        if let Some(queue) = queue {
            self.preempt(victims, &queue);
        }
        for (node, reserved) in reservations {
            self.reserve(node, reserved.into());
        }
    }

    fn preempt(&mut self, victims: Vec<ContainerId>, queue: &QueueName) {
        for victim in victims {
            self.warn(victim, Some(self.changes.time));
            self.order_stop(victim, Reason::Preempted, format!("the queue {queue} was below its minimum"));
        }
    }

    pub(super) fn unreserve_for(&mut self, waiter: Waiter) {
        if let Some(node) = self.ledger.reservation_of(waiter) {
            self.unreserve(&node.name.clone());
        }
    }

    /// A gang's reservations all end together.
    pub(super) fn unreserve(&mut self, node: &NodeName) {
        let nodes = match &self.ledger.nodes[node].reserved {
            Some(Reserved { job, gang: Some(_), .. }) => {
                self.ledger.reserved_nodes(Some(*job)).map(|node| node.name.clone()).collect()
            }
            Some(_) | None => vec![node.clone()],
        };
        for node in nodes {
            if let Some(Reserved { job, index, .. }) = self.node(&node).reserved.take() {
                self.ledger.index.reservations.remove(&(job, Some(node.clone())));
                self.emit(What::ReservationEnded { job, index, node });
            }
        }
    }
}
