//! A job's priority counts in full among its owner's jobs, and against other users' only as far as its queue allows.

use std::cmp::Reverse;

use neap_journal::OwnPriority;
use neap_messages::{Class, upgrade::Level};
use neap_policy::victims::{self, GangCost, Priorities};

use crate::{Container, Job, Ledger};

/// A waiter's place in line. A higher rank goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    /// A paused container holds memory and does nothing with it, so its increase comes before any priority.
    pub paused: bool,
    /// Others have been preempted for it, since its queue was below its minimum.
    pub entitled: bool,
    /// The priority that counts against other users.
    pub priority: i32,
}

impl Rank {
    /// Whether a waiter of this rank goes before another. Only between waiters of one user do their own priorities count.
    pub fn is_above(self, own: &OwnPriority, other: Self, other_own: Option<&OwnPriority>) -> bool {
        let is_preferred = other_own.is_some_and(|other| other.owner == own.owner && other.priority < own.priority);
        self > other || (self == other && is_preferred)
    }
}

impl Job {
    pub fn own_priority(&self) -> OwnPriority {
        OwnPriority { owner: self.owner.clone(), priority: self.spec.priority }
    }
}

impl Ledger {
    /// The rank of a job's waiting tasks.
    pub fn rank(&self, job: &Job) -> Rank {
        let mut priority = job.spec.priority;
        // At level 1 every reader works out the ranks of reservations, by the rule of 0.1.0.
        if self.level >= Level::TWO {
            priority = self.rules_of(&job.spec.queue).shared_priority(priority);
        }
        Rank { paused: false, entitled: false, priority }
    }

    /// Whether a job's own priority lets it take room that is reserved for its owner's other jobs. While other users wait
    /// it does not: a reservation keeps them out, and would become its owner's private room.
    pub fn own_priority_passes_reservations(&self, job: &Job) -> bool {
        if self.index.reservations.is_empty() || job.spec.priority <= self.rank(job).priority {
            return false;
        }
        let mut others = self.accounts().iter().filter(|(_, user, _)| **user != job.owner);
        let mut growing = self.index.growing.iter().map(|id| &self.jobs[&self.containers[id].attempt.job]);
        !others.any(|(.., account)| account.waiting(self, Class::Guaranteed).next().is_some())
            && growing.all(|other| other.owner == job.owner)
    }

    /// The rank of a container's increase.
    pub fn rank_of_increase(&self, container: &Container) -> Rank {
        let paused = container.sizes.applied().pause.is_some() && container.sizes.class() == Class::Guaranteed;
        Rank { paused, ..self.rank(&self.jobs[&container.attempt.job]) }
    }

    /// Whether a job's waiting tasks go before a waiter of the job `other`, whose rank is `other_rank`.
    pub fn outranks(&self, job: &Job, other: &Job, other_rank: Rank) -> bool {
        self.rank(job).is_above(&job.own_priority(), other_rank, Some(&other.own_priority()))
    }

    /// The priorities that count when victims are chosen. A job's own master is the last of its owner's tasks to go.
    pub fn priorities_of(&self, container: &Container) -> Priorities<'_> {
        let job = &self.jobs[&container.attempt.job];
        let own = if job.is_master(container.attempt.index) { i32::MAX } else { job.spec.priority };
        let shared = if self.level >= Level::TWO { self.rank(job).priority } else { own };
        let gang = job.options.gang.and_then(|_| GangCost::of(job.id, job.indices().len() as u32));
        Priorities { id: container.id, owner: &job.owner, shared, own, gang }
    }

    /// The containers that wait for an increase, in the order in which they get it. The paused come first. Otherwise it
    /// is the reverse of the order in which they would be preempted.
    pub fn growing(&self) -> Vec<(Rank, &Container)> {
        let mut growing: Vec<(Rank, &Container)> = Vec::new();
        for id in &self.index.growing {
            let container = &self.containers[id];
            growing.push((self.rank_of_increase(container), container));
        }
        growing.sort_by_key(|(rank, _)| Reverse(*rank));
        for equals in growing.chunk_by_mut(|(one, _), (other, _)| one == other) {
            self.order_by_own_priority(equals);
        }
        growing
    }

    fn order_by_own_priority<'a>(&'a self, equals: &mut [(Rank, &'a Container)]) {
        let mut priorities = Vec::new();
        for (rank, container) in equals.iter() {
            let job = &self.jobs[&container.attempt.job];
            priorities.push(Priorities {
                id: container.id,
                owner: &job.owner,
                shared: rank.priority,
                own: job.spec.priority,
                gang: None,
            });
        }
        if priorities.iter().all(|task| task.own == task.shared) {
            return;
        }
        let unordered = equals.to_vec();
        for (place, increase) in victims::leaving_places(&priorities).into_iter().zip(unordered) {
            equals[equals.len() - 1 - place as usize] = increase;
        }
    }
}
