//! Telling that the store is an older copy, and which of the containers that nodes still have can be taken back.

use neap_messages::{ContainerId, NodeName, Reason, Token, journal::Mark, node::Origin};

use crate::{Container, Ledger};

pub(crate) const REIGNS_KEPT: usize = 1_000;

impl Ledger {
    /// Whether that batch is part of this history.
    pub fn has(&self, mark: Mark) -> bool {
        match self.reigns.iter().rposition(|first| first.leader == mark.leader) {
            Some(position) => self.reigns.get(position + 1).is_none_or(|next| mark.revision < next.revision),
            None => self.reigns.len() == REIGNS_KEPT && mark.revision < self.reigns[0].revision,
        }
    }

    pub fn knows_of_loss(&self, leader: Token) -> bool {
        self.cut_short.contains(&leader)
    }

    /// One that was placed in this history and is not on the books has been given up, and stays so.
    pub fn may_adopt(
        &self,
        id: ContainerId,
        node: &NodeName,
        Origin { mark, owner, submitted, attempt, grant, .. }: &Origin,
    ) -> bool {
        if self.cut_short.is_empty() || grant.size.validate().and(grant.range.validate()).is_err() {
            return false;
        }
        if let Some(known) = self.containers.get(&id) {
            return (&known.node, known.attempt) == (node, *attempt) && grant.version > known.sizes.version();
        }
        let is_older =
            |other: &Container| other.attempt.number < attempt.number && other.stop != Some(Reason::Cancelled);
        let is_sound = attempt.number > 0 && attempt.job.0.max(id.0) < 1 << 60;
        is_sound
            && !self.has(*mark)
            && self.jobs.get(&attempt.job).is_none_or(|job| {
                (&job.owner, job.submitted) == (owner, *submitted)
                    && job.verdict.is_none()
                    && !job.state_of(attempt.index).is_final()
                    && job.history(attempt.index).attempts < attempt.number
                    && job.container_of(attempt.index).is_none_or(|other| is_older(&self.containers[&other]))
            })
    }
}
