//! The planner's core. Jobs take their turns by priority, then by age, and one that does not fit holds up nobody.

use neap_ledger::{Job, Replica, Standing, StoreError};
use neap_messages::{
    AskId, Now, Resources, Token,
    inbox::ToPlanner,
    journal::Entry,
    limits,
    planner::{Place, Proposal, Proposals},
};

use crate::{
    claims::{Claim, Claims},
    room::Room,
};

/// Proposals that may be in flight at once.
const WINDOW: usize = 4 * limits::PAGE_ITEMS;

pub struct Planner {
    replica: Replica,
    /// While it replays history, the replica shows asks that were met long ago.
    caught_up: bool,
    /// Something has changed since the last plan.
    stale: bool,
    room: Room,
    claims: Claims,
    batch: Token,
}

impl Planner {
    pub fn new(seed: Token) -> Self {
        let (replica, room, claims) = Default::default();
        Self { replica, caught_up: false, stale: true, room, claims, batch: seed }
    }

    pub fn follow(&mut self, entry: &Entry, now: Now) -> Result<Vec<Proposals>, StoreError> {
        let mut changes = self.replica.absorb(entry)?;
        if changes.reset {
            changes.nodes.extend(self.replica.ledger().nodes().keys().cloned());
            *self = Self { replica: std::mem::take(&mut self.replica), ..Self::new(self.batch) };
        }
        changes.nodes.iter().for_each(|node| self.room.refresh(self.replica.ledger(), node));
        self.caught_up |= *entry == Entry::CaughtUp;
        self.stale |= !changes.nodes.is_empty() || !changes.jobs.is_empty();
        Ok(self.tick(now))
    }

    pub fn handle(&mut self, ToPlanner::Answer(answer): ToPlanner, now: Now) -> Vec<Proposals> {
        self.claims.decided(answer.batch, answer.revision);
        self.tick(now)
    }

    pub fn tick(&mut self, now: Now) -> Vec<Proposals> {
        self.stale |= self.claims.settle(self.replica.ledger(), self.replica.revision(), now.mono, &mut self.room);
        if !(self.caught_up && self.stale && self.replica.ledger().leader().is_some()) {
            return Vec::new();
        }
        self.stale = false;
        let mut planned = self.plan().into_iter().peekable();
        let mut batches = Vec::new();
        while planned.peek().is_some() {
            let claims: Vec<Claim> = planned.by_ref().take(limits::PAGE_ITEMS).collect();
            let proposals = claims.iter().map(|claim| Proposal::Place(claim.place.clone())).collect();
            batches.push(Proposals { batch: self.batch.advance(), proposals });
            self.claims.add(self.batch, now.mono, claims);
        }
        batches
    }

    fn plan(&mut self) -> Vec<Claim> {
        let mut round = Round {
            replica: &self.replica,
            claims: &self.claims,
            room: &mut self.room,
            budget: WINDOW.saturating_sub(self.claims.count()),
            hopeless: Vec::new(),
            planned: Vec::new(),
        };
        for job in self.replica.ledger().placeable() {
            if round.planned.len() == round.budget || !round.room.any() {
                break;
            }
            job.asks.iter().for_each(|(id, standing)| round.serve(job, *id, standing));
        }
        round.planned
    }
}

/// One pass over the waiting jobs.
struct Round<'a> {
    replica: &'a Replica,
    claims: &'a Claims,
    room: &'a mut Room,
    budget: usize,
    /// Sizes that fit on no node. Room only shrinks during a round, so nothing larger will either.
    hopeless: Vec<&'a Resources>,
    planned: Vec<Claim>,
}

impl<'a> Round<'a> {
    fn serve(&mut self, job: &Job, id: AskId, standing: &'a Standing) {
        let (ledger, ask) = (self.replica.ledger(), &standing.ask);
        if self.hopeless.iter().any(|size| size.fits_in(&ask.size)) {
            return;
        }
        let claimed = self.claims.on(job.id, id);
        let slots = standing.placeable().saturating_sub(claimed.map_or(0, |tasks| tasks.len()));
        let unclaimed = standing.waiting.iter().filter(|index| claimed.is_none_or(|tasks| !tasks.contains(*index)));
        for index in unclaimed.take((self.budget - self.planned.len()).min(slots as usize)) {
            let Some(node) = self.room.find(ledger, ask) else {
                self.hopeless.extend(ask.node.is_none().then_some(&ask.size));
                return;
            };
            self.room.claim(ledger, &node, &ask.size);
            let (master, turn) = (job.master_generation(), job.turn(index));
            let place = Place { job: job.id, master, ask: id, index, turn, node };
            self.planned.push(Claim { place, size: ask.size.clone() });
        }
    }
}
