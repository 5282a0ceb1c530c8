//! The planner's core: when to plan, and keeping track of what has been proposed.

use std::mem;

use neap_ledger::{Replica, StoreError};
use neap_messages::{Now, Token, inbox::ToPlanner, journal::Entry, limits, planner::Proposals};

use crate::{
    claims::{Claim, Claims},
    reserve::Reserver,
    room::Room,
    round::Round,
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
    reserver: Reserver,
    batch: Token,
}

impl Planner {
    pub fn new(seed: Token) -> Self {
        let (replica, room, claims, reserver) = Default::default();
        Self { replica, caught_up: false, stale: true, room, claims, reserver, batch: seed }
    }

    pub fn follow(&mut self, entry: &Entry, now: Now) -> Result<Vec<Proposals>, StoreError> {
        let mut changes = self.replica.absorb(entry)?;
        if changes.reset {
            changes.nodes.extend(self.replica.ledger().nodes().keys().cloned());
            *self = Self { replica: mem::take(&mut self.replica), ..Self::new(self.batch) };
        }
        changes.nodes.iter().for_each(|node| self.room.refresh(self.replica.ledger(), node));
        self.reserver.notice(&changes.nodes);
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
        if !(self.caught_up && self.replica.ledger().leader().is_some()) {
            return Vec::new();
        }
        let mut planned = self.plan(now).into_iter().peekable();
        let mut batches = Vec::new();
        while planned.peek().is_some() {
            let claims: Vec<Claim> = planned.by_ref().take(limits::PAGE_ITEMS).collect();
            let proposals = claims.iter().map(|claim| claim.proposal.clone()).collect();
            batches.push(Proposals { batch: self.batch.advance(), proposals });
            self.claims.add(self.batch, now.mono, claims);
        }
        batches
    }

    fn plan(&mut self, now: Now) -> Vec<Claim> {
        let budget = WINDOW.saturating_sub(self.claims.count());
        let mut round = Round::new(self.replica.ledger(), &self.claims, &mut self.room, budget);
        if mem::take(&mut self.stale) {
            round.serve_all();
        }
        self.reserver.review(&mut round, now.mono);
        round.planned
    }
}
