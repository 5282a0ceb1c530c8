//! Planners' proposals. Each is checked against the ledger of this moment, whatever the planner saw.

use neap_ledger::Record;
use neap_messages::{
    Class, JobId, NodeName, PeerName, limits,
    planner::{Answer, Grow, Place, Proposal, Proposals, Rejected, Rejection, Reservation},
};

use super::Leader;
use crate::Effect;

impl Leader {
    pub(super) fn consider(&mut self, planner: PeerName, Proposals { batch, proposals }: Proposals) {
        let oversized = proposals.len() > limits::PAGE_ITEMS;
        let mut rejected = Vec::new();
        for (position, proposal) in proposals.into_iter().enumerate() {
            let placing = match &proposal {
                Proposal::Place(place) => Some((place.job, place.refill && place.class == Class::Guaranteed)),
                _ => None,
            };
            let verdict = if oversized { Err(Rejection::Unsupported) } else { self.check(&planner, proposal) };
            match placing {
                Some((job, true)) if verdict.is_ok() => _ = self.refills.insert(job, planner.clone()),
                // A refill may have taken its task, and would take that of the planner's next try too.
                Some((job, _)) => _ = self.refills.remove(&job),
                None => {}
            }
            let verdict = verdict.map(|record| self.write(record));
            rejected.extend(verdict.err().map(|reason| Rejected { proposal: position, reason }));
        }
        let answer = Answer { batch, revision: self.replica.revision().next(), rejected };
        self.tell(Effect::ToPlanner(planner, answer.into()));
    }

    /// Uses a standing proposal on the room that one of the job's tasks has just left. The next task then starts after one
    /// write to the journal, and not after two.
    pub(super) fn refill(&mut self, id: JobId, node: &NodeName) {
        let Some((job, ask, index)) = self.ledger().sole_waiter().filter(|(job, ..)| job.id == id) else { return };
        let is_calling = self.roll_call.as_ref().is_some_and(|call| call.is_waiting(self.now.mono));
        let Some(planner) = self.refills.get(&id).filter(|_| !is_calling && job.evicted_from(index) != Some(node))
        else {
            return;
        };
        let (master, turn, class) = (job.master_generation(), job.turn(index), Class::Guaranteed);
        let place = Place { job: id, master, ask, index, turn, node: node.clone(), class, refill: true };
        if let Ok(record) = self.check(planner, Proposal::Place(place)) {
            self.write(record);
        }
    }

    pub(super) fn forget_refills(&mut self) {
        let jobs = self.replica.ledger().jobs();
        self.refills.retain(|id, _| jobs.get(id).is_some_and(|job| job.ended.is_none()));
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
                let (reserved, queue) = ledger.check_reclaim(&reclaim)?;
                let node = reclaim.reservation.node;
                Ok(Record::Reclaimed { node, reserved: reserved.into(), victims: reclaim.victims, queue })
            }
            Proposal::Place(place) => {
                let size = ledger.check_place(&place, &self.loads)?;
                let Place { job, ask, index, node, class, .. } = place;
                Ok(Record::Placed { job, ask, index, node, class, size })
            }
            Proposal::Grow(grow) => ledger.check_grow(&grow, &self.loads).map(|()| {
                let Grow { container, size, class, .. } = grow;
                Record::Grown { container, size, class }
            }),
            Proposal::Reserve(reservation) => {
                let reserved = ledger.check_reserve(&reservation)?;
                Ok(Record::Reserved { node: reservation.node, reserved: reserved.into() })
            }
            Proposal::Unreserve(Reservation { node, waiter }) => {
                let stands = ledger.reservation_of(waiter).is_some_and(|found| found.name == node);
                stands.then_some(Record::Unreserved { node }).ok_or(Rejection::ReservationChanged)
            }
            Proposal::Reclaim(_) | Proposal::Unknown => Err(Rejection::Unsupported),
        }
    }
}
