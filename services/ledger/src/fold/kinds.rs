//! What the records about kinds do to the ledger.

use neap_messages::{Attempt, ContainerId, KindName, Memory, UserName};

use super::Fold;

impl Fold<'_> {
    pub(super) fn reach(&mut self, container: ContainerId, peak: Memory) {
        let Attempt { job, index, .. } = self.ledger.containers[&container].attempt;
        self.ledger.kinds.note(&self.ledger.jobs[&job], index, peak, false, self.changes.time);
        self.kind_changed();
    }

    pub(super) fn forget_kind(&mut self, owner: &UserName, kind: &KindName) {
        self.ledger.kinds.forget(owner, kind);
        self.kind_changed();
    }

    /// Waiting tasks of that kind now need another size, and so do their reservations.
    fn kind_changed(&mut self) {
        self.changes.kinds = true;
        self.changes.reservations_to_review.extend(self.ledger.reserved_nodes(None).map(|node| node.name.clone()));
    }
}
