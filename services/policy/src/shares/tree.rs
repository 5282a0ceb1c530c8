//! A walk down the tree of queues and users, which asks [`turns`] at each fork.

use std::collections::{BTreeMap, BTreeSet};

use neap_messages::{Class, JobId, QueueName, Resources, UserName, queue::Queue};

use super::turns::{self, Contender, MINIMUM_MET, Recent};

/// Each user in each queue who has, has lately had, or waits for anything.
pub type Members<'a, W> = BTreeMap<(&'a QueueName, &'a UserName), Member<W>>;

/// One user in one queue. `W` is whatever the caller needs to serve them.
pub struct Member<W> {
    pub used: Resources,
    pub recent: Recent,
    pub waiting: Option<Waiting<W>>,
}

pub struct Waiting<W> {
    /// The user's next job, and the resources that it asks for.
    pub next_job: JobId,
    pub wants: Resources,
    pub work: W,
}

impl<W> Default for Member<W> {
    fn default() -> Self {
        Self { used: Resources::default(), recent: Recent::default(), waiting: None }
    }
}

/// A part of the tree. Below the root are queues. Below a queue are its subqueues, and one branch for the jobs that
/// were submitted to the queue itself. Below that branch are the users, and only they have work.
pub struct Tree<'a, W> {
    /// `None` for a branch that is not a queue.
    queue: Option<&'a Queue>,
    used: Resources,
    recent: Recent,
    /// The resources that the next jobs in this branch ask for.
    wants: Resources,
    /// The oldest of the jobs that the users in this branch have next. `None` if nothing waits here.
    next_job: Option<JobId>,
    /// Only those in which something waits.
    branches: Vec<Self>,
    work: Option<W>,
}

impl<'a, W> Tree<'a, W> {
    pub fn new(members: Members<W>, settings: impl Fn(&QueueName) -> &'a Queue) -> Self {
        let mut users = BTreeMap::<&QueueName, Vec<Self>>::new();
        for ((queue, _), member) in members {
            users.entry(queue).or_default().push(Self::leaf(member));
        }
        // A name sorts after that of its parent, so in reverse each queue is complete before its parent is built.
        let names: BTreeSet<QueueName> = users.keys().flat_map(|queue| queue.lineage()).collect();
        let mut by_parent = BTreeMap::<Option<QueueName>, Vec<Self>>::new();
        for name in names.into_iter().rev() {
            let mut branches = by_parent.remove(&Some(name.clone())).unwrap_or_default();
            if let Some(users) = users.remove(&name) {
                branches.push(Self::fork(None, users));
            }
            by_parent.entry(name.parent()).or_default().push(Self::fork(Some(settings(&name)), branches));
        }
        Self::fork(None, by_parent.remove(&None).unwrap_or_default())
    }

    fn leaf(Member { used, recent, waiting }: Member<W>) -> Self {
        let mut leaf = Self { used, recent, ..Self::fork(None, Vec::new()) };
        if let Some(waiting) = waiting {
            leaf.wants = waiting.wants;
            leaf.next_job = Some(waiting.next_job);
            leaf.work = Some(waiting.work);
        }
        leaf
    }

    fn fork(queue: Option<&'a Queue>, mut branches: Vec<Self>) -> Self {
        let used = branches.iter().map(|branch| &branch.used).sum();
        let wants = branches.iter().map(|branch| &branch.wants).sum();
        let next_job = branches.iter().filter_map(|branch| branch.next_job).min();
        let mut recent = Recent::default();
        for branch in &branches {
            recent.add(&branch.recent);
        }
        branches.retain(|branch| branch.next_job.is_some());
        Self { queue, used, recent, wants, next_job, branches, work: None }
    }

    /// Offers users their turn, in order, until `serve` gives one some room, and returns that room. A user who gets nothing
    /// is not asked again.
    pub fn take_turn(
        &mut self,
        total: &Resources,
        class: Class,
        serve: &mut impl FnMut(&mut W) -> Option<Resources>,
    ) -> Option<Resources> {
        let given = loop {
            let Some(position) = self.neediest(total, class) else { break serve(self.work.as_mut()?)? };
            if let Some(given) = self.branches[position].take_turn(total, class, serve) {
                break given;
            }
            self.branches.swap_remove(position);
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
            weighted_share: turns::weighted_share(&self.used, &self.recent, total, weight),
            next_job: self.next_job.unwrap_or_default(),
        }
    }

    /// The lowest part of its minimum that this queue, or any queue below it, has.
    fn part_of_minimum(&self) -> f64 {
        let Some(queue) = self.queue else { return MINIMUM_MET };
        let own = turns::part_of_minimum(&queue.min, &self.used, &self.wants);
        self.branches.iter().map(Self::part_of_minimum).fold(own, f64::min)
    }
}
