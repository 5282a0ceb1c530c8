//! Proposals in flight: the overlay between what the replica shows and what this planner expects.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use neap_ledger::Ledger;
use neap_messages::{
    AskId, ContainerId, Indices, JobId, Moment, NodeName, Resources, Revision, Token, planner::Proposal,
};

use crate::room::Room;

/// A batch without an answer by now is taken as lost. If it was not, its repeat is rejected.
const LOST_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Claims {
    flights: Vec<Flight>,
    tasks: BTreeMap<(JobId, AskId), Indices>,
    growing: BTreeSet<ContainerId>,
    /// Nodes on which a reservation is being made or dropped.
    reserving: BTreeSet<NodeName>,
}

struct Flight {
    batch: Token,
    sent: Moment,
    /// The revision at which the scheduler decided it.
    decided: Option<Revision>,
    claims: Vec<Claim>,
}

pub struct Claim {
    pub proposal: Proposal,
    pub node: NodeName,
    pub size: Resources,
}

impl Claims {
    pub fn count(&self) -> usize {
        self.flights.iter().map(|flight| flight.claims.len()).sum()
    }

    pub fn on(&self, job: JobId, ask: AskId) -> Option<&Indices> {
        self.tasks.get(&(job, ask))
    }

    pub fn is_growing(&self, container: ContainerId) -> bool {
        self.growing.contains(&container)
    }

    pub fn is_reserving(&self, node: &NodeName) -> bool {
        self.reserving.contains(node)
    }

    pub fn add(&mut self, batch: Token, sent: Moment, claims: Vec<Claim>) {
        for Claim { proposal, node, .. } in &claims {
            _ = match proposal {
                Proposal::Place(place) => self.tasks.entry((place.job, place.ask)).or_default().insert(place.index),
                Proposal::Grow(grow) => self.growing.insert(grow.container),
                Proposal::Reserve(_) | Proposal::Unreserve(_) | Proposal::Unknown => {
                    self.reserving.insert(node.clone())
                }
            };
        }
        self.flights.push(Flight { batch, sent, decided: None, claims });
    }

    pub fn decided(&mut self, batch: Token, revision: Revision) {
        if let Some(flight) = self.flights.iter_mut().find(|flight| flight.batch == batch) {
            flight.decided = Some(revision);
        }
    }

    /// Drops the claims whose fate the ledger shows, and says whether there were any.
    ///
    /// A rejected claim stays until the replica has the state that rejected it, or it would only be made again.
    pub fn settle(&mut self, ledger: &Ledger, revision: Revision, now: Moment, room: &mut Room) -> bool {
        let before = self.count();
        for flight in &mut self.flights {
            let over = flight.decided.map_or(now.since(flight.sent) >= LOST_AFTER, |decided| decided <= revision);
            let settled = flight.claims.extract_if(.., |claim| over || !is_open(ledger, &claim.proposal));
            for Claim { proposal, node, size } in settled {
                room.release(ledger, &node, &size);
                _ = match proposal {
                    Proposal::Place(place) => {
                        self.tasks.get_mut(&(place.job, place.ask)).is_some_and(|tasks| tasks.remove(place.index))
                    }
                    Proposal::Grow(grow) => self.growing.remove(&grow.container),
                    Proposal::Reserve(_) | Proposal::Unreserve(_) | Proposal::Unknown => self.reserving.remove(&node),
                };
            }
        }
        self.flights.retain(|flight| !flight.claims.is_empty());
        self.tasks.retain(|_, tasks| !tasks.is_empty());
        self.count() < before
    }
}

/// Whether the ledger has yet to show that the proposal was carried out, or overtaken.
fn is_open(ledger: &Ledger, proposal: &Proposal) -> bool {
    match proposal {
        Proposal::Place(place) => {
            ledger.jobs().get(&place.job).is_some_and(|job| job.awaits(place.ask, place.index, place.turn))
        }
        Proposal::Grow(grow) => {
            ledger.containers().get(&grow.container).is_some_and(|container| container.sizes.version() == grow.version)
        }
        Proposal::Reserve(reservation) => ledger.reservation_of(reservation.waiter).is_none(),
        Proposal::Unreserve(reservation) => ledger.reservation_of(reservation.waiter).is_some(),
        Proposal::Unknown => false,
    }
}
