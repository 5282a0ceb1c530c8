//! Preempting for queues that have been below their minimum for longer than their grace.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use neap_ledger::{Job, Keeping, Ledger, Need, Node};
use neap_messages::{
    Class, ContainerId, Moment, QueueName, Resources,
    planner::{Reclaim, Reservation},
};
use neap_policy::victims::{self, Candidate, Harm};

use crate::round::Round;

/// A search for victims looks at every container, so after one that found none, the next waits this long.
const REST: Duration = Duration::from_secs(1);
/// For each queue, so many of its jobs that are entitled are tried.
const JOBS: usize = 8;

#[derive(Default)]
pub struct Reclaimer {
    short_since: BTreeMap<QueueName, Moment>,
    next_search: Moment,
}

impl Reclaimer {
    pub fn review(&mut self, round: &mut Round, now: Moment) {
        let (ledger, earlier) = (round.ledger, std::mem::take(&mut self.short_since));
        let mut overdue = Vec::new();
        for (name, queue) in ledger.queues_with_min() {
            let is_ours =
                |job: &&Job| name.covers(&job.spec.queue) && ledger.is_planned_by(&job.spec.queue, round.planner);
            let mut jobs = ledger.waiting(Class::Guaranteed).filter(is_ours).peekable();
            if jobs.peek().is_some() && queue.is_below_min(&ledger.charged(name, Class::Guaranteed)) {
                let since = *self.short_since.entry(name.clone()).or_insert(earlier.get(name).copied().unwrap_or(now));
                let is_due = now.since(since) >= queue.grace.duration() && now >= self.next_search;
                overdue.extend(is_due.then_some(jobs));
            }
        }
        // One at a time, since each changes what is due and what can be spared.
        if !overdue.is_empty() && round.is_settled() {
            let mut claims =
                overdue.into_iter().flat_map(|jobs| jobs.filter_map(|job| Some((job, claim(ledger, job)?))).take(JOBS));
            if !claims.any(|(job, (starved, need))| reclaim(round, job, &starved, &need)) {
                self.next_search = now + REST;
            }
        }
    }
}

/// The first of a job's tasks that lies within a minimum, and that nobody has been preempted for yet.
fn claim<'a>(ledger: &Ledger, job: &'a Job) -> Option<(QueueName, Need<'a>)> {
    let reservations = ledger.reserved_nodes(Some(job.id)).flat_map(|node| &node.reserved);
    let served: BTreeSet<_> = reservations.filter(|kept| kept.rank.entitled).map(|kept| kept.index).collect();
    job.asks.iter().filter(|(_, standing)| standing.placeable() > served.len() as u64).find_map(|(id, standing)| {
        let index = standing.waiting.iter().find(|index| !served.contains(index))?;
        let need = job.need(*id, &standing.ask, index, Class::Guaranteed)?;
        Some((ledger.entitled(&need)?, need.as_entitled()))
    })
}

fn reclaim(round: &mut Round, job: &Job, starved: &QueueName, need: &Need) -> bool {
    let ledger = round.ledger;
    let keeping = ledger.keeping();
    let nodes = ledger.nodes().values().filter(|node| need.may_reserve(node).is_ok());
    let options = nodes.filter_map(|node| Some((node, victims_on(ledger, keeping.clone(), node, need, starved)?)));
    options.min_by_key(|(_, victims)| Harm::of(victims)).is_some_and(|(node, victims)| {
        let victims: Vec<ContainerId> = victims.iter().map(|victim| victim.id).collect();
        let reservation = Reservation { node: node.name.clone(), waiter: need.waiter };
        round.reclaim(Reclaim { reservation, victims }, job.id, node, need.size.clone())
    })
}

/// The tasks to preempt so that `need` can start on `node`. `None` if the node cannot be cleared for it.
fn victims_on<'a>(
    ledger: &'a Ledger,
    mut keeping: Keeping,
    node: &Node,
    need: &Need,
    starved: &QueueName,
) -> Option<Vec<Candidate<'a>>> {
    let mut candidates = Vec::new();
    for container in node.containers.values().map(|id| &ledger.containers()[id]) {
        if container.stop.is_none() && container.sizes.booked() == Class::Guaranteed {
            let queue = &ledger.jobs()[&container.attempt.job].spec.queue;
            let size = container.sizes.charge();
            candidates.push(Candidate { id: container.id, priority: ledger.priority_of(container), size, queue });
        }
    }
    let staying: Resources = candidates.iter().map(|candidate| candidate.size).sum();
    let lacking = staying.plus(&need.size).minus(node.capacity());
    let take_from_queue = |candidate: &Candidate| {
        let container = &ledger.containers()[&candidate.id];
        let can_spare = keeping.can_spare(container, starved);
        if can_spare {
            keeping.take(container);
        }
        can_spare
    };
    victims::for_minimum(candidates, &lacking, |gone| ledger.limiting_after(need, gone), take_from_queue)
}
