//! Whose turn it is: the queue with the least dominant share, then its user with the least, then priority, then age.

use std::collections::BTreeMap;

use neap_ledger::{Job, Ledger};
use neap_messages::{Class, JobId, QueueName, Resources, UserName};

use crate::{claims::Claims, waiters::Waiters};

/// A queue, a user in one, or everyone.
pub struct Line<'a> {
    used: Resources,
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
        let mut queues = BTreeMap::<&QueueName, Vec<Self>>::new();
        for ((queue, user), account) in ledger.accounts() {
            let used = account.charged[class].plus(&claimed.remove(&(queue, user)).unwrap_or_default());
            let age = account.waiting(ledger, class).next().map_or(JobId(u64::MAX), |job| job.id);
            let jobs = Box::new(account.waiting(ledger, class));
            queues.entry(queue).or_default().push(Self { used, age, branches: Vec::new(), jobs, current: None });
        }
        Self::of(queues.into_values().map(Self::of).collect())
    }

    fn of(branches: Vec<Self>) -> Self {
        let used = branches.iter().map(|branch| &branch.used).sum();
        let age = branches.iter().map(|branch| branch.age).min().unwrap_or_default();
        Self { used, age, branches, jobs: Box::new(std::iter::empty()), current: None }
    }

    /// Offers jobs their turn, in order, until `serve` gives one something. Those that it gives nothing are dropped.
    pub fn take_turn(
        &mut self,
        total: &Resources,
        serve: &mut impl FnMut(&mut Waiters<'a>) -> Option<Resources>,
    ) -> Option<Resources> {
        let given = loop {
            if let Some(position) = self.neediest(total) {
                match self.branches[position].take_turn(total, serve) {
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

    fn neediest(&self, total: &Resources) -> Option<usize> {
        let keys = self.branches.iter().map(|branch| (branch.used.dominant_share(total), branch.age)).enumerate();
        keys.min_by(|(_, a), (_, b)| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1))).map(|(position, _)| position)
    }
}
