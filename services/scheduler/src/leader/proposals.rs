//! Planners' proposals. Each is checked against the ledger of this moment, whatever the planner saw.

use neap_ledger::Record;
use neap_messages::{
    PeerName, limits,
    planner::{Answer, Grow, Place, Proposal, Proposals, Rejected, Rejection, Reservation},
};

use super::Leader;
use crate::Effect;

impl Leader {
    pub(super) fn consider(&mut self, planner: PeerName, Proposals { batch, proposals }: Proposals) {
        let oversized = proposals.len() > limits::PAGE_ITEMS;
        let mut rejected = Vec::new();
        for (position, proposal) in proposals.into_iter().enumerate() {
            let verdict = if oversized { Err(Rejection::Unsupported) } else { self.check(&planner, proposal) };
            let verdict = verdict.map(|record| self.write(record));
            rejected.extend(verdict.err().map(|reason| Rejected { proposal: position, reason }));
        }
        let answer = Answer { batch, revision: self.replica.revision().next(), rejected };
        self.tell(Effect::ToPlanner(planner, answer.into()));
    }

    fn check(&self, planner: &PeerName, proposal: Proposal) -> Result<Record, Rejection> {
        let ledger = self.ledger();
        match proposal {
            Proposal::Place(place)
                if !ledger.jobs().get(&place.job).is_none_or(|job| ledger.is_planned_by(&job.spec.queue, planner)) =>
            {
                Err(Rejection::OtherPlanner)
            }
            Proposal::Reclaim(reclaim) if reclaim.victims.len() <= limits::PAGE_ITEMS => {
                ledger.check_reclaim(&reclaim).map(|queue| Record::Reclaimed { reclaim, queue })
            }
            Proposal::Place(place) => ledger.check_place(&place, &self.loads).map(|()| {
                let Place { job, ask, index, node, class, .. } = place;
                Record::Placed { job, ask, index, node, class }
            }),
            Proposal::Grow(grow) => ledger.check_grow(&grow, &self.loads).map(|()| {
                let Grow { container, size, class, .. } = grow;
                Record::Grown { container, size, class }
            }),
            Proposal::Reserve(reservation) => {
                ledger.check_reserve(&reservation).map(|()| Record::Reserved(reservation))
            }
            Proposal::Unreserve(Reservation { node, waiter }) => {
                let stands = ledger.reservation_of(waiter).is_some_and(|found| found.name == node);
                stands.then_some(Record::Unreserved { node }).ok_or(Rejection::ReservationChanged)
            }
            Proposal::Reclaim(_) | Proposal::Unknown => Err(Rejection::Unsupported),
        }
    }
}
