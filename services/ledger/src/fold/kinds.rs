//! What the records about kinds do to the ledger.

use neap_messages::{Attempt, ContainerId, JobId, KindName, Memory, Millis, TaskIndex, UserName};

use super::Fold;
use crate::Outcome;

impl Fold<'_> {
    pub(super) fn reach(&mut self, container: ContainerId, peak: Memory) {
        let Attempt { job, index, .. } = self.ledger.containers[&container].attempt;
        self.note_peak(job, index, peak, None);
        self.kind_changed();
    }

    /// Notes the peak of an attempt that has succeeded, if its node has measured a plausible one.
    pub(super) fn learn(&mut self, job: JobId, index: TaskIndex, outcome: &Outcome) {
        let peak = outcome.exit.peak.as_ref().map(|peak| peak.mem).unwrap_or_default();
        if peak > Memory(0) && peak <= Memory::MAX {
            let run_time = outcome.start.map(|start| outcome.exit.time.since(start.time)).unwrap_or_default();
            self.note_peak(job, index, peak, Some(run_time.into()));
        }
    }

    fn note_peak(&mut self, job: JobId, index: TaskIndex, peak: Memory, run_time: Option<Millis>) {
        let job = &self.ledger.jobs[&job];
        if self.ledger.kinds.of(job, index).is_none() {
            self.changes.new_kinds.extend(job.kind_of(index).cloned());
        }
        self.ledger.kinds.note(job, index, peak, run_time, self.changes.time);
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
