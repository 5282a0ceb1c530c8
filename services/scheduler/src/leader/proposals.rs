//! Planners' proposals. Each is checked against the ledger of this moment, whatever the planner saw.

use neap_ledger::Record;
use neap_messages::{
    PeerName, limits,
    planner::{Answer, Place, Proposal, Proposals, Rejected, Rejection},
};

use super::Leader;
use crate::Effect;

impl Leader {
    pub(super) fn consider(&mut self, planner: PeerName, Proposals { batch, proposals }: Proposals) {
        let oversized = proposals.len() > limits::PAGE_ITEMS;
        let mut rejected = Vec::new();
        for (position, proposal) in proposals.into_iter().enumerate() {
            let verdict = match proposal {
                Proposal::Place(place) if !oversized => self.place(place),
                Proposal::Place(_) | Proposal::Unknown => Err(Rejection::Unsupported),
            };
            rejected.extend(verdict.err().map(|reason| Rejected { proposal: position, reason }));
        }
        let answer = Answer { batch, revision: self.replica.revision().next(), rejected };
        self.tell(Effect::ToPlanner(planner, answer.into()));
    }

    fn place(&mut self, place: Place) -> Result<(), Rejection> {
        self.ledger().check(&place)?;
        let Place { job, ask, index, node, .. } = place;
        self.write(Record::Placed { job, ask, index, node });
        Ok(())
    }
}
