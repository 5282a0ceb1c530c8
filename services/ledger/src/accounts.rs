//! What each user has in each queue, and which of their jobs wait.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use neap_messages::{AskId, ByClass, Class, JobId, Memory, QueueName, Resources, TaskIndex, UserName};

use crate::{Job, Ledger, index::set_membership};

/// One user in one queue.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Account {
    pub charged: ByClass<Resources>,
    /// The memory that its containers have been promised beyond their charges.
    pub owed: Memory,
    pub containers: u64,
    /// How many of its jobs are unfinished.
    pub jobs: u64,
    /// Jobs that a planner could give something of that class: highest priority first, then oldest.
    waiting: ByClass<BTreeSet<(Reverse<i32>, JobId)>>,
}

/// The accounts that have or want anything, by queue and then by user.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Accounts(BTreeMap<QueueName, BTreeMap<UserName, Account>>);

impl Accounts {
    pub fn get(&self, queue: &QueueName, user: &UserName) -> Option<&Account> {
        self.0.get(queue)?.get(user)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&QueueName, &UserName, &Account)> {
        self.0.iter().flat_map(|(queue, users)| users.iter().map(move |(user, account)| (queue, user, account)))
    }

    pub fn values(&self) -> impl Iterator<Item = &Account> {
        self.0.values().flat_map(BTreeMap::values)
    }

    /// The accounts in a queue and those below it.
    pub fn within(&self, queue: &QueueName) -> impl Iterator<Item = &Account> {
        self.queues_within(queue).flat_map(BTreeMap::values)
    }

    /// One user's accounts in a queue and those below it.
    pub fn of_user(&self, user: &UserName, queue: &QueueName) -> impl Iterator<Item = &Account> {
        self.queues_within(queue).filter_map(move |users| users.get(user))
    }

    fn queues_within(&self, queue: &QueueName) -> impl Iterator<Item = &BTreeMap<UserName, Account>> {
        // A name such as `lab-2` sorts between `lab` and `lab.vision`.
        let with_prefix = self.0.range(queue..).take_while(move |(name, _)| name.as_str().starts_with(queue.as_str()));
        with_prefix.filter(move |(name, _)| queue.covers(name)).map(|(_, users)| users)
    }

    pub(crate) fn edit(&mut self, job: &Job, change: impl FnOnce(&mut Account)) {
        let users = self.0.entry(job.spec.queue.clone()).or_default();
        let account = users.entry(job.owner.clone()).or_default();
        change(account);
        if account.jobs == 0 && *account == Account::default() {
            users.remove(&job.owner);
            if users.is_empty() {
                self.0.remove(&job.spec.queue);
            }
        }
    }

    /// Takes the job out of its account, before its priority or its queue is changed.
    pub(crate) fn remove_job(&mut self, job: &Job) {
        self.edit(job, |Account { waiting, jobs, .. }| {
            *jobs -= u64::from(job.ended.is_none());
            for class in Class::ALL {
                waiting[class].remove(&(Reverse(job.spec.priority), job.id));
            }
        });
    }

    /// Undoes [`Self::remove_job`].
    pub(crate) fn add_job(&mut self, job: &Job) {
        self.edit(job, |account| account.jobs += u64::from(job.ended.is_none()));
        self.update_job(job);
    }

    pub(crate) fn update_job(&mut self, job: &Job) {
        let key = (Reverse(job.spec.priority), job.id);
        self.edit(job, |Account { waiting, .. }| {
            for class in Class::ALL {
                set_membership(&mut waiting[class], key, job.could_use(class));
            }
        });
    }
}

impl Account {
    /// Its guaranteed containers, each with its promised top if it has one.
    pub fn charged_or_promised(&self) -> Resources {
        let mut sum = self.charged[Class::Guaranteed].clone();
        sum.mem.0 += self.owed.0;
        sum
    }

    pub fn waiting<'a>(&'a self, ledger: &'a Ledger, class: Class) -> impl Iterator<Item = &'a Job> {
        self.waiting[class].iter().map(|(_, id)| &ledger.jobs[id])
    }
}

impl Ledger {
    pub fn accounts(&self) -> &Accounts {
        &self.index.accounts
    }

    /// The jobs that a planner could give something of `class`.
    pub fn waiting(&self, class: Class) -> impl Iterator<Item = &Job> {
        self.accounts().values().flat_map(move |account| account.waiting(self, class))
    }

    /// The task that gets the next guaranteed room under any rule of fairness, because nobody else is in line for it.
    pub fn sole_waiter(&self) -> Option<(&Job, AskId, TaskIndex)> {
        let mut firsts = self.accounts().values().filter_map(|account| account.waiting(self, Class::Guaranteed).next());
        let job = firsts.next()?;
        let has_rivals = firsts.next().is_some() || !self.index.growing.is_empty();
        let has_special_tasks = !job.progress.promotable.is_empty() || !job.progress.exceptions.is_empty();
        if has_rivals || has_special_tasks {
            return None;
        }
        let (ask, open) = job.asks.iter().find(|(_, open)| open.is_placeable())?;
        Some((job, *ask, open.waiting.iter().next()?))
    }
}
