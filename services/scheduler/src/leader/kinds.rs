//! Learning from tasks that have not succeeded yet, and forgetting what has been learnt.

use neap_ledger::Record;
use neap_messages::{
    Code, ContainerId, KindName, Memory, NodeName, Refusal, UserName, Version, command::Caller, node::Usage,
};
use neap_policy::sizes::learnt;

use super::Leader;

impl Leader {
    /// Takes the peaks from a heartbeat. Only a task that has outgrown its first size can tell its siblings anything.
    pub(super) fn note_peaks(&mut self, node: &NodeName, usages: &[Usage]) {
        for usage in usages {
            let Some(container) = self.ledger().containers().get(&usage.id) else { continue };
            let has_grown = container.sizes.version() > Version(0) || container.sizes.applied().pause.is_some();
            if has_grown && container.node == *node {
                self.note_peak(usage.id, usage.peak.mem);
            }
        }
    }

    /// Journals that an unfinished task has used `peak`, if that is clearly more than its kind has been known to.
    pub(super) fn note_peak(&mut self, id: ContainerId, peak: Memory) {
        let ledger = self.ledger();
        let container = &ledger.containers()[&id];
        let job = &ledger.jobs()[&container.attempt.job];
        let index = container.attempt.index;
        if job.kind_of(index).is_none() || peak > Memory::MAX {
            return;
        }
        let known = ledger.kinds().of(job, index).map(|kind| kind.estimate().largest);
        if learnt::is_news(peak, known.unwrap_or_default()) {
            self.write(Record::Reached { container: id, peak });
        }
    }

    pub(super) fn forget_kind(&mut self, caller: &Caller, owner: UserName, kind: KindName) -> Result<(), Refusal> {
        if !caller.owns(&owner) {
            return Err(Code::Denied.because(format!("only an operator may clear the sizes of {owner}")));
        }
        if self.ledger().kinds().get(&owner, &kind).is_none() {
            return Err(Code::NotFound.because(format!("{owner} has no kind {kind:?}: `neap sizes` lists them")));
        }
        self.write(Record::KindForgotten { owner, kind });
        Ok(())
    }
}
