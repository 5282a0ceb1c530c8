//! Working out what a record of level 2 states. Only the leader does this, before it writes the record.

use neap_journal::{Capacity, Record, SupplyOutcome};
use neap_messages::{
    NodeName, Token,
    capacity::{Lending, Supply},
    planner::Waiter,
    upgrade::Level,
};

use crate::{Ledger, Need, Reserved};

/// What a node's supply comes to under these settings.
pub fn capacity_of(supply: &Supply, lending: &Lending) -> Capacity {
    Capacity { offered: lending.offered(&supply.physical), available: supply.capacity(lending) }
}

impl Ledger {
    /// What comes of `supply`, from the machine with this `identity`. `formula` is [`capacity_of`], or that of level 1.
    pub fn supply_outcome(
        &self,
        name: &NodeName,
        identity: Token,
        supply: &Supply,
        formula: fn(&Supply, &Lending) -> Capacity,
    ) -> Box<SupplyOutcome> {
        let with_own_terms = formula(supply, &supply.terms.lending);
        let Some(node) = self.nodes.get(name) else {
            return Box::new(SupplyOutcome { capacity: with_own_terms, has_moved: false, adopted: None });
        };
        // Another machine under the same name does not inherit what was set for its predecessor.
        if node.profile.identity != identity {
            let has_moved = with_own_terms.available != formula(&node.supply, &supply.terms.lending).available;
            return Box::new(SupplyOutcome { capacity: with_own_terms, has_moved, adopted: None });
        }
        let capacity = formula(supply, &node.terms.lending);
        let has_moved = capacity.available != node.capacity.available;
        // The settings with the higher generation win, and on a tie the scheduler's.
        let adopted = if supply.terms.generation > node.terms.generation { Some(with_own_terms) } else { None };
        Box::new(SupplyOutcome { capacity, has_moved, adopted })
    }

    /// The reservation that would keep room for `need`.
    pub(crate) fn reservation_for(&self, need: Need) -> Reserved {
        let (job, index) = match need.waiter {
            Waiter::Task { job, index, .. } => (job, index),
            Waiter::Increase { container } => {
                let attempt = self.containers[&container].attempt;
                (attempt.job, attempt.index)
            }
        };
        let own = if self.level >= Level::TWO { Some(need.own) } else { None };
        Reserved { waiter: need.waiter, job, index, rank: need.rank, wants: need.size, own, gang: None }
    }

    /// The record that brings the node's reservation up to date, if it is out of date. A reservation ends as soon as
    /// its waiter has been served, or could not be served there.
    pub fn review_reservation(&self, node: &NodeName) -> Option<Record> {
        let before = self.nodes[node].reserved.as_ref()?;
        match self.renewed_reservation(node, before) {
            Some(now) if now == *before => None,
            Some(now) => Some(Record::ReservationChanged { node: node.clone(), reserved: now.into() }),
            None => Some(Record::Unreserved { node: node.clone() }),
        }
    }

    fn renewed_reservation(&self, node: &NodeName, before: &Reserved) -> Option<Reserved> {
        let node = &self.nodes[node];
        if before.gang.is_some() {
            return self.renewed_gang_reservation(node, before);
        }
        let mut need = self.need(before.waiter)?;
        need.rank.entitled = before.rank.entitled;
        if self.is_over_maximum(&need) || need.may_reserve(node).is_err() || need.awaits_its_turn(self, node) {
            return None;
        }
        Some(self.reservation_for(need))
    }

    /// A waiter for which others were preempted may count on the room that they will leave in its queue.
    pub(crate) fn is_over_maximum(&self, need: &Need) -> bool {
        if need.rank.entitled {
            self.limiting_after(need, &[]).is_some() || self.user_limit_now(need).is_some()
        } else {
            self.check_limit(need).is_err()
        }
    }
}
