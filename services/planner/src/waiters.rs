//! How far a round has got through those who wait in one job.

use std::collections::{BTreeSet, btree_map, btree_set};

use neap_ledger::{Job, Ledger, Standing};
use neap_messages::{AskId, ContainerId, TaskIndex};

use crate::claims::Claims;

pub struct Waiters<'a> {
    pub job: &'a Job,
    pub promotable: btree_set::Iter<'a, ContainerId>,
    asks: btree_map::Iter<'a, AskId, Standing>,
    tasks: Option<Tasks<'a>>,
}

struct Tasks<'a> {
    ask: AskId,
    standing: &'a Standing,
    /// Those with a reservation.
    holders: BTreeSet<TaskIndex>,
    /// They, and those with a size of their own, may fit where their siblings do not, or the other way round.
    special: std::vec::IntoIter<TaskIndex>,
    next_plain: TaskIndex,
}

pub struct Candidate<'a> {
    pub ask: AskId,
    pub standing: &'a Standing,
    pub index: TaskIndex,
    pub has_reservation: bool,
    is_plain: bool,
}

impl<'a> Waiters<'a> {
    pub fn new(job: &'a Job) -> Self {
        Self { job, promotable: job.promotable.iter(), asks: job.asks.iter(), tasks: None }
    }

    pub fn next_task(&mut self, ledger: &Ledger, claims: &Claims) -> Option<Candidate<'a>> {
        loop {
            if let Some(candidate) = self.tasks.as_mut().and_then(|tasks| tasks.next(self.job, claims)) {
                return Some(candidate);
            }
            let (&ask, standing) = self.asks.next()?;
            let reservations = ledger.reserved_nodes(Some(self.job.id)).flat_map(|node| &node.reserved);
            let holders: BTreeSet<TaskIndex> = reservations.map(|reserved| reserved.index).collect();
            let exceptions = self.job.exceptions.keys().filter(|index| !holders.contains(index));
            let special = holders.iter().chain(exceptions).copied().filter(|index| standing.waiting.contains(*index));
            let special = special.collect::<Vec<_>>().into_iter();
            self.tasks = Some(Tasks { ask, standing, holders, special, next_plain: TaskIndex(0) });
        }
    }

    /// If a plain task does not fit, neither will the rest of its ask.
    pub fn pass_over(&mut self, candidate: &Candidate) {
        self.tasks.take_if(|_| candidate.is_plain);
    }
}

impl<'a> Tasks<'a> {
    fn next(&mut self, job: &Job, claims: &Claims) -> Option<Candidate<'a>> {
        let (ask, standing) = (self.ask, self.standing);
        if claims.count_on(job.id, ask) >= standing.placeable() {
            return None;
        }
        let is_open = |index: &TaskIndex| !claims.is_placing(job.id, ask, *index);
        if let Some(index) = self.special.find(is_open) {
            return Some(Candidate {
                ask,
                standing,
                index,
                has_reservation: self.holders.contains(&index),
                is_plain: false,
            });
        }
        let is_plain = |index: &TaskIndex| !self.holders.contains(index) && !job.exceptions.contains_key(index);
        let index = standing.waiting.iter_from(self.next_plain).filter(is_open).find(is_plain)?;
        self.next_plain = index;
        Some(Candidate { ask, standing, index, has_reservation: false, is_plain: true })
    }
}
