//! When a large task gets a reservation, and when any reservation is given up.
//!
//! Reserved room is idle, so a task gets some only if that will help: smaller tasks that began after it was seen waiting
//! are all that keeps it off a node. If older ones are in its way, holding the small ones back would gain nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Duration,
};

use neap_ledger::{Container, Ledger, Need, Node};
use neap_messages::{Class, ContainerId, Moment, NodeName, Resources, planner::Waiter};

use crate::{TICK, round::Round};

/// A task's reservation is given up after this long without progress, or after as long as the task had waited for it.
/// So it outlasts the tasks in its way in the end, however long they are.
const PATIENCE: Duration = Duration::from_secs(30);
/// One review looks at no more than this many waiting tasks, and nodes.
const WAITERS: usize = 256;
const NODES: usize = 32;

#[derive(Default)]
pub struct Reserver {
    last_review: Option<Moment>,
    /// Nodes that have changed since they were last looked at.
    changed: BTreeSet<NodeName>,
    waits: BTreeMap<Waiter, Wait>,
}

struct Wait {
    since: Moment,
    /// Later containers have overtaken it.
    last_container: ContainerId,
    /// The most that its reservation has held, and since when.
    progress: Option<(Resources, Moment)>,
}

impl Reserver {
    pub fn notice(&mut self, nodes: impl Iterator<Item = NodeName>) {
        self.changed.extend(nodes);
    }

    pub fn review(&mut self, round: &mut Round, now: Moment) {
        if self.last_review.is_some_and(|last| now.since(last) < TICK / 2) {
            return;
        }
        self.last_review = Some(now);
        let (ledger, mut earlier) = (round.ledger, mem::take(&mut self.waits));
        let mut recall = |waiter| {
            earlier.remove(&waiter).unwrap_or(Wait {
                since: now,
                last_container: ledger.last_container(),
                progress: None,
            })
        };
        let mut served = BTreeSet::new();
        for (node, reserved) in ledger.reserved_nodes(None).filter_map(|node| Some((node, node.reserved.as_ref()?))) {
            let pointless = match reserved.waiter {
                Waiter::Task { job, ask, .. } => {
                    served.insert((job, ask));
                    let wait = self.waits.entry(reserved.waiter).or_insert(recall(reserved.waiter));
                    let is_being_cleared =
                        reserved.rank.entitled && guaranteed(ledger, node).any(|it| it.stop.is_some());
                    wait.is_stalled(node.kept(), now) && !is_being_cleared
                }
                Waiter::Increase { .. } => {
                    ledger.need(reserved.waiter).is_some_and(|need| is_deadlocked(ledger, &need, node))
                }
            };
            if pointless {
                // It starts afresh, so what is in its way now will not count as having overtaken it.
                self.waits.remove(&reserved.waiter);
                round.unreserve(reserved.waiter, reserved.job, node);
            }
        }
        let changed = std::iter::from_fn(|| self.changed.pop_first()).take(NODES);
        let mut nodes: Vec<&Node> = changed.filter_map(|name| ledger.nodes().get(&name)).collect();
        let asks = ledger
            .waiting(Class::Guaranteed)
            .flat_map(|job| job.asks.iter().map(move |(id, standing)| (job, *id, standing)));
        for (job, id, standing) in asks.filter(|(job, id, _)| !served.contains(&(job.id, *id))).take(WAITERS) {
            let first = standing.waiting.iter().next();
            let Some(need) = first.and_then(|index| job.need(id, &standing.ask, index, Class::Guaranteed)) else {
                continue;
            };
            let wait = Wait { progress: None, ..recall(need.waiter) };
            // That search is quick unless it has to try every node's labels.
            let is_stuck = !nodes.is_empty() && (need.labels.is_some() || !round.could_place(&need));
            let found =
                nodes.iter().position(|node| is_stuck && is_overtaken(ledger, &need, node, wait.last_container));
            if let Some(position) = found.filter(|position| round.reserve(&need, job.id, nodes[*position])) {
                nodes.swap_remove(position);
            }
            self.waits.insert(need.waiter, wait);
        }
    }
}

impl Wait {
    fn is_stalled(&mut self, kept: Resources, now: Moment) -> bool {
        let (most, since) = self.progress.get_or_insert((Resources::default(), now));
        if !kept.fits_in(most) {
            (*most, *since) = (most.join(&kept), now);
        }
        now.since(*since) >= PATIENCE.max(since.since(self.since))
    }
}

fn guaranteed<'a>(ledger: &'a Ledger, node: &'a Node) -> impl Iterator<Item = &'a Container> {
    let all = node.containers.values().map(|id| &ledger.containers()[id]);
    all.filter(|container| container.sizes.booked() == Class::Guaranteed)
}

fn is_overtaken(ledger: &Ledger, need: &Need, node: &Node, last_container: ContainerId) -> bool {
    let lacks = need.size.minus(&node.free());
    if last_container == ledger.last_container() || lacks == Resources::default() || need.may_reserve(node).is_err() {
        return false;
    }
    // One that is as large where the node is short had merely come earlier.
    let is_smaller = |size: &Resources| need.size.minus(size).meet(&lacks) != Resources::default();
    let overtakers = guaranteed(ledger, node).filter(|container| {
        container.id > last_container && ledger.jobs()[&container.attempt.job].spec.priority <= need.rank.priority
    });
    let sizes: Vec<&Resources> = overtakers.map(|container| container.sizes.charge()).collect();
    sizes.iter().any(|size| is_smaller(size)) && lacks.fits_in(&sizes.into_iter().sum())
}

/// Whether an increase could have its room only from containers that wait for an increase themselves. Keeping room for
/// it could then leave that room idle for ever. Paused containers are exempt, since their wait has a deadline.
pub fn is_deadlocked(ledger: &Ledger, need: &Need, node: &Node) -> bool {
    let waiting =
        guaranteed(ledger, node).filter(|container| !container.sizes.needed().fits_in(container.sizes.charge()));
    let held: Resources = waiting.map(|container| container.sizes.charge()).sum();
    !need.rank.paused && !need.size.fits_in(&node.capacity().minus(&held))
}
