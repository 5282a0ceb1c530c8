//! The one rule for what may go where. The planner plans by it, the scheduler commits by it, and `neap why` explains by
//! it, so the three cannot disagree.

use std::{collections::BTreeMap, time::Duration};

use neap_messages::{
    Class, Label, Memory, NodeName, Resource, Resources,
    node::NodeState,
    planner::{Grow, Misfit, Place, Rejection, Reservation, Waiter},
    upgrade::{Capabilities, Capability, NodeChoice},
};
use neap_policy::sizes::FirstMemory;

use crate::{Container, LaunchFailures, Ledger, Loads, Node, OwnPriority, Promise, Rank, Record, Reserved};

/// What a waiting task, or a container's increase, asks of a node.
#[derive(Clone, Debug, PartialEq)]
pub struct Need<'a> {
    pub waiter: Waiter,
    pub rank: Rank,
    pub own: OwnPriority,
    /// See [`Ledger::own_priority_passes_reservations`].
    pub passes_own: bool,
    pub class: Class,
    /// The only node that will do.
    pub node: Option<&'a NodeName>,
    pub labels: Option<&'a BTreeMap<Label, Label>>,
    /// Nodes that it is kept to, or kept off.
    pub choice: Option<&'a NodeChoice>,
    /// Capabilities that the node must have.
    pub requires: Option<&'a Capabilities>,
    /// Nodes that could not launch tasks of its ask.
    pub launch_failures: Option<&'a LaunchFailures>,
    /// The room that it needs, beyond what it has.
    pub size: Resources,
    /// What it has on that node already.
    pub has: Resources,
    /// For a task with a range of memory, what it starts with and is expected to grow to.
    pub first: FirstMemory,
    pub promise: Option<Promise>,
    /// It will not end by itself, or not before the rest of its gang. So no promise may count on its memory coming back.
    pub is_lasting: bool,
    /// How many tasks it stands for. That is more than one only for members of a gang.
    pub tasks: u32,
    /// The longest that it can keep its room. It is known only while some node is reserved, since nothing else depends on it.
    pub longest_run: Option<Duration>,
    /// It will have ended before the gang for which the node is reserved can start.
    pub passes_reservation: bool,
}

impl Need<'_> {
    pub fn is_increase(&self) -> bool {
        matches!(self.waiter, Waiter::Increase { .. })
    }

    /// Whether some nodes will not do for it, however much room they have.
    pub fn is_constrained(&self) -> bool {
        self.node.is_some()
            || self.choice.is_some()
            || self.labels.is_some()
            || self.requires.is_some()
            || self.launch_failures.is_some()
    }

    /// Whether it fits nowhere if `other` fits nowhere, both being free to go to any node.
    pub fn is_as_hard_as(&self, other: &Self) -> bool {
        let top = |need: &Self| need.promise.map(|promise| promise.top);
        let is_untried = |need: &Self| need.promise.is_some_and(|promise| promise.is_untried);
        let passes_no_more =
            !self.passes_own || (self.own.owner == other.own.owner && self.own.priority <= other.own.priority);
        self.class == other.class
            && self.rank <= other.rank
            && passes_no_more
            && other.size.fits_in(&self.size)
            && top(self) >= top(other)
            // A top that no node offers is cut, and may then be easier to promise than a lower one.
            && (top(self) == top(other) || self.promise.is_none_or(|promise| promise.least_offer == promise.top))
            && is_untried(self) >= is_untried(other)
            && self.is_lasting >= other.is_lasting
            && self.longest_run.unwrap_or(Duration::MAX) >= other.longest_run.unwrap_or(Duration::MAX)
            && self.heeds_expected_growth() >= other.heeds_expected_growth()
    }

    /// What it adds to its queue. A promised top counts there in full from the start.
    pub fn for_queue(&self) -> Resources {
        let Some(Promise { top, .. }) = self.promise else { return self.size.clone() };
        let before = if self.is_increase() { self.has.mem.max(top) } else { Memory(0) };
        let after = Memory(self.has.mem.0 + self.size.mem.0).max(top);
        Resources { mem: Memory(after.0 - before.0), ..self.size.clone() }
    }

    /// The same need, with the rank that it has once others are preempted for it.
    #[must_use]
    pub fn as_entitled(&self) -> Self {
        Self { rank: Rank { entitled: true, ..self.rank }, ..self.clone() }
    }

    /// Whether `node` has the name and the labels that are asked for.
    pub fn allows(&self, node: &Node) -> bool {
        self.node.is_none_or(|wanted| *wanted == node.name)
            && self.choice.is_none_or(|choice| choice.allows(&node.name))
            && self.labels.is_none_or(|labels| node.terms.lending.has_labels(labels))
    }

    /// Whether `node` is one that it asks for, and is large enough, whatever state that node is in.
    pub fn could_ever_use(&self, node: &Node) -> bool {
        self.allows(node) && self.lacked_on(node).is_none() && self.size.fits_in(&node.most_for(self.class))
    }

    /// Whether `node` could not launch this task, or too many of its siblings, and is not to be tried again yet.
    fn passes_over(&self, node: &Node) -> bool {
        let (Waiter::Task { index, .. }, Some(failures)) = (self.waiter, self.launch_failures) else { return false };
        failures.get(&node.name).is_some_and(|failure| failure.is_passed_over && failure.holds_for(index))
    }

    /// A capability that it requires, and that `node` does not have.
    fn lacked_on(&self, node: &Node) -> Option<&Capability> {
        self.requires?.iter().find(|capability| !node.capabilities.contains(capability))
    }

    /// Paused containers may have overshot their sizes. That room is taken, but not for the others that are paused: if
    /// each had to wait for the overshoot of the rest, none might ever go on.
    ///
    /// The overshoot of promised containers is lent only as a last resort, since the node may then have to kill one.
    fn free_on(&self, node: &Node) -> Resources {
        if !self.rank.paused {
            return node.free();
        }
        let mut free = node.capacity().minus(&node.allocated);
        let is_last_resort = self.promise.is_some() && node.promises.ordinary == 0;
        if !is_last_resort {
            // Its own overshoot is part of the increase that it needs.
            let own = self.promise.map_or(0, |promise| promise.overshoot.0);
            free.mem.0 = free.mem.0.saturating_sub(node.promises.promised_overshoot.0.saturating_sub(own));
        }
        free
    }

    /// The node's reservation, if that is for another waiter which this one does not outrank.
    pub(crate) fn reservation_ahead<'n>(&self, node: &'n Node) -> Option<&'n Reserved> {
        let reserved = node.reserved.as_ref()?;
        let their_own = if self.passes_own { reserved.own.as_ref() } else { None };
        let is_above = self.rank.is_above(&self.own, reserved.rank, their_own);
        if reserved.is_for(self.waiter) || is_above || self.passes_reservation {
            return None;
        }
        Some(reserved)
    }

    /// What is free on `node`, less what is reserved there for a waiter that is ahead. A paused container passes any.
    pub(crate) fn room_on(&self, node: &Node) -> Resources {
        match self.reservation_ahead(node) {
            Some(reserved) if !self.rank.paused => node.free().minus(&reserved.wants),
            Some(_) | None => self.free_on(node),
        }
    }

    /// Tasks that are sized by their kind leave each other the room that they are expected to grow into.
    fn heeds_expected_growth(&self) -> bool {
        self.first.expected > Memory(0)
    }

    /// Whether `node` is being cleared for it, for the sake of its queue's minimum.
    pub(crate) fn is_entitled_to(&self, node: &Node) -> bool {
        node.reserved.as_ref().is_some_and(|kept| kept.is_for(self.waiter) && kept.rank.entitled)
    }

    fn lacks_for_expected_growth(&self, node: &Node, claimed: &Resources) -> Memory {
        if !self.heeds_expected_growth() || self.is_entitled_to(node) {
            return Memory(0);
        }
        let room = self.room_on(node).minus(claimed).mem;
        Memory((self.size.mem.0 + node.expected_growth.0).saturating_sub(room.0))
    }

    /// What a guaranteed task lacks on `node`, and would have if other tasks there ended.
    pub fn lacks_on(&self, ledger: &Ledger, node: &Node) -> Resources {
        let nothing = Resources::default();
        let mut lacks = self.size.minus(&node.free());
        lacks.mem = lacks.mem.max(self.lacks_for_expected_growth(node, &nothing));
        lacks.mem = lacks.mem.max(self.lacks_for_promises(ledger, node, &nothing));
        lacks
    }

    /// Whether the node could take it if it were otherwise empty.
    pub(crate) fn suits(&self, node: &Node) -> Result<(), Misfit> {
        if !self.allows(node) {
            return Err(Misfit::Excluded);
        }
        if node.state != NodeState::Ready {
            return Err(Misfit::NotReady);
        }
        if let Some(capability) = self.lacked_on(node) {
            return Err(Misfit::Lacks { capability: capability.clone() });
        }
        // What runs on a draining node may finish there, and may have to grow to do so.
        if node.drain.is_some() && !self.is_increase() {
            return Err(Misfit::Draining);
        }
        if node.set_aside.is_some() && !self.is_increase() {
            return Err(Misfit::SetAside);
        }
        if self.passes_over(node) {
            return Err(Misfit::LaunchFailed);
        }
        // A hold or a neighbour will give its room back, so only the offer says what can never fit.
        if self.promise.is_some_and(|promise| promise.least_offer > node.offered().mem) {
            return Err(Misfit::TooSmall { resource: Resource::Memory.to_string() });
        }
        match self.size.exceeds(&node.most_for(self.class).minus(&self.has)) {
            Some(resource) => Err(Misfit::TooSmall { resource: resource.to_string() }),
            None => Ok(()),
        }
    }

    /// What it could have on `node`. Reserved room is unused, so it is open to opportunistic work.
    pub fn room(&self, ledger: &Ledger, loads: &Loads, node: &Node) -> Option<Resources> {
        match self.class {
            Class::Guaranteed => Some(self.room_on(node)),
            Class::Opportunistic => loads.headroom(ledger, node).map(|headroom| headroom.room),
        }
    }

    /// Whether it fits on `node`, beside `claimed`: what the caller means to put there first.
    pub fn fit(&self, ledger: &Ledger, loads: &Loads, node: &Node, claimed: &Resources) -> Result<(), Misfit> {
        if self.ends_in_time(ledger, loads, node) {
            return Self { passes_reservation: true, ..self.clone() }.fit(ledger, loads, node, claimed);
        }
        self.suits(node)?;
        let room = self.room(ledger, loads, node).ok_or(Misfit::Unmeasured)?;
        let Some(resource) = self.size.exceeds(&room.minus(claimed)) else {
            return self.leaves_room_to_grow(ledger, node, claimed);
        };
        Err(match self.class {
            Class::Opportunistic => Misfit::InUse { resource: resource.to_string() },
            Class::Guaranteed => match self.size.exceeds(&self.free_on(node).minus(claimed)) {
                Some(resource) => Misfit::Full { resource: resource.to_string() },
                None => Misfit::Reserved,
            },
        })
    }

    /// For a need that fits in the room that is free: whether the node's tasks can still grow as they must.
    fn leaves_room_to_grow(&self, ledger: &Ledger, node: &Node, claimed: &Resources) -> Result<(), Misfit> {
        if self.class == Class::Opportunistic {
            Ok(())
        } else if self.lacks_for_expected_growth(node, claimed) > Memory(0) {
            Err(Misfit::Expected)
        } else if self.lacks_for_promises(ledger, node, claimed) > Memory(0) {
            Err(Misfit::Promised)
        } else {
            Ok(())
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
        if self.reservation_ahead(node).is_some() { Err(Misfit::Reserved) } else { Ok(()) }
    }
}

impl Ledger {
    /// The guaranteed room that `waiter` waits for. `None` if it waits for none that a planner could give it now,
    /// as a gang's member does not by itself.
    pub fn need(&self, waiter: Waiter) -> Option<Need<'_>> {
        match waiter {
            Waiter::Task { job, ask, index } => {
                let job = self.jobs.get(&job).filter(|job| !job.is_gang())?;
                let open = job.asks.get(&ask)?;
                if !open.waiting.contains(index) || !open.is_placeable() {
                    return None;
                }
                self.task_need(job, ask, &open.ask, index, Class::Guaranteed)
            }
            Waiter::Increase { container } => {
                let container = self.containers.get(&container).filter(|container| container.is_growing())?;
                let need = self.increase(container, &container.needed(), container.sizes.needed_class());
                if need.class == Class::Guaranteed && need.size != Resources::default() { Some(need) } else { None }
            }
        }
    }

    /// What it takes for `container` to have `size` in `class`.
    pub fn increase<'a>(&self, container: &'a Container, size: &Resources, class: Class) -> Need<'a> {
        let Container { id, node, sizes, attempt, .. } = container;
        let mut has = if class == sizes.booked() { sizes.charge().clone() } else { Resources::default() };
        if class == Class::Opportunistic {
            // Its overshoot is part of the node's use already.
            has.mem.0 += sizes.overshoot().0;
        }
        Need {
            waiter: Waiter::Increase { container: *id },
            rank: self.rank_of_increase(container),
            own: self.jobs[&attempt.job].own_priority(),
            passes_own: self.own_priority_passes_reservations(&self.jobs[&attempt.job]),
            class,
            node: Some(node),
            labels: None,
            choice: None,
            requires: None,
            launch_failures: None,
            size: size.join(sizes.charge()).minus(&has),
            has,
            first: FirstMemory::default(),
            promise: container.outlook.promised.map(|top| Promise {
                top,
                least_offer: Memory(0),
                is_untried: false,
                overshoot: sizes.overshoot(),
            }),
            is_lasting: container.keeps_its_memory(),
            tasks: 1,
            longest_run: None,
            passes_reservation: false,
        }
    }

    /// Whether a proposal holds against the state of this moment. Returns the record of the placement.
    pub fn check_place(&self, place: &Place, loads: &Loads) -> Result<Record, Rejection> {
        let job = self.jobs.get(&place.job).filter(|job| job.ended.is_none()).ok_or(Rejection::JobGone)?;
        if job.is_gang() {
            return Err(Rejection::NotWholeGang);
        }
        if job.master_generation() != place.master {
            return Err(Rejection::MasterReplaced);
        }
        if !job.awaits(place.ask, place.index, place.turn) {
            return Err(Rejection::NotWaiting);
        }
        let open = &job.asks[&place.ask];
        if !open.is_placeable() {
            return Err(Rejection::ParallelLimit);
        }
        let need = self.task_need(job, place.ask, &open.ask, place.index, place.class).ok_or(Rejection::NotWaiting)?;
        let node = self.nodes.get(&place.node).ok_or(Rejection::UnknownNode)?;
        self.check_fit(&need, node, loads)?;
        Ok(self.placement(place, &need, need.size_on(self, node, &Resources::default())))
    }

    pub fn check_grow(&self, Grow { container, version, size, class }: &Grow, loads: &Loads) -> Result<(), Rejection> {
        let container = self.containers.get(container).ok_or(Rejection::JobGone)?;
        let sizes = &container.sizes;
        if sizes.version() != *version {
            return Err(Rejection::StaleVersion);
        }
        let can_grow = container.stop.is_none() && sizes.class() == sizes.booked();
        let is_wanted = match (sizes.class(), *class) {
            (Class::Opportunistic, Class::Guaranteed) => sizes.range().class.allows(*class),
            (has, class) => has == class && size != sizes.granted(),
        };
        let is_in_range = sizes.granted().fits_in(size) && size.fits_in(&sizes.wanted());
        if !can_grow || !is_wanted || !is_in_range {
            return Err(Rejection::NotWaiting);
        }
        self.check_fit(&self.increase(container, size, *class), &self.nodes[&container.node], loads)
    }

    fn check_fit(&self, need: &Need, node: &Node, loads: &Loads) -> Result<(), Rejection> {
        self.check_limit(need)?;
        need.fit(self, loads, node, &Resources::default()).map_err(|misfit| Rejection::Misfit { misfit })
    }

    /// Returns the reservation to make.
    pub fn check_reserve(&self, Reservation { node, waiter }: &Reservation) -> Result<Reserved, Rejection> {
        let need = self.need(*waiter).ok_or(Rejection::NotWaiting)?;
        if self.reservation_of(*waiter).is_some() {
            return Err(Rejection::ReservationChanged);
        }
        let node = self.nodes.get(node).ok_or(Rejection::UnknownNode)?;
        self.check_limit(&need)?;
        need.may_reserve(node).map_err(|misfit| Rejection::Misfit { misfit })?;
        if need.awaits_its_turn(self, node) {
            return Err(Rejection::Misfit { misfit: Misfit::Promised });
        }
        Ok(self.reservation_for(need))
    }
}
