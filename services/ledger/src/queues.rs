//! The tree of queues: what each has, and the rules for its maximum and its minimum.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use neap_messages::{
    Class, Code, ContainerId, JobId, Memory, PeerName, ProfileName, QueueName, Refusal, Resources, TaskIndex,
    planner::{Reclaim, Rejection, Reservation, Waiter},
    queue::Queue,
    queue_rules::QueueRules,
    resize::{Axis, SizeChange, SizeRange, Span},
};
use neap_policy::queue_rules::Rules;

use crate::{Container, Job, Ledger, Need, Reserved};

/// The settings of a queue that nobody has set. The queue `default` exists from the start, with these.
static UNSET: LazyLock<Queue> = LazyLock::new(Queue::default);

impl Ledger {
    pub fn queue_names(&self) -> Vec<QueueName> {
        let mut names: Vec<QueueName> = self.queues.keys().cloned().chain([QueueName::default()]).collect();
        names.sort();
        names.dedup();
        names
    }

    pub fn has_queue(&self, name: &QueueName) -> bool {
        *name == QueueName::default() || self.queues.contains_key(name)
    }

    pub fn count_queues(&self) -> usize {
        self.queues.len() + usize::from(!self.queues.contains_key(&QueueName::default()))
    }

    pub fn queue(&self, name: &QueueName) -> &Queue {
        self.queues.get(name).unwrap_or(&UNSET)
    }

    /// The rules that a queue names itself.
    pub fn own_rules(&self, name: &QueueName) -> QueueRules {
        self.rules.get(name).cloned().unwrap_or_default()
    }

    /// The rules of a queue and of those above it.
    pub fn rules_of(&self, queue: &QueueName) -> Rules<'_> {
        if self.rules.is_empty() {
            return Rules::default();
        }
        Rules(queue.lineage().filter_map(|name| self.rules.get_key_value(&name)).collect())
    }

    /// The most CPU and memory of one task in a queue. Where no queue names a figure, it is an open top.
    pub fn largest_task_in(&self, queue: &QueueName) -> Resources {
        let mut largest = Resources::new(Axis::OPEN, Axis::OPEN);
        for (_, rules) in self.rules_of(queue).0 {
            largest = rules.max_task.cap(&largest);
        }
        largest
    }

    /// `range`, with each open top closed at the queue's largest task, but not below what the task `has` already.
    ///
    /// A container gets this range. Its job's stays open, since a top that a job names is promised.
    pub(crate) fn close_tops(&self, queue: &QueueName, mut range: SizeRange, has: &Resources) -> SizeRange {
        if self.rules.is_empty() {
            return range;
        }
        let top = self.largest_task_in(queue).join(has).join(&range.least);
        if range.max_cpu == Some(Axis::OPEN) {
            range.max_cpu = Some(top.cpu);
        }
        if range.max_mem == Some(Axis::OPEN) {
            range.max_mem = Some(top.mem);
        }
        range
    }

    /// `asked`, as it stands in the `range` of one of the queue's containers, where [`Self::close_tops`] has closed it.
    pub fn with_tops_of(&self, queue: &QueueName, asked: &SizeChange, range: &SizeRange) -> SizeChange {
        fn closed<T: Axis>(mut asked: Span<T>, top: Option<T>, largest: T) -> Span<T> {
            if asked.max == Some(T::OPEN) && top >= Some(largest) {
                asked.max = top;
            }
            asked
        }
        let largest = self.largest_task_in(queue);
        let cpu = asked.cpu().map(|cpu| closed(cpu, range.max_cpu, largest.cpu));
        let mem = asked.mem().map(|mem| closed(mem, range.max_mem, largest.mem));
        SizeChange::new(cpu, mem).in_class(asked.class)
    }

    /// The sizes that a job's tasks may go back to if the request for `size` is withdrawn, on the axes that it names.
    pub fn restored_by_withdrawal(&self, job: &Job, index: Option<TaskIndex>, size: &SizeChange) -> Vec<SizeChange> {
        let mut restored = Vec::new();
        for id in job.containers(index) {
            restored.push(self.containers[&id].sizes.standstill(size));
        }
        if index.is_none() {
            let mut before = vec![job.progress.resized.before];
            before.extend(job.progress.exceptions.values().map(|exception| exception.resized.before));
            for open in job.asks.values() {
                for range in before.iter().map(|change| open.ask.size.with(change)) {
                    restored
                        .push(SizeChange::new(size.cpu().and(Some(range.cpu())), size.mem().and(Some(range.mem()))));
                }
            }
        }
        restored
    }

    pub fn must_have_queue(&self, name: &QueueName) -> Result<(), Refusal> {
        if self.has_queue(name) {
            return Ok(());
        }
        Err(Code::NotFound.because(format!(
            "there is no queue named {name}: `neap queues` lists them, and `neap queue set {name}` creates it"
        )))
    }

    /// A queue that names no planner has that of the queue above it.
    pub fn planner_of(&self, queue: &QueueName) -> Option<&PeerName> {
        queue.lineage().find_map(|name| self.queue(&name).planner.as_ref())
    }

    pub fn is_planned_by(&self, queue: &QueueName, planner: &PeerName) -> bool {
        self.planner_of(queue).is_none_or(|named| named == planner)
    }

    pub fn queues_with_min(&self) -> impl Iterator<Item = (&QueueName, &Queue)> {
        self.queues.iter().filter(|(_, queue)| !queue.min.is_empty())
    }

    pub fn profiles(&self) -> &BTreeMap<ProfileName, SizeRange> {
        &self.profiles
    }

    /// The sizes of the containers in a queue and those below it.
    pub fn charged(&self, queue: &QueueName, class: Class) -> Resources {
        self.accounts().within(queue).map(|account| &account.charged[class]).sum()
    }

    /// The lowest maximum of memory of a queue and those above it, for all users together or for each.
    pub fn most_memory_in(&self, queue: &QueueName) -> Memory {
        let for_all = queue.lineage().filter_map(|queue| self.queue(&queue).max.mem);
        let for_each = self.rules_of(queue).0.into_iter().filter_map(|(_, rules)| rules.max_user.mem);
        for_all.chain(for_each).min().unwrap_or(Memory::MAX)
    }

    /// The guaranteed containers in a queue and those below it, each with its promised top if it has one.
    pub fn charged_or_promised(&self, queue: &QueueName) -> Resources {
        let mut sum = Resources::default();
        for account in self.accounts().within(queue) {
            sum += &account.charged_or_promised();
        }
        sum
    }

    /// The same for one job.
    pub(crate) fn charged_or_promised_to(&self, job: &Job) -> Resources {
        let mut sum = Resources::default();
        for container in job.containers(None).map(|id| &self.containers[&id]) {
            if container.sizes.booked() == Class::Guaranteed {
                sum += container.sizes.charge();
                sum.mem.0 += container.owed().0;
            }
        }
        sum
    }

    /// What counts against a queue's maximum: guaranteed containers, and the reservations of all but `except`.
    ///
    /// A promised top counts in full. Otherwise the queue's tasks could all be paused at its maximum.
    pub fn committed(&self, queue: &QueueName, except: Option<Waiter>) -> Resources {
        let mut committed = self.charged_or_promised(queue);
        for kept in self.reserved_nodes(None).flat_map(|node| &node.reserved) {
            if kept.counts_against(except) && queue.covers(&self.jobs[&kept.job].spec.queue) {
                committed += &self.reserved_beyond_promise(kept);
            }
        }
        committed
    }

    /// What a reservation wants, less the memory that is counted already as its container's promised top.
    pub(crate) fn reserved_beyond_promise(&self, kept: &Reserved) -> Resources {
        let mut wants = kept.wants.clone();
        if let Waiter::Increase { container } = kept.waiter
            && let Some(container) = self.containers.get(&container)
        {
            wants.mem.0 = wants.mem.0.saturating_sub(container.owed().0);
        }
        wants
    }

    /// The queue that `need` would take past its maximum, beside `claimed`: what the caller means to add to each first.
    pub fn limiting(&self, need: &Need, claimed: impl Fn(&QueueName) -> Resources) -> Option<QueueName> {
        if need.class == Class::Opportunistic || self.queues.is_empty() {
            return None;
        }
        self.job_of(need.waiter)?.spec.queue.lineage().find(|name| {
            let max = &self.queue(name).max;
            !max.is_empty()
                && !max.admit(&self.committed(name, Some(need.waiter)).plus(&claimed(name)), &need.for_queue())
        })
    }

    /// As [`Self::limiting`], but once `victims` are gone, and the containers that have been told to stop.
    pub fn limiting_after(&self, need: &Need, victims: &[ContainerId]) -> Option<QueueName> {
        self.job_of(need.waiter)?.spec.queue.lineage().find(|name| {
            let max = &self.queue(name).max;
            if max.is_empty() {
                return false;
            }
            let has = self.committed(name, Some(need.waiter)).minus(&self.leaving(name, victims));
            !max.admit(&has, &need.for_queue())
        })
    }

    /// The queue that would be past its maximum if the job, with its containers, moved to `queue`.
    pub fn limiting_move(&self, job: &Job, queue: &QueueName) -> Option<QueueName> {
        let moved = self.charged_or_promised_to(job);
        let mut entered = queue.lineage().filter(|name| !name.covers(&job.spec.queue));
        entered.find(|name| !self.queue(name).max.admit(&self.committed(name, None), &moved))
    }

    /// What a queue will get back from its containers that have been told to stop, and from `victims`.
    pub fn leaving(&self, queue: &QueueName, victims: &[ContainerId]) -> Resources {
        let mut leaving = Resources::default();
        for id in self.index.stopping.iter().chain(victims) {
            let container = &self.containers[id];
            let Container { sizes, attempt, .. } = container;
            if sizes.booked() == Class::Guaranteed && queue.covers(&self.jobs[&attempt.job].spec.queue) {
                leaving += sizes.charge();
                leaving.mem.0 += container.owed().0;
            }
        }
        leaving
    }

    pub(crate) fn check_limit(&self, need: &Need) -> Result<(), Rejection> {
        match self.limiting_queue(need) {
            Some(queue) => Err(Rejection::QueueLimit { queue }),
            None => Ok(()),
        }
    }

    /// The queue whose maximum, or whose limit for each user, is in the way of `need`.
    pub(crate) fn limiting_queue(&self, need: &Need) -> Option<QueueName> {
        self.limiting(need, |_| Resources::default()).or_else(|| Some(self.user_limit_now(need)?.0))
    }

    pub(crate) fn job_of(&self, waiter: Waiter) -> Option<&Job> {
        self.jobs.get(&match waiter {
            Waiter::Task { job, .. } => job,
            Waiter::Increase { container } => self.containers.get(&container)?.attempt.job,
        })
    }

    /// The queue, the task's own or one above it, within whose minimum `need` lies. Nobody is preempted for a user who
    /// is at their limit.
    pub fn entitled(&self, need: &Need) -> Option<QueueName> {
        if self.user_limit_now(need).is_some() {
            return None;
        }
        self.job_of(need.waiter)?.spec.queue.lineage().find(|name| {
            let queue = self.queue(name);
            if !queue.min.concern(&need.size) {
                return false;
            }
            let has = self.committed(name, Some(need.waiter));
            queue.is_below_min(&has) && queue.min.admit(&has, &need.for_queue())
        })
    }

    /// What each queue that has a minimum would be left with, once the containers that have been told to stop are gone.
    pub fn minima(&self) -> Minima<'_> {
        let has = self.queues_with_min().map(|(name, _)| (name, self.charged(name, Class::Guaranteed)));
        let mut minima = Minima { ledger: self, has: has.collect(), gangs_taken: BTreeSet::new() };
        for id in &self.index.stopping {
            minima.take(&self.containers[id]);
        }
        minima
    }

    /// Returns the reservation to make, and the queue for whose minimum it is.
    pub fn check_reclaim(
        &self,
        Reclaim { reservation, victims }: &Reclaim,
    ) -> Result<(Reserved, QueueName), Rejection> {
        let Reservation { node, waiter } = reservation;
        let need = self.need(*waiter).filter(|need| !need.is_increase()).ok_or(Rejection::NotWaiting)?;
        let node = self.nodes.get(node).ok_or(Rejection::UnknownNode)?;
        need.as_entitled().may_reserve(node).map_err(|misfit| Rejection::Misfit { misfit })?;
        if self.reservation_of(*waiter).is_some_and(|node| node.reserved.iter().any(|kept| kept.rank.entitled)) {
            return Err(Rejection::ReservationChanged);
        }
        let starved = self.check_victims(&need, victims, |victim| victim.node == node.name)?;
        Ok((self.reservation_for(need.as_entitled()), starved))
    }

    /// Whether `victims` may be preempted for `need`. Returns the queue for whose minimum that is.
    pub(crate) fn check_victims(
        &self,
        need: &Need,
        victims: &[ContainerId],
        is_in_the_way: impl Fn(&Container) -> bool,
    ) -> Result<QueueName, Rejection> {
        let starved = self.entitled(need).ok_or(Rejection::NotEntitled)?;
        let mut minima = self.minima();
        for (position, id) in victims.iter().enumerate() {
            let victim = self.containers.get(id).ok_or(Rejection::NotEntitled)?;
            let is_repeated = victims[..position].contains(id);
            if is_repeated || !is_in_the_way(victim) || !minima.can_spare(victim, &starved) {
                return Err(Rejection::NotEntitled);
            }
            minima.take(victim);
        }
        match self.limiting_after(need, victims) {
            Some(queue) => Err(Rejection::QueueLimit { queue }),
            None => Ok(starved),
        }
    }
}

/// What each queue that has a minimum is left with, as victims are chosen one by one.
#[derive(Clone)]
pub struct Minima<'a> {
    ledger: &'a Ledger,
    has: BTreeMap<&'a QueueName, Resources>,
    gangs_taken: BTreeSet<JobId>,
}

impl Minima<'_> {
    /// Whether `victim` may be preempted for the queue `starved`. Preemption never takes a queue below its own minimum,
    /// so what one queue gets back, no other can claim in turn.
    pub fn can_spare(&self, victim: &Container, starved: &QueueName) -> bool {
        let queue = &self.ledger.jobs[&victim.attempt.job].spec.queue;
        if victim.stop.is_some() || victim.sizes.booked() != Class::Guaranteed || starved.covers(queue) {
            return false;
        }
        let size = &self.cost_of(victim);
        for (name, has) in &self.has {
            // A queue above both of them loses nothing.
            let loses = name.covers(queue) && !name.covers(starved);
            let settings = self.ledger.queue(name);
            if loses && settings.min.concern(size) && settings.is_below_min(&has.minus(size)) {
                return false;
            }
        }
        true
    }

    /// Counts `victim` as gone.
    pub fn take(&mut self, victim: &Container) {
        if victim.sizes.booked() != Class::Guaranteed {
            return;
        }
        let queue = &self.ledger.jobs[&victim.attempt.job].spec.queue;
        let cost = self.cost_of(victim);
        for (name, has) in &mut self.has {
            if name.covers(queue) {
                *has -= &cost;
            }
        }
        if victim.is_in_gang {
            self.gangs_taken.insert(victim.attempt.job);
        }
    }

    /// What the victim's queue loses. The first member of a gang to be taken costs all of them, and the others nothing.
    fn cost_of(&self, victim: &Container) -> Resources {
        if !victim.is_in_gang {
            return victim.sizes.charge().clone();
        }
        if self.gangs_taken.contains(&victim.attempt.job) {
            return Resources::default();
        }
        let members =
            self.ledger.jobs[&victim.attempt.job].containers(None).map(|id| &self.ledger.containers[&id].sizes);
        members.filter(|sizes| sizes.booked() == Class::Guaranteed).map(|sizes| sizes.charge()).sum()
    }
}
