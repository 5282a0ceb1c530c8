//! Sums and indexes. They are derived from the rest of the ledger, and are not stored.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use neap_messages::{Class, ContainerId, JobId, NodeName, Timestamp, Token, UserName, command::Receipt};

use crate::{Container, Job, Ledger, Sizes, accounts::Accounts, images::ImageIndex, largest::LargestNodes};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Index {
    pub accounts: Accounts,
    pub largest: LargestNodes,
    pub images: ImageIndex,
    /// Jobs that wait for no other, and whose submitted tasks are not an ask yet.
    pub unopened: BTreeSet<JobId>,
    /// Jobs that wait for a decision from the built-in master.
    pub need_master: BTreeSet<JobId>,
    /// Jobs that are ended if their own master stays away.
    pub watched: BTreeSet<JobId>,
    /// For each job, the unfinished jobs that start after it.
    pub dependents: BTreeMap<JobId, BTreeSet<JobId>>,
    /// For each job, the unfinished jobs that follow it task by task.
    pub followers: BTreeMap<JobId, BTreeSet<JobId>>,
    /// The unfinished jobs that wait for a time.
    pub postponed: BTreeSet<(Timestamp, JobId)>,
    /// Containers that have been told to stop.
    pub stopping: BTreeSet<ContainerId>,
    /// Containers that wait for an increase.
    pub growing: BTreeSet<ContainerId>,
    /// Each reserved node, by the job that it is reserved for. The name is an `Option` only so that a range can start
    /// below every name.
    pub reservations: BTreeSet<(JobId, Option<NodeName>)>,
    pub receipts: BTreeMap<Token, Receipt>,
    /// How many tasks the finished jobs have together.
    pub finished_tasks: u64,
    /// Only a user who has unfinished jobs has an entry.
    pub backlogs: BTreeMap<UserName, Backlog>,
}

/// One user's unfinished jobs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Backlog {
    pub jobs: usize,
    /// Roughly how many bytes their commands, environments and sets of tasks take.
    pub weight: u64,
}

/// Which of the indexes a job is in.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct IndexFlags {
    wants_guaranteed: bool,
    wants_opportunistic: bool,
    is_unopened: bool,
    needs_master: bool,
    is_watched: bool,
    /// What the job adds to its owner's backlog, if it is unfinished.
    weight: Option<u64>,
}

impl Index {
    /// Puts the job in the indexes that it belongs in. This runs for every record, and nearly always finds nothing to do.
    pub fn update_job(&mut self, job: &mut Job) {
        let flags = IndexFlags {
            wants_guaranteed: job.could_use(Class::Guaranteed),
            wants_opportunistic: job.could_use(Class::Opportunistic),
            is_unopened: job.is_unopened(),
            needs_master: job.needs_master(),
            is_watched: job.is_watched(),
            weight: job.ended.is_none().then_some(job.weight),
        };
        if job.index_flags == flags {
            return;
        }
        if job.index_flags.weight != flags.weight {
            self.update_backlog(&job.owner, job.index_flags.weight, flags.weight);
        }
        match (job.index_flags.weight, flags.weight) {
            (None, Some(_)) => self.accounts.edit(job, |account| account.jobs += 1),
            (Some(_), None) => self.accounts.edit(job, |account| account.jobs -= 1),
            (None, None) | (Some(_), Some(_)) => {}
        }
        job.index_flags = flags;
        self.accounts.update_job(job);
        set_membership(&mut self.unopened, job.id, flags.is_unopened);
        set_membership(&mut self.need_master, job.id, flags.needs_master);
        set_membership(&mut self.watched, job.id, flags.is_watched);
    }

    /// Replaces what one job adds to a backlog.
    fn update_backlog(&mut self, owner: &UserName, before: Option<u64>, now: Option<u64>) {
        let backlog = self.backlogs.entry(owner.clone()).or_default();
        if let Some(weight) = before {
            backlog.jobs -= 1;
            backlog.weight -= weight;
        }
        if let Some(weight) = now {
            backlog.jobs += 1;
            backlog.weight += weight;
        }
        if backlog.jobs == 0 {
            self.backlogs.remove(owner);
        }
    }

    /// Enters all that an unfinished job waits for: other jobs, their tasks, and a time.
    pub fn add_dependencies(&mut self, job: &Job) {
        for other in &job.awaited {
            self.dependents.entry(*other).or_default().insert(job.id);
        }
        for (other, _) in job.awaited_tasks() {
            self.followers.entry(other).or_default().insert(job.id);
        }
        if let Some(time) = job.not_before() {
            self.postponed.insert((time, job.id));
        }
    }

    /// Undoes [`Self::add_dependencies`].
    pub fn remove_dependencies(&mut self, job: &Job) {
        for other in &job.awaited {
            remove_from(&mut self.dependents, *other, job.id);
        }
        for (other, _) in job.awaited_tasks() {
            remove_from(&mut self.followers, other, job.id);
        }
        if let Some(time) = job.not_before() {
            self.postponed.remove(&(time, job.id));
        }
    }
}

fn remove_from(sets: &mut BTreeMap<JobId, BTreeSet<JobId>>, key: JobId, job: JobId) {
    let Some(set) = sets.get_mut(&key) else { return };
    set.remove(&job);
    if set.is_empty() {
        sets.remove(&key);
    }
}

pub(crate) fn set_membership<T: Ord>(set: &mut BTreeSet<T>, item: T, is_member: bool) {
    if is_member {
        set.insert(item);
    } else {
        set.remove(&item);
    }
}

impl Ledger {
    /// Builds everything that a snapshot does not hold, and books its `containers`, which come in the order of their ids.
    pub(crate) fn reindex(&mut self, containers: impl Iterator<Item = Box<Container>>) {
        self.index = Index {
            receipts: self.receipts.iter().copied().collect(),
            finished_tasks: self.finished.iter().map(|id| self.jobs[id].counts().total()).sum(),
            ..Index::default()
        };
        // Containers of one job that follow each other, and have equal sizes, share them.
        let mut latest_sizes: BTreeMap<JobId, Arc<Sizes>> = BTreeMap::new();
        for mut container in containers {
            match latest_sizes.get(&container.attempt.job) {
                Some(sizes) if *sizes == container.sizes => container.sizes = Arc::clone(sizes),
                Some(_) | None => {
                    latest_sizes.insert(container.attempt.job, Arc::clone(&container.sizes));
                }
            }
            self.book(container);
        }
        for job in self.jobs.values_mut() {
            self.index.update_job(job);
            if job.ended.is_none() {
                self.index.add_dependencies(job);
            }
        }
        for node in self.nodes.values() {
            self.index.images.add(&node.name, &node.images);
            if let Some(reserved) = &node.reserved {
                self.index.reservations.insert((reserved.job, Some(node.name.clone())));
            }
        }
    }

    /// Enters a container in the ledger, in the sums of its node and its account, and in the indexes.
    pub(crate) fn book(&mut self, mut container: Box<Container>) {
        let job = self.jobs.get_mut(&container.attempt.job).expect("a container's job is in the ledger");
        container.is_lasting = job.is_lasting(container.attempt.index);
        container.is_in_gang = job.is_gang();
        let sizes = &container.sizes;
        self.nodes.get_mut(&container.node).add_container(&container);
        self.index.accounts.edit(job, |account| {
            account.charged[sizes.booked()] += sizes.charge();
            account.owed.0 += container.owed().0;
            account.containers += 1;
        });
        if container.is_growing() {
            self.index.growing.insert(container.id);
        }
        if container.stop.is_some() {
            self.index.stopping.insert(container.id);
        }
        if container.may_be_promoted() {
            job.progress.promotable.insert(container.id);
            self.index.update_job(job);
        }
        self.containers.0.insert(container.id, container);
    }

    /// Undoes [`Self::book`].
    pub(crate) fn unbook(&mut self, id: ContainerId) -> Box<Container> {
        let container = self.containers.0.remove(&id).expect("a record's container is in the ledger");
        let job = self.jobs.get_mut(&container.attempt.job).expect("a container's job is in the ledger");
        let sizes = &container.sizes;
        self.nodes.get_mut(&container.node).remove_container(&container);
        self.index.accounts.edit(job, |account| {
            account.charged[sizes.booked()] -= sizes.charge();
            account.owed.0 -= container.owed().0;
            account.containers -= 1;
        });
        self.index.growing.remove(&id);
        self.index.stopping.remove(&id);
        if job.progress.promotable.remove(&id) {
            self.index.update_job(job);
        }
        container
    }
}
