//! When a large task gets a reservation, and when any reservation is given up.
//!
//! Reserved room is idle, so a task gets a reservation only if it has been *overtaken*: smaller tasks that started
//! while it was waiting are all that keeps it off a node. If older tasks are in its way, holding small ones back gains
//! nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Duration,
};

use neap_ledger::{Container, Job, Ledger, Need, Node};
use neap_messages::{AskId, Class, ContainerId, JobId, Moment, NodeName, Resources, planner::Waiter};

use crate::{TICK, round::Round};

/// A task's reservation is given up after this long without progress, or after as long as the task had waited before,
/// if that is longer. So in the end a reservation outlasts the tasks in its way, however long they run.
const PATIENCE: Duration = Duration::from_secs(30);
/// One review looks at no more than this many waiting tasks.
const WAITERS_REVIEWED: usize = 256;
/// One review looks at no more than this many changed nodes.
const NODES_REVIEWED: usize = 32;

#[derive(Default)]
pub struct Reserver {
    last_review: Option<Moment>,
    /// Nodes that have changed since they were last reviewed.
    changed: BTreeSet<NodeName>,
    waits: Waits,
}

type Waits = BTreeMap<Waiter, Wait>;

pub struct Wait {
    since: Moment,
    /// The newest container when the wait began. Containers with a higher id have started during the wait.
    last_container: ContainerId,
    /// `None` unless the task has a reservation.
    progress: Option<Progress>,
}

/// The most that a reservation has held.
struct Progress {
    most: Resources,
    reached: Moment,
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
        // Each step carries over the waits that still go on. The others are forgotten.
        let mut earlier = mem::take(&mut self.waits);
        self.give_up_pointless(round, &mut earlier, now);
        round.review_gang_reservations();
        self.reserve_for_overtaken(round, &mut earlier, now);
    }

    fn give_up_pointless(&mut self, round: &mut Round, earlier: &mut Waits, now: Moment) {
        let ledger = round.ledger;
        for node in ledger.reserved_nodes(None) {
            let Some(reserved) = node.reserved.as_ref().filter(|reserved| reserved.gang.is_none()) else { continue };
            let is_pointless = match reserved.waiter {
                Waiter::Task { .. } => {
                    let wait = earlier.remove(&reserved.waiter).unwrap_or_else(|| Wait::new(ledger, now));
                    let wait = self.waits.entry(reserved.waiter).or_insert(wait);
                    let victims_are_leaving =
                        reserved.rank.entitled && guaranteed(ledger, node).any(|container| container.stop.is_some());
                    wait.is_stalled(&node.kept(), now) && !victims_are_leaving
                }
                Waiter::Increase { .. } => {
                    ledger.need(reserved.waiter).is_some_and(|need| is_deadlocked(ledger, &need, node))
                }
            };
            if is_pointless {
                // The wait starts afresh, so the tasks that are in the way now will not count as overtakers.
                self.waits.remove(&reserved.waiter);
                round.unreserve(reserved.waiter, reserved.job, node);
            }
        }
    }

    /// Looks at the first waiting task of each ask that has no reservation.
    fn reserve_for_overtaken(&mut self, round: &mut Round, earlier: &mut Waits, now: Moment) {
        let ledger = round.ledger;
        let changed = std::iter::from_fn(|| self.changed.pop_first()).take(NODES_REVIEWED);
        let mut nodes: Vec<&Node> = changed.filter_map(|name| ledger.nodes().get(&name)).collect();

        let reserved_for = asks_with_reservation(ledger);
        let jobs = ledger.waiting(Class::Guaranteed).filter(|job| !job.is_gang());
        let asks = jobs.flat_map(|job| job.asks.keys().map(move |ask| (job, *ask)));
        for (job, ask) in asks.filter(|(job, ask)| !reserved_for.contains(&(job.id, *ask))).take(WAITERS_REVIEWED) {
            let Some(need) = first_waiting(ledger, job, ask) else { continue };
            let mut wait = earlier.remove(&need.waiter).unwrap_or_else(|| Wait::new(ledger, now));
            wait.forget_progress();
            // The search for a free node is skipped for a task with labels, a choice of nodes or required capabilities, since
            // it could have to try every node.
            let is_choosy = need.labels.is_some() || need.choice.is_some() || need.requires.is_some();
            let may_be_stuck = !nodes.is_empty() && (is_choosy || !round.could_place(&need));
            if may_be_stuck
                && let Some(position) = nodes.iter().position(|node| wait.is_overtaken(ledger, job, &need, node))
                && round.reserve(&need, job.id, nodes[position])
            {
                nodes.swap_remove(position);
            }
            self.waits.insert(need.waiter, wait);
        }
    }
}

impl Wait {
    pub fn new(ledger: &Ledger, now: Moment) -> Self {
        Self { since: now, last_container: ledger.last_container(), progress: None }
    }

    pub fn forget_progress(&mut self) {
        self.progress = None;
    }

    /// Notes what the reservation holds now, and says whether that has not grown for too long.
    pub fn is_stalled(&mut self, kept: &Resources, now: Moment) -> bool {
        let progress = self.progress.get_or_insert(Progress { most: Resources::default(), reached: now });
        if !kept.fits_in(&progress.most) {
            progress.most = progress.most.join(kept);
            progress.reached = now;
        }
        let waited_before = progress.reached.since(self.since);
        now.since(progress.reached) >= PATIENCE.max(waited_before)
    }

    /// Whether `need` would fit on `node` but for the tasks that started there during this wait, one of them smaller.
    fn is_overtaken(&self, ledger: &Ledger, job: &Job, need: &Need, node: &Node) -> bool {
        let none_has_started = self.last_container == ledger.last_container();
        if none_has_started || need.may_reserve(node).is_err() {
            return false;
        }
        let lacks = need.lacks_on(ledger, node);
        let overtakers = guaranteed(ledger, node).filter(|container| {
            container.id > self.last_container
                && !ledger.outranks(&ledger.jobs()[&container.attempt.job], job, need.rank)
        });
        let mut held = Resources::default();
        let mut smaller = Vec::new();
        for container in overtakers {
            held += container.sizes.charge();
            // A task counts as smaller only if it asks for less of a resource that is lacking. Any other task took room
            // that would also have done for the waiting one, so it did not jump the line: its turn came first.
            if need.size.minus(container.sizes.charge()).meet(&lacks) != Resources::default() {
                smaller.push(container.id);
            }
        }
        if smaller.is_empty() || !lacks.fits_in(&held) {
            return false;
        }
        // Tasks of its own kind may be a little smaller, but are due the same memory. If promises to those are what keeps
        // it waiting, holding other tasks back gains nothing.
        smaller.retain(|id| !job.has_kind_of(&ledger.jobs()[&ledger.containers()[id].attempt.job]));
        need.would_be_safe_without(ledger, node, &smaller)
    }
}

fn asks_with_reservation(ledger: &Ledger) -> BTreeSet<(JobId, AskId)> {
    let mut asks = BTreeSet::new();
    for reserved in ledger.reserved_nodes(None).flat_map(|node| &node.reserved) {
        if let Waiter::Task { job, ask, .. } = reserved.waiter {
            asks.insert((job, ask));
        }
    }
    asks
}

/// The guaranteed room that the first waiting task of an ask needs.
fn first_waiting<'a>(ledger: &Ledger, job: &'a Job, ask: AskId) -> Option<Need<'a>> {
    let progress = &job.asks[&ask];
    let index = progress.waiting.iter().next()?;
    ledger.task_need(job, ask, &progress.ask, index, Class::Guaranteed)
}

fn guaranteed<'a>(ledger: &'a Ledger, node: &'a Node) -> impl Iterator<Item = &'a Container> {
    let all = node.containers.values().map(|id| &ledger.containers()[id]);
    all.filter(|container| container.sizes.booked() == Class::Guaranteed)
}

/// Whether an increase could have its room only from containers that wait for an increase themselves. Keeping room for
/// it could then leave that room idle for ever. Paused containers are exempt, since their wait has a deadline, or is covered by
/// a promise.
pub fn is_deadlocked(ledger: &Ledger, need: &Need, node: &Node) -> bool {
    let waiting =
        guaranteed(ledger, node).filter(|container| !container.sizes.needed().fits_in(container.sizes.charge()));
    let held: Resources = waiting.map(|container| container.sizes.charge()).sum();
    !need.rank.paused && !need.size.fits_in(&node.capacity().minus(&held))
}
