//! How far a round has got through one job's waiting tasks and promotions.

use std::collections::{BTreeSet, btree_set};

use neap_ledger::{Job, Ledger, OpenAsk};
use neap_messages::{AskId, ContainerId, TaskIndex};

use crate::claims::Claims;

pub struct Waiters<'a> {
    pub job: &'a Job,
    pub promotable: btree_set::Iter<'a, ContainerId>,
    /// Whether it has been found that tasks like the job's usual ones cannot be placed in this round.
    pub is_blocked: bool,
    /// How many of the job's asks have been begun.
    asks_begun: usize,
    tasks: Option<Tasks<'a>>,
}

/// The waiting tasks of one ask.
struct Tasks<'a> {
    ask: AskId,
    open: &'a OpenAsk,
    /// The tasks that have a reservation.
    reserved: BTreeSet<TaskIndex>,
    /// The tasks that some node could not launch.
    not_launched: BTreeSet<TaskIndex>,
    /// Both of those, and the tasks with a size of their own. Each is tried, since it may not fit where its siblings do, or the
    /// other way round.
    special: std::vec::IntoIter<TaskIndex>,
    /// Where the search for the next of the other, plain tasks begins.
    next_plain: TaskIndex,
}

pub struct Candidate<'a> {
    pub ask: AskId,
    pub open: &'a OpenAsk,
    pub index: TaskIndex,
    pub has_reservation: bool,
    is_plain: bool,
}

impl<'a> Waiters<'a> {
    pub fn new(job: &'a Job) -> Self {
        Self { job, promotable: job.progress.promotable.iter(), is_blocked: false, asks_begun: 0, tasks: None }
    }

    pub fn next_task(&mut self, ledger: &Ledger, claims: &Claims) -> Option<Candidate<'a>> {
        loop {
            if let Some(candidate) = self.tasks.as_mut().and_then(|tasks| tasks.next(self.job, claims)) {
                return Some(candidate);
            }
            let (&ask, open) = self.job.asks.get_indexed(self.asks_begun)?;
            self.asks_begun += 1;
            if !open.is_placeable() {
                continue;
            }
            let reservations = ledger.reserved_nodes(Some(self.job.id)).flat_map(|node| &node.reserved);
            let reserved: BTreeSet<TaskIndex> = reservations.map(|reservation| reservation.index).collect();
            let not_launched = self.job.tasks_that_failed_to_launch(ask);
            let of_usual_size = not_launched.iter().filter(|index| !self.job.progress.exceptions.contains_key(index));
            let exceptions =
                self.job.progress.exceptions.keys().chain(of_usual_size).filter(|index| !reserved.contains(index));
            let special = reserved.iter().chain(exceptions).copied().filter(|index| open.waiting.contains(*index));
            let special = special.collect::<Vec<_>>().into_iter();
            self.tasks = Some(Tasks { ask, open, reserved, not_launched, special, next_plain: TaskIndex(0) });
        }
    }

    /// If a plain task does not fit, neither will the rest of its ask.
    pub fn pass_over(&mut self, candidate: &Candidate) {
        if candidate.is_plain {
            self.tasks = None;
            self.is_blocked = true;
        }
    }
}

impl<'a> Tasks<'a> {
    fn next(&mut self, job: &Job, claims: &Claims) -> Option<Candidate<'a>> {
        let Self { ask, open, .. } = *self;
        if claims.count_on(job.id, ask) >= open.placeable() {
            return None;
        }
        let is_unclaimed = |index: &TaskIndex| !claims.is_placing(job.id, ask, *index);
        if let Some(index) = self.special.find(is_unclaimed) {
            return Some(Candidate {
                ask,
                open,
                index,
                has_reservation: self.reserved.contains(&index),
                is_plain: false,
            });
        }
        let is_plain = |index: &TaskIndex| {
            !self.reserved.contains(index)
                && !self.not_launched.contains(index)
                && !job.progress.exceptions.contains_key(index)
        };
        let index = open.waiting.iter_from(self.next_plain).filter(is_unclaimed).find(is_plain)?;
        self.next_plain = index;
        Some(Candidate { ask, open, index, has_reservation: false, is_plain: true })
    }
}
