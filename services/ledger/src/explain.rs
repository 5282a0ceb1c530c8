//! Why a job's tasks are not running, or do not have the size that is wanted for them.

use std::collections::BTreeMap;

use neap_messages::{
    AskId, Class, Memory, Resources, TaskIndex, limits,
    planner::Misfit,
    resize::{Holdup, SizeChange},
    view::{MisfitCount, Unused, Waiting},
};

use crate::{Container, Job, Ledger, Loads, Need, Node, PackedAsk};

/// One call of [`Ledger::why_each_waits`] begins no further job once it has held this many nodes against a need.
const MAX_NODE_CHECKS: usize = 100_000;

/// What the nodes were found to lack, so that jobs which need the same are held against them once.
#[derive(Default)]
struct Findings<'a> {
    known: Vec<(Vec<Need<'a>>, Option<Waiting>)>,
    node_checks: usize,
}

impl Ledger {
    /// Why the job's pending tasks are not running. `None` if nothing of the job waits.
    pub fn why_waiting(&self, job: &Job, loads: &Loads) -> Option<Waiting> {
        self.explain(job, loads, &mut Findings::default())
    }

    /// [`Self::why_waiting`] for each of `jobs`. The work is bounded, so the list may end early, but never before the first.
    pub fn why_each_waits(&self, jobs: &[&Job], loads: &Loads) -> Vec<Option<Waiting>> {
        let mut findings = Findings::default();
        let mut reasons = Vec::new();
        for job in jobs {
            reasons.push(self.explain(job, loads, &mut findings));
            if findings.node_checks >= MAX_NODE_CHECKS {
                break;
            }
        }
        reasons
    }

    fn explain<'a>(&self, job: &'a Job, loads: &Loads, findings: &mut Findings<'a>) -> Option<Waiting> {
        let counts = job.counts();
        if counts.pending == 0 {
            let is_idle = job.ended.is_none() && counts.running == 0;
            return if is_idle { Some(Waiting::Master) } else { None };
        }
        if let Some(why) = why_unopened(job) {
            return Some(why);
        }
        if job.is_waiting_gang() {
            findings.node_checks += self.nodes.len();
            return Some(self.gang_obstacle(job, loads).unwrap_or(Waiting::Planner));
        }
        for (id, open) in job.asks.iter().filter(|_| !job.is_gang()) {
            let Some(index) = open.waiting.iter().next() else { continue };
            if let Some(limit) = open.ask.max_parallel
                && open.placeable() == 0
            {
                return Some(Waiting::ParallelLimit { limit: limit.get() });
            }
            if let Some(obstacle) = self.obstacle(job, *id, &open.ask, index, loads, findings) {
                return Some(obstacle);
            }
            return Some(match self.planner_of(&job.spec.queue) {
                Some(planner) => Waiting::OwnPlanner { planner: planner.clone() },
                None => Waiting::Planner,
            });
        }
        Some(why_kept_back(job).unwrap_or_else(|| self.why_none_is_in_line(job, loads, findings)))
    }

    /// For a job that has pending tasks, none of which waits for room.
    fn why_none_is_in_line<'a>(&self, job: &'a Job, loads: &Loads, findings: &mut Findings<'a>) -> Waiting {
        if let Some(index) = job.unasked.iter().next()
            && let Some(obstacle) = self.obstacle(job, AskId(0), &job.spec.work, index, loads, findings)
        {
            obstacle
        } else if !job.progress.resting.is_empty() {
            Waiting::BackOff
        } else if job.asks.values().any(|open| open.placed > 0) {
            self.why_not_started(job)
        } else {
            Waiting::Master
        }
    }

    /// Of a large job, only the first containers are looked at.
    fn why_not_started(&self, job: &Job) -> Waiting {
        if job.options.image.is_none() {
            return Waiting::Starting;
        }
        for container in job.containers(None).take(limits::PAGE_ITEMS).map(|id| &self.containers[&id]) {
            if let Some(pull) = self.pull_for(container) {
                return Waiting::Pulling { node: container.node.clone(), done: pull.done, total: pull.total };
            }
        }
        Waiting::Starting
    }

    /// The limit of a queue, for all users or for each, that `need` would pass.
    pub(crate) fn limit_in_the_way(&self, need: &Need) -> Option<Waiting> {
        if let Some((_, limit)) = self.user_limit_now(need) {
            return Some(limit);
        }
        let queue = self.limiting(need, |_| Resources::default())?;
        let max = self.queue(&queue).max.clone();
        let allocated = self.committed(&queue, Some(need.waiter));
        Some(Waiting::QueueLimit { queue, max, allocated, size: need.for_queue() })
    }

    /// What keeps the task from being placed in any class that it will take, if anything does.
    fn obstacle<'a>(
        &self,
        job: &'a Job,
        id: AskId,
        ask: &'a PackedAsk,
        index: TaskIndex,
        loads: &Loads,
        findings: &mut Findings<'a>,
    ) -> Option<Waiting> {
        let mut within_limits = Vec::new();
        let mut queue_limit = None;
        for class in Class::ALL {
            let Some(need) = self.task_need(job, id, ask, index, class) else { continue };
            match self.limit_in_the_way(&need) {
                Some(limit) => queue_limit = Some(limit),
                None => within_limits.push(need),
            }
        }
        if within_limits.is_empty() { queue_limit } else { self.find_obstacle_on_nodes(within_limits, loads, findings) }
    }

    /// [`Self::obstacle_on_nodes`], from the `findings` if they have it.
    fn find_obstacle_on_nodes<'a>(
        &self,
        needs: Vec<Need<'a>>,
        loads: &Loads,
        findings: &mut Findings<'a>,
    ) -> Option<Waiting> {
        let is_same = |known: &[Need]| {
            known.len() == needs.len() && known.iter().zip(&needs).all(|(known, need)| self.fit_alike(known, need))
        };
        if let Some((_, obstacle)) = findings.known.iter().find(|(known, _)| is_same(known)) {
            return obstacle.clone();
        }
        let obstacle = self.obstacle_on_nodes(&needs, loads);
        findings.node_checks += self.nodes.len();
        findings.known.push((needs, obstacle.clone()));
        obstacle
    }

    /// Whether two needs fit every node alike. Who waits matters only to a reservation or a failed launch.
    fn fit_alike(&self, one: &Need, other: &Need) -> bool {
        one.size == other.size
            && one.launch_failures.is_none()
            && (one.own == other.own || self.index.reservations.is_empty())
            && *one == Need { waiter: one.waiter, own: one.own.clone(), ..other.clone() }
            && self.reservation_of(one.waiter).is_none()
            && self.reservation_of(other.waiter).is_none()
    }

    /// What keeps a task off every node, if anything does. It has a need for each class that it will take, and the
    /// answer is about the first.
    fn obstacle_on_nodes(&self, needs: &[Need], loads: &Loads) -> Option<Waiting> {
        let (need, other_needs) = needs.split_first()?;
        let nothing = Resources::default();
        let mut misfits: BTreeMap<Misfit, usize> = BTreeMap::new();
        let mut most_free = Resources::default();
        let mut largest = Resources::default();
        let mut usable = Vec::new();
        for node in self.nodes.values() {
            let Err(misfit) = need.fit(self, loads, node, &nothing) else { return None };
            if other_needs.iter().any(|other| other.fit(self, loads, node, &nothing).is_ok()) {
                return None;
            }
            if misfit.is_passing() || matches!(misfit, Misfit::TooSmall { .. }) {
                most_free = most_free.join(&need.room(self, loads, node).unwrap_or_default());
                largest = largest.join(&node.most_for(need.class));
                usable.push(node);
            }
            if misfit != Misfit::Excluded {
                *misfits.entry(misfit).or_default() += 1;
            }
        }
        if misfits.is_empty() {
            return Some(self.why_no_node_is_allowed(need));
        }
        let may_be_opportunistic = needs.iter().any(|need| need.class == Class::Opportunistic);
        Some(Waiting::NoRoom {
            size: need.size.clone(),
            nodes: misfits.into_iter().map(|(misfit, count)| MisfitCount { misfit, count }).collect(),
            most_free,
            largest,
            reserved: self.reservation_of(need.waiter).map(|node| node.name.clone()),
            unused: if may_be_opportunistic { self.most_unused(&usable, &need.size, loads) } else { None },
        })
    }

    pub(crate) fn why_no_node_is_allowed(&self, need: &Need) -> Waiting {
        if let Some(node) = need.node.or(need.choice.and_then(|choice| choice.only.first()))
            && self.nodes.get(node).is_none()
        {
            Waiting::NoSuchNode { node: node.clone() }
        } else if let Some(labels) = need.labels {
            Waiting::NoSuchLabels { labels: labels.clone() }
        } else {
            Waiting::NoNodes
        }
    }

    /// The node whose unused room comes closest to `size`.
    fn most_unused(&self, nodes: &[&Node], size: &Resources, loads: &Loads) -> Option<Box<Unused>> {
        let unused = |node: &&Node| Some(Unused { node: node.name.clone(), headroom: loads.headroom(self, node)? });
        let shortfall = |unused: &Unused| size.minus(&unused.headroom.room).dominant_share(size);
        nodes.iter().filter_map(unused).min_by(|a, b| shortfall(a).total_cmp(&shortfall(b))).map(Box::new)
    }

    /// Why a container does not have the size that is wanted for it. `used` is its measured memory, which the ledger
    /// does not have.
    pub fn holdup(&self, container: &Container, used: Option<Memory>, loads: &Loads) -> Option<Holdup> {
        if container.stop.is_some() {
            return None;
        }
        let sizes = &container.sizes;
        let node = &self.nodes[&container.node];
        let need = self.increase(container, &container.needed(), sizes.needed_class());
        if container.is_growing() && need.size != Resources::default() {
            let pause = sizes.applied().pause;
            if let Some(queue) = self.limiting_queue(&need) {
                return Some(Holdup::Queue { queue, pause });
            }
            let fit = need.fit(self, loads, node, &Resources::default());
            if container.promise_in_pause().is_some() || fit == Err(Misfit::Promised) {
                return Some(Holdup::Promise { node: node.name.clone(), pause, lacks: self.short_of_promises(node) });
            }
            let reserved = self.reservation_of(need.waiter).is_some();
            let free = need.room(self, loads, node).unwrap_or_default();
            return Some(Holdup::Room { node: node.name.clone(), free, lacks: need.size, reserved, pause });
        }
        if sizes.applied().cramped && sizes.applied().version == sizes.version() {
            return Some(Holdup::Use { used, target: sizes.granted().mem });
        }
        if sizes.is_settled() { None } else { Some(Holdup::Node { node: node.name.clone() }) }
    }

    /// The containers, of one task or of all, that were asked to have `size` and do not have it yet.
    pub fn awaiting<'a>(
        &'a self,
        job: &'a Job,
        index: Option<TaskIndex>,
        size: &'a SizeChange,
    ) -> impl Iterator<Item = &'a Container> {
        let waits = |container: &&Container| {
            let size = self.with_tops_of(&job.spec.queue, size, container.sizes.range());
            container.stop.is_none() && container.sizes.awaits(&size)
        };
        job.containers(index).map(|id| &self.containers[&id]).filter(waits)
    }
}

fn why_unopened(job: &Job) -> Option<Waiting> {
    let Some(&other) = job.awaited.first() else { return Some(Waiting::NotBefore { time: job.not_before()? }) };
    Some(if job.spec.after.contains(&other) {
        Waiting::After { job: other }
    } else if job.options.after_failure.contains(&other) {
        Waiting::AfterFailure { job: other }
    } else {
        Waiting::AfterAny { job: other }
    })
}

fn why_kept_back(job: &Job) -> Option<Waiting> {
    let index = job.asks.values().find_map(|open| open.kept_back.iter().next())?;
    if job.is_suspended(index) {
        return Some(Waiting::Suspended);
    }
    let (other, _) = job.awaited_tasks().find(|(_, awaited)| awaited.contains(index))?;
    Some(Waiting::AfterEach { job: other })
}
