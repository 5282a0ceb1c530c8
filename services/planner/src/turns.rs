//! Whose turn it is: a walk down the tree of queues and users, which asks [`turns`] at each fork.
//!
//! One user's jobs go by priority, then by age.

use std::collections::{BTreeMap, BTreeSet};

use neap_ledger::{Job, Ledger};
use neap_messages::{Class, JobId, QueueName, Resources, UserName, queue::Queue};
use neap_policy::shares::turns::{self, Contender, MINIMUM_MET};

use crate::{claims::Claims, waiters::Waiters};

/// Sorts after every job.
const NO_JOB: JobId = JobId(u64::MAX);

/// A part of the tree. Below the root are queues. Below a queue are its subqueues, and one branch for the jobs that
/// were submitted to the queue itself. Below that branch are the users, and only they have jobs.
pub struct Branch<'a> {
    /// `None` for a branch that is not a queue.
    queue: Option<&'a Queue>,
    used: Resources,
    /// The resources that the next jobs in this branch ask for.
    wants: Resources,
    /// The oldest of the jobs that the users in this branch have next.
    next_job: JobId,
    branches: Vec<Branch<'a>>,
    jobs: Box<dyn Iterator<Item = &'a Job> + 'a>,
    /// The job that is being served.
    current: Option<Waiters<'a>>,
}

impl<'a> Branch<'a> {
    /// The whole tree, with proposals in flight counted as used.
    pub fn root(ledger: &'a Ledger, claims: &Claims, class: Class) -> Self {
        let mut users = Self::users_by_queue(ledger, claims, class);
        // A name sorts after that of its parent, so in reverse each queue is complete before its parent is built.
        let names: BTreeSet<QueueName> = users.keys().flat_map(|queue| queue.lineage()).collect();
        let mut by_parent = BTreeMap::<Option<QueueName>, Vec<Self>>::new();
        for name in names.into_iter().rev() {
            let mut branches = by_parent.remove(&Some(name.clone())).unwrap_or_default();
            if let Some(users) = users.remove(&name) {
                branches.push(Self::fork(None, users));
            }
            by_parent.entry(name.parent()).or_default().push(Self::fork(Some(ledger.queue(&name)), branches));
        }
        Self::fork(None, by_parent.remove(&None).unwrap_or_default())
    }

    fn users_by_queue(ledger: &'a Ledger, claims: &Claims, class: Class) -> BTreeMap<&'a QueueName, Vec<Self>> {
        let mut claimed = BTreeMap::<(&QueueName, &UserName), Resources>::new();
        for claim in claims.all().filter(|claim| claim.class == class) {
            if let Some(job) = ledger.jobs().get(&claim.job) {
                *claimed.entry((&job.spec.queue, &job.owner)).or_default() += &claim.size;
            }
        }
        let mut users = BTreeMap::<&QueueName, Vec<Self>>::new();
        for ((queue, user), account) in ledger.accounts() {
            let next = account.waiting(ledger, class).next();
            let asks = next.iter().flat_map(|job| job.asks.values());
            users.entry(queue).or_default().push(Self {
                queue: None,
                used: account.charged[class].plus(&claimed.remove(&(queue, user)).unwrap_or_default()),
                wants: asks.map(|progress| &progress.ask.size.least).sum(),
                next_job: next.map_or(NO_JOB, |job| job.id),
                branches: Vec::new(),
                jobs: Box::new(account.waiting(ledger, class)),
                current: None,
            });
        }
        users
    }

    fn fork(queue: Option<&'a Queue>, branches: Vec<Self>) -> Self {
        let used = branches.iter().map(|branch| &branch.used).sum();
        let wants = branches.iter().map(|branch| &branch.wants).sum();
        let next_job = branches.iter().map(|branch| branch.next_job).min().unwrap_or_default();
        Self { queue, used, wants, next_job, branches, jobs: Box::new(std::iter::empty()), current: None }
    }

    /// Offers jobs their turn, in order, until `serve` gives one some room, and returns that room. A job that gets
    /// nothing is dropped for the rest of the round.
    pub fn take_turn(
        &mut self,
        total: &Resources,
        class: Class,
        serve: &mut impl FnMut(&mut Waiters<'a>) -> Option<Resources>,
    ) -> Option<Resources> {
        let given = loop {
            if let Some(position) = self.neediest(total, class) {
                if let Some(given) = self.branches[position].take_turn(total, class, serve) {
                    break given;
                }
                self.branches.swap_remove(position);
            } else if let Some(given) = self.current.as_mut().and_then(&mut *serve) {
                break given;
            } else {
                self.current = Some(Waiters::new(self.jobs.next()?));
            }
        };
        self.used += &given;
        Some(given)
    }

    fn neediest(&self, total: &Resources, class: Class) -> Option<usize> {
        turns::next(self.branches.iter().map(|branch| branch.as_contender(total, class)))
    }

    fn as_contender(&self, total: &Resources, class: Class) -> Contender {
        let weight = self.queue.map(|queue| queue.weight).unwrap_or_default();
        Contender {
            // Minimums are about guaranteed room only.
            part_of_minimum: if class == Class::Guaranteed { self.part_of_minimum() } else { MINIMUM_MET },
            weighted_share: turns::weighted_share(&self.used, total, weight),
            next_job: self.next_job,
        }
    }

    /// The lowest part of its minimum that this queue, or any queue below it, has.
    fn part_of_minimum(&self) -> f64 {
        let Some(queue) = self.queue else { return MINIMUM_MET };
        let own = turns::part_of_minimum(&queue.min, &self.used, &self.wants);
        self.branches.iter().map(Self::part_of_minimum).fold(own, f64::min)
    }
}
