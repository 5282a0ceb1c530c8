//! The nodes, and what is booked on each.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::{Bound, Index},
};

use neap_journal::{Capacity, GangPart};
use neap_messages::{
    Address, Class, ContainerId, Cpu, Generation, JobId, Memory, NodeName, Resources, TaskIndex, Token,
    capacity::{Drain, Supply, Terms},
    harvest::Harvest,
    image::NodeImages,
    node::{NodeState, Profile, Session},
    planner::Waiter,
    protection::ProtectionState,
    upgrade::{Build, Capabilities},
};
use rustc_hash::FxHashMap;

use crate::{Container, OwnPriority, Rank};

/// All nodes. They are found by a hash, since every record looks one up, and listed in the order of their names.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Nodes {
    by_name: FxHashMap<NodeName, Box<Node>>,
    names: BTreeSet<NodeName>,
}

impl Nodes {
    pub fn get(&self, name: &NodeName) -> Option<&Node> {
        self.by_name.get(name).map(Box::as_ref)
    }

    pub fn values(&self) -> impl Iterator<Item = &Node> {
        self.listed_from(None)
    }

    pub fn listed_from(&self, first: Option<&NodeName>) -> impl Iterator<Item = &Node> + use<'_> {
        let first = first.map_or(Bound::Unbounded, Bound::Included);
        self.names.range::<NodeName, _>((first, Bound::Unbounded)).map(|name| &self[name])
    }

    pub fn len(&self) -> usize {
        self.names.len()
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    pub(crate) fn get_mut(&mut self, name: &NodeName) -> &mut Node {
        self.by_name.get_mut(name).expect("a node that is named in the ledger is there")
    }

    pub(crate) fn remove(&mut self, name: &NodeName) {
        self.names.remove(name);
        self.by_name.remove(name);
    }

    pub(crate) fn get_or_add(&mut self, name: &NodeName, new: impl FnOnce() -> Node) -> &mut Node {
        self.names.insert(name.clone());
        self.by_name.entry(name.clone()).or_insert_with(|| new().into())
    }
}

impl Index<&NodeName> for Nodes {
    type Output = Node;

    fn index(&self, name: &NodeName) -> &Node {
        &self.by_name[name]
    }
}

impl FromIterator<Node> for Nodes {
    fn from_iter<I: IntoIterator<Item = Node>>(nodes: I) -> Self {
        let mut all = Self::default();
        for node in nodes {
            all.get_or_add(&node.name.clone(), || node);
        }
        all
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub name: NodeName,
    pub state: NodeState,
    pub profile: Profile,
    /// What its agent and keeper can do for a job that requires it. At level 1 no node has any.
    pub capabilities: Capabilities,
    /// What it last reported of its neighbours' protection. No decision rests on this.
    pub protection: Option<Box<ProtectionState>>,
    /// Where its tasks are reached.
    pub address: Option<Address>,
    /// What it has reported in this session.
    pub images: NodeImages,
    /// The id of the registration that began the session.
    pub request: Token,
    pub session: Session,
    pub generation: Generation,
    /// The node's own side of its capacity, as it last reported it. The settings in there may be older than `terms`.
    pub supply: Supply,
    /// The settings that are in force.
    pub terms: Terms,
    pub drain: Option<Drain>,
    /// The generation at which the node last had to hear of `terms` or `drain`.
    pub directed: Generation,
    /// Why it is given no work for now.
    pub set_aside: Option<String>,
    pub reserved: Option<Reserved>,
    pub harvest: Harvest,
    /// The capacity, as the latest record about the supply or the settings stated it.
    pub(crate) capacity: Capacity,
    /// The sum of the charges of its guaranteed containers.
    pub allocated: Resources,
    /// The sum of the charges of its opportunistic containers.
    pub opportunistic: Resources,
    /// What its paused guaranteed containers hold beyond their sizes.
    pub overshoot: Memory,
    /// What its guaranteed containers are expected to take beyond their sizes.
    pub expected_growth: Memory,
    pub(crate) promises: PromiseSums,
    /// Its containers, by the generation at which each last changed.
    pub containers: BTreeMap<Generation, ContainerId>,
}

/// What the rule for promised tops needs to know of a node's containers.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct PromiseSums {
    /// What its lasting guaranteed containers hold, or are promised if that is more.
    pub lasting: Resources,
    /// The part of `overshoot` that promised containers hold.
    pub promised_overshoot: Memory,
    /// How many of its guaranteed containers are neither promised a top nor lasting, and so will end or be restarted.
    pub ordinary: usize,
    /// How many of its containers have a promised top.
    pub promised: usize,
    /// Its guaranteed containers that are promised a top, or will not end by themselves, or not before others do.
    pub promised_or_lasting: BTreeSet<ContainerId>,
}

/// What becomes free on a node is kept for one waiter.
#[derive(Clone, Debug, PartialEq)]
pub struct Reserved {
    pub waiter: Waiter,
    pub job: JobId,
    pub index: TaskIndex,
    pub rank: Rank,
    pub wants: Resources,
    pub own: Option<OwnPriority>,
    pub gang: Option<GangPart>,
}

impl Reserved {
    /// Whether the room is kept for `waiter`. A gang's reservations are for any of its members.
    pub fn is_for(&self, waiter: Waiter) -> bool {
        let is_of_gang = self.gang.is_some() && matches!(waiter, Waiter::Task { job, .. } if job == self.job);
        self.waiter == waiter || is_of_gang
    }

    /// How many tasks will start in the room.
    pub(crate) fn tasks(&self) -> u64 {
        match &self.gang {
            Some(part) => part.members.len(),
            None => u64::from(matches!(self.waiter, Waiter::Task { .. })),
        }
    }

    /// Whether it counts against the limits of queues and users when `waiter` is held to those.
    ///
    /// A gang's may be past a limit. It does not keep the running tasks, for whose ends it waits, from growing.
    pub(crate) fn counts_against(&self, waiter: Option<Waiter>) -> bool {
        match waiter {
            Some(Waiter::Increase { .. }) if self.gang.is_some() => false,
            Some(waiter) => !self.is_for(waiter),
            None => true,
        }
    }
}

impl Node {
    pub fn capacity(&self) -> &Resources {
        &self.capacity.available
    }

    pub fn offered(&self) -> Resources {
        self.capacity.offered.clone()
    }

    /// The most that one container of `class` could ever have here.
    pub fn most_for(&self, class: Class) -> Resources {
        match class {
            Class::Guaranteed => self.offered(),
            Class::Opportunistic => self.terms.lending.thresholds().admit.of(&self.offered()),
        }
    }

    pub fn free(&self) -> Resources {
        self.capacity().minus(&self.allocated).minus(&Resources::new(Cpu(0), self.overshoot))
    }

    /// Whether its agent leaves a promised task paused. That is every agent but one of 0.1.0.
    ///
    /// A capability would not do. A node has none for a while if its announcement is lost, and a task that was placed then
    /// would go without its promise.
    pub fn keeps_promises(&self) -> bool {
        self.profile.version != Build::unstated().version
    }

    /// The memory that is free once every task has ended that will end by itself.
    pub(crate) fn beside_lasting(&self) -> Memory {
        Memory(self.capacity().mem.0.saturating_sub(self.promises.lasting.mem.0))
    }

    /// What its reservation holds so far.
    pub fn kept(&self) -> Resources {
        self.reserved.as_ref().map(|reserved| reserved.wants.meet(&self.free())).unwrap_or_default()
    }

    /// Whether messages of `session` speak for this node.
    pub fn is_in(&self, session: Session) -> bool {
        self.session == session && self.state != NodeState::Lost
    }

    pub(crate) fn next_generation(&mut self) -> Generation {
        self.generation = self.generation.next();
        self.generation
    }

    pub(crate) fn add_container(&mut self, container: &Container) {
        match container.sizes.booked() {
            Class::Guaranteed => {
                self.allocated += container.sizes.charge();
                self.overshoot.0 += container.sizes.overshoot().0;
                self.expected_growth.0 += container.expected_growth().0;
                self.promises.lasting += &lasting_room(container);
                if container.outlook.promised.is_some() {
                    self.promises.promised += 1;
                    self.promises.promised_overshoot.0 += container.sizes.overshoot().0;
                }
                if container.keeps_its_memory() || container.outlook.promised.is_some() {
                    self.promises.promised_or_lasting.insert(container.id);
                } else {
                    self.promises.ordinary += 1;
                }
            }
            Class::Opportunistic => self.opportunistic += container.sizes.charge(),
        }
        self.containers.insert(container.generation, container.id);
    }

    pub(crate) fn remove_container(&mut self, container: &Container) {
        match container.sizes.booked() {
            Class::Guaranteed => {
                self.allocated -= container.sizes.charge();
                self.overshoot.0 -= container.sizes.overshoot().0;
                self.expected_growth.0 -= container.expected_growth().0;
                self.promises.lasting -= &lasting_room(container);
                if container.outlook.promised.is_some() {
                    self.promises.promised -= 1;
                    self.promises.promised_overshoot.0 -= container.sizes.overshoot().0;
                }
                if !self.promises.promised_or_lasting.remove(&container.id) {
                    self.promises.ordinary -= 1;
                }
            }
            Class::Opportunistic => self.opportunistic -= container.sizes.charge(),
        }
        self.containers.remove(&container.generation);
    }
}

fn lasting_room(container: &Container) -> Resources {
    if !container.is_lasting {
        return Resources::default();
    }
    container.sizes.charge().plus(&Resources::new(Cpu(0), container.owed()))
}
