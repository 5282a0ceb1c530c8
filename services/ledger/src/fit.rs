//! The one rule for what may go where. The planner plans by it, the scheduler commits by it, and `neap why` explains by
//! it, so the three cannot disagree.

use neap_messages::{
    Ask, AskId, NodeName, Resources, TaskIndex,
    node::NodeState,
    planner::{Grow, Misfit, Place, Rejection, Reservation, Waiter},
};

use serde::{Deserialize, Serialize};

use crate::{Container, Job, Ledger, Node};

/// What a waiting task, or a container's increase, asks of a node.
#[derive(Clone, Debug, PartialEq)]
pub struct Need<'a> {
    pub waiter: Waiter,
    pub rank: Rank,
    /// The only node that will do.
    pub node: Option<&'a NodeName>,
    /// Beyond what it has.
    pub size: Resources,
    /// What it has on that node already.
    pub has: Resources,
}

/// Higher goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rank {
    /// A paused container holds memory and does nothing with it, so its increase comes before any priority.
    pub paused: bool,
    pub priority: i32,
}

impl Rank {
    pub(crate) fn of(container: &Container, job: &Job) -> Self {
        Self { paused: container.sizes.applied().pause.is_some(), priority: job.spec.priority }
    }
}

impl Need<'_> {
    pub fn is_increase(&self) -> bool {
        matches!(self.waiter, Waiter::Increase { .. })
    }

    /// Paused containers may have overshot their sizes. That room is taken, but not for the others that are paused: if
    /// each had to wait for the overshoot of the rest, none might ever go on.
    fn free_on(&self, node: &Node) -> Resources {
        if self.rank.paused { node.capacity().minus(&node.allocated) } else { node.free() }
    }

    /// What is free on `node`, less what is reserved there for someone whom this cannot pass.
    pub fn room_on(&self, node: &Node) -> Resources {
        match &node.reserved {
            Some(kept) if kept.waiter != self.waiter && kept.rank >= self.rank && !self.rank.paused => {
                node.free().minus(&kept.wants)
            }
            Some(_) | None => self.free_on(node),
        }
    }

    /// Whether the node could take it if it were otherwise empty.
    fn suits(&self, node: &Node) -> Result<(), Misfit> {
        if self.node.is_some_and(|wanted| *wanted != node.name) {
            return Err(Misfit::Excluded);
        }
        if node.state != NodeState::Ready {
            return Err(Misfit::NotReady);
        }
        // What runs on a draining node may finish there, and may have to grow to do so.
        if node.drain.is_some() && !self.is_increase() {
            return Err(Misfit::Draining);
        }
        if node.set_aside.is_some() && !self.is_increase() {
            return Err(Misfit::SetAside);
        }
        // A hold or a neighbour will give its room back, so only the offer says what can never fit.
        match self.size.exceeds(&node.offered().minus(&self.has)) {
            Some(resource) => Err(Misfit::TooSmall { resource: resource.to_string() }),
            None => Ok(()),
        }
    }

    /// Whether it fits on `node`, beside `claimed`: what the caller means to put there first.
    pub fn fit(&self, node: &Node, claimed: &Resources) -> Result<(), Misfit> {
        self.suits(node)?;
        match self.size.exceeds(&self.free_on(node).minus(claimed)) {
            Some(resource) => Err(Misfit::Full { resource: resource.to_string() }),
            None if self.size.fits_in(&self.room_on(node).minus(claimed)) => Ok(()),
            None => Err(Misfit::Reserved),
        }
    }

    /// Whether room on `node` may be kept for it. A reservation lasts only as long as this holds.
    pub fn may_reserve(&self, node: &Node) -> Result<(), Misfit> {
        self.suits(node)?;
        if node.drain.is_some() {
            return Err(Misfit::Draining);
        }
        if let Some(resource) = self.size.exceeds(&node.capacity().minus(&self.has)) {
            return Err(Misfit::TooSmall { resource: resource.to_string() });
        }
        let outranked = node.reserved.as_ref().is_some_and(|kept| kept.waiter != self.waiter && kept.rank >= self.rank);
        if outranked { Err(Misfit::Reserved) } else { Ok(()) }
    }
}

impl Ledger {
    /// `None` if it waits for nothing that a planner could give it now.
    pub fn need(&self, waiter: Waiter) -> Option<Need<'_>> {
        match waiter {
            Waiter::Task { job, ask, index } => {
                let job = self.jobs.get(&job)?;
                let standing = job.asks.get(&ask).filter(|standing| standing.waiting.contains(index))?;
                (standing.placeable() > 0).then(|| job.need(ask, &standing.ask, index))
            }
            Waiter::Increase { container } => {
                let container = self.containers.get(&container).filter(|container| container.is_growing())?;
                Some(self.increase(container, &container.sizes.needed()))
                    .filter(|need| need.size != Resources::default())
            }
        }
    }

    /// What it takes for `container` to have `size`.
    pub fn increase<'a>(&self, container: &'a Container, size: &Resources) -> Need<'a> {
        let Container { id, node, sizes, attempt, .. } = container;
        let has = sizes.charge().clone();
        let rank = Rank::of(container, &self.jobs[&attempt.job]);
        Need { waiter: Waiter::Increase { container: *id }, rank, node: Some(node), size: size.minus(&has), has }
    }

    /// Whether a proposal holds against the state of this moment.
    pub fn check_place(&self, place: &Place) -> Result<(), Rejection> {
        let job = self.jobs.get(&place.job).filter(|job| job.ended.is_none()).ok_or(Rejection::JobGone)?;
        if job.master_generation() != place.master {
            return Err(Rejection::MasterReplaced);
        }
        if !job.awaits(place.ask, place.index, place.turn) {
            return Err(Rejection::NotWaiting);
        }
        let waiter = Waiter::Task { job: place.job, ask: place.ask, index: place.index };
        let need = self.need(waiter).ok_or(Rejection::ParallelLimit)?;
        let node = self.nodes.get(&place.node).ok_or(Rejection::UnknownNode)?;
        need.fit(node, &Resources::default()).map_err(|misfit| Rejection::Misfit { misfit })
    }

    pub fn check_grow(&self, Grow { container, version, size }: &Grow) -> Result<(), Rejection> {
        let container = self.containers.get(container).ok_or(Rejection::JobGone)?;
        let sizes = &container.sizes;
        if sizes.version() != *version {
            return Err(Rejection::StaleVersion);
        }
        let is_wanted = sizes.needed().fits_in(size) && size.fits_in(&sizes.wanted()) && size != sizes.granted();
        if !(container.is_growing() && is_wanted) {
            return Err(Rejection::NotWaiting);
        }
        let node = &self.nodes[&container.node];
        self.increase(container, size).fit(node, &Resources::default()).map_err(|misfit| Rejection::Misfit { misfit })
    }

    pub fn check_reserve(&self, Reservation { node, waiter }: &Reservation) -> Result<(), Rejection> {
        let need = self.need(*waiter).ok_or(Rejection::NotWaiting)?;
        if self.reservation_of(*waiter).is_some() {
            return Err(Rejection::ReservationChanged);
        }
        let node = self.nodes.get(node).ok_or(Rejection::UnknownNode)?;
        need.may_reserve(node).map_err(|misfit| Rejection::Misfit { misfit })
    }
}

impl Job {
    pub fn need<'a>(&self, id: AskId, ask: &'a Ask, index: TaskIndex) -> Need<'a> {
        Need {
            waiter: Waiter::Task { job: self.id, ask: id, index },
            rank: Rank { paused: false, priority: self.spec.priority },
            node: ask.node.as_ref(),
            size: self.first_size(ask, index),
            has: Resources::default(),
        }
    }
}
