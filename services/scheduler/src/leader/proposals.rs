//! Planners' proposals. Each is checked against the ledger of this moment, whatever the planner saw.

use neap_ledger::Record;
use neap_messages::{
    Class, JobId, NodeName, PeerName, limits,
    planner::{Answer, Grow, Place, Proposal, Proposals, Rejected, Rejection, Reservation},
};

use super::Leader;
use crate::Effect;

impl Leader {
    pub(super) fn commit_proposals(&mut self, planner: PeerName, Proposals { batch, proposals }: Proposals) {
        let oversized = proposals.len() > limits::PAGE_ITEMS;
        let mut rejected = Vec::new();
        for (position, proposal) in proposals.into_iter().enumerate() {
            let placed_job = match &proposal {
                Proposal::Place(place) => Some(place.job),
                _ => None,
            };
            let is_reusable =
                matches!(&proposal, Proposal::Place(place) if place.refill && place.class == Class::Guaranteed);
            let checked = if oversized { Err(Rejection::Unsupported) } else { self.check(&planner, proposal) };
            if let Some(job) = placed_job {
                if is_reusable && checked.is_ok() {
                    self.refills.insert(job, planner.clone());
                } else {
                    // After a rejection too: a refill may have taken the task, and would take that of the next try.
                    self.refills.remove(&job);
                }
            }
            match checked {
                Ok(record) => self.write(record),
                Err(reason) => rejected.push(Rejected { proposal: position, reason }),
            }
            self.seal_if_full();
        }
        let answer = Answer { batch, revision: self.replica.revision().next(), rejected };
        self.tell(Effect::ToPlanner(planner, answer.into()));
    }

    /// Uses a reusable placement on the room that one of the job's tasks has just left. The next task then starts after one
    /// write to the journal, and not after two.
    pub(super) fn refill(&mut self, id: JobId, node: &NodeName) {
        let Some((job, ask, index)) = self.ledger().sole_waiter().filter(|(job, ..)| job.id == id) else { return };
        let Some(planner) = self.refills.get(&id) else { return };
        if self.awaits_roll_call() || job.node_to_avoid(index).as_ref() == Some(node) {
            return;
        }
        let place = Place {
            job: id,
            master: job.master_generation(),
            ask,
            index,
            turn: job.turn(index),
            node: node.clone(),
            class: Class::Guaranteed,
            refill: true,
        };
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
            Proposal::Reclaim(reclaim) if reclaim.victims.len() <= limits::PAGE_ITEMS => {
                let (reserved, queue) = ledger.check_reclaim(&reclaim)?;
                let node = reclaim.reservation.node;
                Ok(Record::Reclaimed { node, reserved: reserved.into(), victims: reclaim.victims, queue })
            }
            Proposal::Place(place) => {
                if let Some(job) = ledger.jobs().get(&place.job)
                    && !ledger.is_planned_by(&job.spec.queue, planner)
                {
                    return Err(Rejection::OtherPlanner);
                }
                ledger.check_place(&place, &self.loads)
            }
            Proposal::PlaceGang(place) => ledger.check_place_gang(&place, &self.loads),
            Proposal::ReserveGang(reserve) if reserve.victims.iter().flatten().count() <= limits::GANG_VICTIMS => {
                ledger.check_reserve_gang(&reserve)
            }
            Proposal::Grow(grow) => {
                ledger.check_grow(&grow, &self.loads)?;
                let Grow { container, size, class, .. } = grow;
                Ok(Record::Grown { container, size, class })
            }
            Proposal::Reserve(reservation) => {
                let reserved = ledger.check_reserve(&reservation)?;
                Ok(Record::Reserved { node: reservation.node, reserved: reserved.into() })
            }
            Proposal::Unreserve(Reservation { node, waiter }) => {
                let reserved = ledger.nodes().get(&node).and_then(|node| node.reserved.as_ref());
                if reserved.is_none_or(|reserved| reserved.waiter != waiter) {
                    return Err(Rejection::ReservationChanged);
                }
                Ok(Record::Unreserved { node })
            }
            Proposal::Reclaim(_) | Proposal::ReserveGang(_) | Proposal::Unknown => Err(Rejection::Unsupported),
        }
    }
}
