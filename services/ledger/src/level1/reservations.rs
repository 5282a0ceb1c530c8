//! What a reservation holds, and when it ends, by the fit rule as it is in neap 0.1.0.
//!
//! Of the rest of the ledger, this uses only state and its sums, such as what a queue has committed.

use neap_journal::{Rank, Record, Reserved};
use neap_messages::{
    AskId, Class, ContainerId, JobId, Memory, NodeName, Resources, TaskIndex, node::NodeState, planner::Waiter,
};

use super::first_size;
use crate::{Job, Ledger, Node, Sizes};

/// A paused container needs a sixteenth more than it uses in order to go on, and at least 4 MiB more.
const HEADROOM_DIVISOR: u64 = 16;
const LEAST_HEADROOM: Memory = Memory::mib(4);

/// What a waiter asks of the node that is reserved for it.
struct Need {
    reserved: Reserved,
    /// What it has on that node already.
    has: Resources,
    /// Whether the node is one that it may run on.
    is_allowed: bool,
}

/// The reservation that a record makes for `waiter`.
pub(super) fn reserve(ledger: &Ledger, node: &NodeName, waiter: Waiter, entitled: bool) -> Reserved {
    let need = need(ledger, &ledger.nodes[node], waiter, entitled);
    need.expect("a reservation is checked before it is recorded").reserved
}

/// The record that brings the node's reservation up to date, if it is out of date.
pub(super) fn review(ledger: &Ledger, name: &NodeName) -> Option<Record> {
    let node = &ledger.nodes[name];
    let before = Reserved::from(node.reserved.clone()?);
    match need(ledger, node, before.waiter, before.rank.entitled) {
        Some(need) if suits(node, &need) && !is_over_maximum(ledger, &need.reserved) => {
            if need.reserved == before {
                return None;
            }
            Some(Record::ReservationChanged { node: name.clone(), reserved: need.reserved })
        }
        _ => Some(Record::Unreserved { node: name.clone() }),
    }
}

/// `None` if the waiter no longer waits for guaranteed room.
fn need(ledger: &Ledger, node: &Node, waiter: Waiter, entitled: bool) -> Option<Need> {
    let mut need = match waiter {
        Waiter::Task { job, ask, index } => task_need(ledger.jobs.get(&job)?, ask, index, node)?,
        Waiter::Increase { container } => increase_need(ledger, container, node)?,
    };
    need.reserved.rank.entitled = entitled;
    Some(need)
}

fn task_need(job: &Job, ask: AskId, index: TaskIndex, node: &Node) -> Option<Need> {
    let open = job.asks.get(&ask)?;
    let range = job.range(&open.ask, index);
    if !open.waiting.contains(index) || !open.is_placeable() || !range.class.allows(Class::Guaranteed) {
        return None;
    }
    let waiter = Waiter::Task { job: job.id, ask, index };
    let rank = Rank { paused: false, entitled: false, priority: job.spec.priority };
    let is_its_node = open.ask.node.as_ref().is_none_or(|wanted| *wanted == node.name);
    Some(Need {
        reserved: Reserved {
            waiter,
            job: job.id,
            index,
            rank,
            wants: first_size(job, &range, index),
            own: None,
            gang: None,
        },
        has: Resources::default(),
        is_allowed: is_its_node && node.terms.lending.has_labels(&open.ask.node_labels),
    })
}

fn increase_need(ledger: &Ledger, id: ContainerId, node: &Node) -> Option<Need> {
    let container = ledger.containers.get(&id)?;
    let sizes = &container.sizes;
    let needed = needed_size(sizes);
    let wanted = sizes.range.clamp(&sizes.applied.wish).join(&needed);
    let wants_more = sizes.class != sizes.needed_class() || !wanted.fits_in(&sizes.granted);
    let is_growing = container.stop.is_none() && sizes.class == sizes.booked && wants_more;
    if !is_growing || sizes.needed_class() != Class::Guaranteed {
        return None;
    }
    let has = if sizes.booked == Class::Guaranteed { sizes.charge.clone() } else { Resources::default() };
    let wants = needed.join(&sizes.charge).minus(&has);
    if wants == Resources::default() {
        return None;
    }
    let job: JobId = container.attempt.job;
    let paused = sizes.applied.pause.is_some() && sizes.class == Class::Guaranteed;
    let rank = Rank { paused, entitled: false, priority: ledger.jobs[&job].spec.priority };
    let waiter = Waiter::Increase { container: id };
    Some(Need {
        reserved: Reserved { waiter, job, index: container.attempt.index, rank, wants, own: None, gang: None },
        has,
        is_allowed: container.node == node.name,
    })
}

fn needed_size(sizes: &Sizes) -> Resources {
    if let Some(pause) = sizes.applied.pause {
        let to_go_on = sizes.settled.mem().clamp(pause.used.plus_share(HEADROOM_DIVISOR, LEAST_HEADROOM));
        if to_go_on > sizes.applied.size.mem {
            return Resources { mem: to_go_on.max(sizes.granted.mem), ..sizes.granted.clone() };
        }
    }
    sizes.range.clamp(&sizes.granted).join(&sizes.granted)
}

fn suits(node: &Node, need: &Need) -> bool {
    let is_task = matches!(need.reserved.waiter, Waiter::Task { .. });
    let takes_work = node.state == NodeState::Ready && node.drain.is_none() && !(is_task && node.set_aside.is_some());
    let fits_in = |room: &Resources| need.reserved.wants.exceeds(&room.minus(&need.has)).is_none();
    need.is_allowed && takes_work && fits_in(&node.capacity.offered) && fits_in(&node.capacity.available)
}

fn is_over_maximum(ledger: &Ledger, reserved: &Reserved) -> bool {
    for queue in ledger.jobs[&reserved.job].spec.queue.lineage() {
        let max = &ledger.queue(&queue).max;
        if max.is_empty() {
            continue;
        }
        let mut has = ledger.committed(&queue, Some(reserved.waiter));
        if reserved.rank.entitled {
            has = has.minus(&ledger.leaving(&queue, &[]));
        }
        if !max.admit(&has, &reserved.wants) {
            return true;
        }
    }
    false
}
