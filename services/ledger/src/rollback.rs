//! Noticing that the store has been restored from a backup, and which of the containers that nodes still run can be
//! taken back into the ledger.

use neap_messages::{ContainerId, NodeName, Reason, Token, journal::Mark, node::Origin};

use crate::{Job, Ledger};

pub(crate) const LEADER_TERMS_KEPT: usize = 1_000;
/// No id gets this far by counting, so a node that reports a larger one is faulty. Adopting it could exhaust the ids.
const MAX_ADOPTED_ID: u64 = 1 << 60;

impl Ledger {
    /// Whether the batch that `mark` names is part of this history.
    pub fn includes(&self, mark: Mark) -> bool {
        let terms = &self.leader_terms;
        match terms.iter().rposition(|first| first.leader == mark.leader) {
            Some(position) => terms.get(position + 1).is_none_or(|next| mark.revision < next.revision),
            // A leader from before the oldest term that is kept gets the benefit of the doubt.
            None => terms.len() == LEADER_TERMS_KEPT && mark.revision < terms[0].revision,
        }
    }

    /// Whether the journal is known to have lost batches of this leader's.
    pub fn knows_of_loss(&self, leader: Token) -> bool {
        self.rolled_back_leaders.contains(&leader)
    }

    /// Whether a container that a node reports is one that the journal has lost, or has lost the latest size of.
    pub fn may_adopt(&self, id: ContainerId, node: &NodeName, origin: &Origin) -> bool {
        let Origin { mark, attempt, grant, .. } = origin;
        if self.rolled_back_leaders.is_empty() || grant.size.validate().is_err() || grant.range.validate().is_err() {
            return false;
        }
        if let Some(known) = self.containers.get(&id) {
            return known.node == *node && known.attempt == *attempt && grant.version > known.sizes.version();
        }
        if attempt.number == 0 || attempt.job.0 >= MAX_ADOPTED_ID || id.0 >= MAX_ADOPTED_ID {
            return false;
        }
        // A container that was placed in this history, and is not in the ledger, has been given up. It stays so.
        if self.includes(*mark) {
            return false;
        }
        self.jobs.get(&attempt.job).is_none_or(|job| self.has_place_for(job, origin))
    }

    /// Whether the attempt belongs to this job, and is newer than anything that the job knows of its task.
    fn has_place_for(&self, job: &Job, origin: &Origin) -> bool {
        let attempt = origin.attempt;
        // A restored backup can give a job id out twice. The owner and the time of submission tell the two jobs apart.
        if job.owner != origin.owner || job.submitted != origin.submitted {
            return false;
        }
        if job.progress.forced_end.is_some() || job.state_of(attempt.index).is_final() {
            return false;
        }
        if job.history(attempt.index).attempts >= attempt.number {
            return false;
        }
        let Some(other) = job.container_of(attempt.index) else { return true };
        let other = &self.containers[&other];
        other.attempt.number < attempt.number && other.stop != Some(Reason::Cancelled)
    }
}
