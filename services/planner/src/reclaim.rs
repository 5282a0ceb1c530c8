//! Preempting for queues that have been below their minimum for longer than their grace.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use neap_ledger::{GangNeed, Job, Ledger, Minima, Need, Node, Part};
use neap_messages::{
    Class, ContainerId, JobId, Moment, QueueName, Resources, limits,
    planner::{Proposal, Reclaim, Reservation, ReserveGang},
};
use neap_policy::victims::{self, Candidate, Harm};

use crate::{claims::Claim, round::Round};

/// A search for victims looks at every container, so after one that found none, the next waits this long.
const SEARCH_BACKOFF: Duration = Duration::from_secs(1);
/// For each queue, a search tries at most this many of the jobs that lie within a minimum.
const JOBS_TRIED: usize = 8;

#[derive(Default)]
pub struct Reclaimer {
    /// The queues that are below their minimum and have work waiting, and since when.
    short_since: BTreeMap<QueueName, Moment>,
    next_search: Moment,
}

impl Reclaimer {
    /// Proposes at most one preemption, since each changes what is due and what can be spared.
    pub fn review<'a>(&mut self, round: &mut Round<'a>, now: Moment) {
        let overdue = self.overdue_queues(round, now);
        if overdue.is_empty() || now < self.next_search || !round.is_settled() {
            return;
        }
        let ledger = round.ledger;
        for queue in overdue {
            let entitled = waiting_jobs(round, queue).filter_map(|job| Entitled::first_of(job, ledger));
            for task in entitled.take(JOBS_TRIED) {
                if task.reclaim(round) {
                    return;
                }
            }
        }
        self.next_search = now + SEARCH_BACKOFF;
    }

    /// Notes which queues are short of their minimum, and returns those whose grace is over.
    fn overdue_queues<'a>(&mut self, round: &Round<'a>, now: Moment) -> Vec<&'a QueueName> {
        let ledger = round.ledger;
        let earlier = std::mem::take(&mut self.short_since);
        let mut overdue = Vec::new();
        for (name, queue) in ledger.queues_with_min() {
            let has_work = waiting_jobs(round, name).next().is_some();
            if has_work && queue.is_below_min(&ledger.charged(name, Class::Guaranteed)) {
                let since = earlier.get(name).copied().unwrap_or(now);
                self.short_since.insert(name.clone(), since);
                if now.since(since) >= queue.grace.duration() {
                    overdue.push(name);
                }
            }
        }
        overdue
    }
}

/// The jobs in or below `queue` that wait for guaranteed room, and that this planner may place. One job stands for its cohort.
fn waiting_jobs<'a>(round: &Round<'a>, queue: &'a QueueName) -> impl Iterator<Item = &'a Job> + use<'a> {
    let Round { ledger, cohorts, planner, .. } = *round;
    let within = cohorts.fronts(Class::Guaranteed).iter().filter(move |((name, _), _)| queue.covers(name));
    let jobs = within.flat_map(|(_, fronts)| fronts).map(move |(_, id)| &ledger.jobs()[id]);
    jobs.filter(move |job| job.is_gang() || ledger.is_planned_by(&job.spec.queue, planner))
}

/// A waiting task, or a gang, that lies within a queue's minimum, so that others may be preempted for it.
struct Entitled<'a> {
    job: JobId,
    need: Need<'a>,
    /// Set if the task is a whole gang.
    gang: Option<GangNeed<'a>>,
    /// The queue that has the minimum: the job's own, or one above it.
    starved: QueueName,
}

impl<'a> Entitled<'a> {
    /// The first such task of `job` for which nothing has been preempted yet.
    fn first_of(job: &'a Job, ledger: &Ledger) -> Option<Self> {
        let reservations = ledger.reserved_nodes(Some(job.id)).flat_map(|node| &node.reserved);
        let served: BTreeSet<_> = reservations.filter(|kept| kept.rank.entitled).map(|kept| kept.index).collect();
        if job.is_gang() {
            let is_unserved = job.is_waiting_gang() && served.is_empty();
            let gang = ledger.gang_need(job, Class::Guaranteed).filter(|_| is_unserved)?.as_entitled();
            let need = gang.whole();
            return Some(Self { job: job.id, starved: ledger.entitled(&need)?, need, gang: Some(gang) });
        }
        for (ask, progress) in &job.asks {
            if progress.placeable() > served.len() as u64
                && let Some(index) = progress.waiting.iter().find(|index| !served.contains(index))
                && let Some(need) = ledger.task_need(job, *ask, &progress.ask, index, Class::Guaranteed)
                && let Some(starved) = ledger.entitled(&need)
            {
                return Some(Self { job: job.id, need: need.as_entitled(), gang: None, starved });
            }
        }
        None
    }

    /// Proposes to clear the node where that does the least harm. Says whether anything was proposed.
    fn reclaim(&self, round: &mut Round<'a>) -> bool {
        let Self { job, need, gang, starved } = self;
        if let Some(gang) = gang {
            return reclaim_for_gang(round, gang, starved);
        }
        let ledger = round.ledger;
        let minima = ledger.minima();
        let nodes = ledger.nodes().values().filter(|node| need.may_reserve(node).is_ok());
        let options = nodes.filter_map(|node| Some((node, victims_on(ledger, minima.clone(), node, need, starved)?)));
        let Some((node, victims)) = least_harmful(ledger, options.collect()) else { return false };
        let reclaim = Reclaim {
            reservation: Reservation { node: node.name.clone(), waiter: need.waiter },
            victims: victims.iter().map(|victim| victim.id).collect(),
        };
        round.reclaim(reclaim, *job, node, need.size.clone())
    }
}

/// Clears the nodes on which one member costs the least first. Nobody is preempted unless all members then have room.
fn reclaim_for_gang<'a>(round: &mut Round<'a>, gang: &GangNeed<'a>, starved: &QueueName) -> bool {
    let ledger = round.ledger;
    let mut minima = ledger.minima();
    let clear = |minima: &Minima, need: &Need, node: &Node| {
        need.may_reserve(node).ok()?;
        victims_on(ledger, minima.clone(), node, need, starved)
    };
    let harm_on = |node: &'a Node| {
        let victims = clear(&minima, &gang.members[0].1, node)?;
        let priorities: Vec<_> =
            victims.iter().map(|victim| ledger.priorities_of(&ledger.containers()[&victim.id])).collect();
        Some((Harm::of(&priorities), node))
    };
    let mut nodes: Vec<(Harm, &Node)> = ledger.nodes().values().filter_map(harm_on).collect();
    nodes.sort_by_key(|(harm, _)| *harm);

    // Packing goes node by node, and the last members that it found room for on a node are the ones that go there.
    let mut victims: Vec<ContainerId> = Vec::new();
    let mut on_last_node: Option<(&Node, Vec<Candidate>)> = None;
    let parts: Vec<Part> = gang.pack(nodes.into_iter().map(|(_, node)| node), |need, node| {
        if let Some((_, chosen)) = on_last_node.take_if(|(last, _)| last.name != node.name) {
            for victim in chosen {
                minima.take(&ledger.containers()[&victim.id]);
                victims.push(victim.id);
            }
        }
        let Some(chosen) = clear(&minima, need, node) else { return false };
        on_last_node = Some((node, chosen));
        true
    });
    victims.extend(on_last_node.into_iter().flat_map(|(_, chosen)| chosen).map(|victim| victim.id));

    let Some(nodes) = gang.nodes_of(&parts).filter(|_| victims.len() <= limits::GANG_VICTIMS) else { return false };
    let reserve = ReserveGang::new(gang.job.id, nodes, Some(victims));
    if ledger.check_reserve_gang(&reserve).is_err() {
        return false;
    }
    let claim = Claim::on_parts(Proposal::ReserveGang(reserve), gang.job, Class::Guaranteed, &parts);
    round.claims.add(claim, round.room);
    true
}

/// Of the ways to clear a node, the one with the least harm. Users' own priorities choose only among the ways that
/// are as harmful as that, and cost the same users as many tasks.
fn least_harmful<'a>(
    ledger: &Ledger,
    mut options: Vec<(&'a Node, Vec<Candidate<'a>>)>,
) -> Option<(&'a Node, Vec<Candidate<'a>>)> {
    let cost = |victims: &[Candidate]| {
        let priorities: Vec<_> =
            victims.iter().map(|victim| ledger.priorities_of(&ledger.containers()[&victim.id])).collect();
        let owners: Vec<_> = priorities.iter().map(|task| task.owner).collect();
        (Harm::of(&priorities), owners, priorities.iter().map(|task| task.own).max())
    };
    let (harm, owners, _) = options.iter().map(|(_, victims)| cost(victims)).min_by_key(|(harm, ..)| *harm)?;
    options.retain(|(_, victims)| {
        let (other_harm, other_owners, _) = cost(victims);
        other_harm == harm && other_owners == owners
    });
    options.into_iter().min_by_key(|(_, victims)| cost(victims).2)
}

/// The tasks to preempt so that `need` can start on `node`. `None` if the node cannot be cleared for it.
fn victims_on<'a>(
    ledger: &'a Ledger,
    mut minima: Minima,
    node: &Node,
    need: &Need,
    starved: &QueueName,
) -> Option<Vec<Candidate<'a>>> {
    let mut guaranteed: Vec<_> = node.containers.values().map(|id| &ledger.containers()[id]).collect();
    guaranteed.retain(|container| container.stop.is_none() && container.sizes.booked() == Class::Guaranteed);
    let mut staying: Resources = guaranteed.iter().map(|container| container.sizes.charge()).sum();

    guaranteed.retain(|container| minima.can_spare(container, starved));
    let priorities: Vec<_> = guaranteed.iter().map(|container| ledger.priorities_of(container)).collect();
    let mut candidates = Vec::new();
    for (container, place) in guaranteed.into_iter().zip(victims::leaving_places(&priorities)) {
        let queue = &ledger.jobs()[&container.attempt.job].spec.queue;
        candidates.push(Candidate { id: container.id, priority: place, size: container.sizes.charge(), queue });
    }

    // Free room is of no use to a task that the node's promises keep out, so the tasks that bear on those go first.
    let mut victims = victims_for_promises(ledger, minima.clone(), node, need, starved, candidates.clone())?;
    for victim in &victims {
        minima.take(&ledger.containers()[&victim.id]);
        candidates.retain(|candidate| candidate.id != victim.id);
        staying -= victim.size;
    }

    let take_from_queue = |candidate: &Candidate| {
        let container = &ledger.containers()[&candidate.id];
        let can_spare = minima.can_spare(container, starved);
        if can_spare {
            minima.take(container);
        }
        can_spare
    };
    let lacking = staying.plus(&need.size).minus(node.capacity());
    let first_victims: Vec<ContainerId> = victims.iter().map(|victim| victim.id).collect();
    let full_queue = |others: &[ContainerId]| ledger.limiting_after(need, &[&first_victims, others].concat());
    victims.extend(victims::for_minimum(candidates, &lacking, full_queue, take_from_queue)?);
    Some(victims)
}

/// Just enough of `candidates` for `node` to keep its promises beside `need`. `None` if their queues cannot spare enough.
fn victims_for_promises<'a>(
    ledger: &Ledger,
    mut minima: Minima,
    node: &Node,
    need: &Need,
    starved: &QueueName,
    mut candidates: Vec<Candidate<'a>>,
) -> Option<Vec<Candidate<'a>>> {
    let mut stopping: Vec<ContainerId> = node.containers.values().copied().collect();
    stopping.retain(|id| ledger.containers()[id].stop.is_some());
    let is_safe_without = |victims: &[Candidate]| {
        let mut gone = stopping.clone();
        gone.extend(victims.iter().map(|victim| victim.id));
        need.would_be_safe_without(ledger, node, &gone)
    };

    candidates.sort_by_key(|candidate| victims::leaving_order(candidate.priority, candidate.id));
    let mut victims = Vec::new();
    while !is_safe_without(&victims) {
        let position = candidates.iter().position(|candidate| {
            let container = &ledger.containers()[&candidate.id];
            (container.keeps_its_memory() || container.outlook.promised.is_some())
                && minima.can_spare(container, starved)
        })?;
        minima.take(&ledger.containers()[&candidates[position].id]);
        victims.push(candidates.remove(position));
    }
    Some(victims::without_needless(victims, is_safe_without))
}
