//! Whose turn it is. Among sibling queues, and among the users of a queue, the least dominant share for its weight goes
//! first, and before that a queue that is below its minimum. A user's jobs go by priority, then by age.

use std::collections::{BTreeMap, BTreeSet};

use neap_ledger::{Job, Ledger};
use neap_messages::{Class, JobId, QueueName, Resources, UserName, queue::Queue};
use neap_policy::shares::turns::{self, Contender, MINIMUM_MET};

use crate::{claims::Claims, waiters::Waiters};

/// A queue, its own jobs as against the queues below it, one user's, or everyone's.
pub struct Line<'a> {
    queue: Option<&'a Queue>,
    used: Resources,
    /// The resources that its next jobs ask for. A minimum of any other gives it no precedence.
    wants: Resources,
    /// Of two with the same share, the one whose next job is older goes first.
    age: JobId,
    branches: Vec<Line<'a>>,
    jobs: Box<dyn Iterator<Item = &'a Job> + 'a>,
    current: Option<Waiters<'a>>,
}

impl<'a> Line<'a> {
    pub fn everyone(ledger: &'a Ledger, claims: &Claims, class: Class) -> Self {
        let mut claimed = BTreeMap::<(&QueueName, &UserName), Resources>::new();
        for claim in claims.all().filter(|claim| claim.class == class) {
            if let Some(job) = ledger.jobs().get(&claim.job) {
                *claimed.entry((&job.spec.queue, &job.owner)).or_default() += &claim.size;
            }
        }
        let mut users = BTreeMap::<&QueueName, Vec<Self>>::new();
        for ((queue, user), account) in ledger.accounts() {
            let used = account.charged[class].plus(&claimed.remove(&(queue, user)).unwrap_or_default());
            let next = account.waiting(ledger, class).next();
            let wants = next.iter().flat_map(|job| job.asks.values()).map(|standing| &standing.ask.size.least).sum();
            let (age, jobs) = (next.map_or(JobId(u64::MAX), |job| job.id), Box::new(account.waiting(ledger, class)));
            let line = Self { used, wants, age, jobs, ..Self::of(None, Vec::new()) };
            users.entry(queue).or_default().push(line);
        }
        // A name sorts after that of its parent, so each queue is complete before the one above it is taken.
        let names: BTreeSet<QueueName> = users.keys().flat_map(|queue| queue.lineage()).collect();
        let mut below = BTreeMap::<Option<QueueName>, Vec<Self>>::new();
        for name in names.into_iter().rev() {
            let mut branches = below.remove(&Some(name.clone())).unwrap_or_default();
            branches.extend(users.remove(&name).map(|users| Self::of(None, users)));
            below.entry(name.parent()).or_default().push(Self::of(Some(ledger.queue(&name)), branches));
        }
        Self::of(None, below.remove(&None).unwrap_or_default())
    }

    fn of(queue: Option<&'a Queue>, branches: Vec<Self>) -> Self {
        let used = branches.iter().map(|branch| &branch.used).sum();
        let age = branches.iter().map(|branch| branch.age).min().unwrap_or_default();
        let wants = branches.iter().map(|branch| &branch.wants).sum();
        Self { queue, used, wants, age, branches, jobs: Box::new(std::iter::empty()), current: None }
    }

    /// Offers jobs their turn, in order, until `serve` gives one something. Those that it gives nothing are dropped.
    pub fn take_turn(
        &mut self,
        total: &Resources,
        class: Class,
        serve: &mut impl FnMut(&mut Waiters<'a>) -> Option<Resources>,
    ) -> Option<Resources> {
        let given = loop {
            if let Some(position) = self.neediest(total, class) {
                match self.branches[position].take_turn(total, class, serve) {
                    Some(given) => break given,
                    None => _ = self.branches.swap_remove(position),
                }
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
            next_job: self.age,
        }
    }

    /// The lowest part of its minimum that this queue, or any queue below it, has.
    fn part_of_minimum(&self) -> f64 {
        let Some(queue) = self.queue else { return MINIMUM_MET };
        let own = turns::part_of_minimum(&queue.min, &self.used, &self.wants);
        self.branches.iter().map(Self::part_of_minimum).fold(own, f64::min)
    }
}
