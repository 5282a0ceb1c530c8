//! Proposals in flight: the overlay between what the replica shows and what this planner expects.

use std::{collections::BTreeMap, time::Duration};

use neap_ledger::Ledger;
use neap_messages::{AskId, Indices, JobId, Moment, Resources, Revision, Token, planner::Place};

use crate::room::Room;

/// A batch without an answer by now is taken as lost. If it was not, its repeat is rejected.
const LOST_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Claims {
    flights: Vec<Flight>,
    tasks: BTreeMap<(JobId, AskId), Indices>,
}

struct Flight {
    batch: Token,
    sent: Moment,
    /// The revision at which the scheduler decided it.
    decided: Option<Revision>,
    claims: Vec<Claim>,
}

pub struct Claim {
    pub place: Place,
    pub size: Resources,
}

impl Claims {
    pub fn count(&self) -> usize {
        self.flights.iter().map(|flight| flight.claims.len()).sum()
    }

    pub fn on(&self, job: JobId, ask: AskId) -> Option<&Indices> {
        self.tasks.get(&(job, ask))
    }

    pub fn add(&mut self, batch: Token, sent: Moment, claims: Vec<Claim>) {
        for Claim { place, .. } in &claims {
            self.tasks.entry((place.job, place.ask)).or_default().insert(place.index);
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
            for Claim { place, size } in flight.claims.extract_if(.., |claim| over || !waits(ledger, &claim.place)) {
                room.release(ledger, &place.node, &size);
                self.tasks.entry((place.job, place.ask)).and_modify(|tasks| _ = tasks.remove(place.index));
            }
        }
        self.flights.retain(|flight| !flight.claims.is_empty());
        self.tasks.retain(|_, tasks| !tasks.is_empty());
        self.count() < before
    }
}

fn waits(ledger: &Ledger, place: &Place) -> bool {
    ledger.jobs().get(&place.job).is_some_and(|job| job.awaits(place.ask, place.index, place.turn))
}
