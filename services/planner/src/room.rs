//! The room that each node has for each class, and the choice of a node for a task.

use std::{collections::BTreeSet, mem};

use neap_ledger::{Ledger, Loads, Need, Node};
use neap_messages::{ByClass, Class, Cpu, Memory, NodeName, Resources, node::NodeState};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::index::{Key, NodeIndex};

/// How many of the nodes with room are compared at a time.
const NODES_COMPARED: usize = 8;
/// How many of the nodes that have a task's image are tried. If there are more, any node is likely to have it.
const NODES_WITH_IMAGE_TRIED: usize = 256;

#[derive(Default)]
pub struct Room {
    pub loads: Loads,
    /// What proposals in flight would take from each class's room on each node.
    claimed: FxHashMap<NodeName, ByClass<Resources>>,
    index: ByClass<NodeIndex>,
    /// Nodes whose room has changed. They are indexed again only when the index is next needed.
    outdated: ByClass<FxHashSet<NodeName>>,
    capacities: FxHashMap<NodeName, Resources>,
    /// The capacity of the ready nodes together.
    pub total: Resources,
}

impl Room {
    /// Takes note that the ledger's entry for a node has changed.
    pub fn refresh(&mut self, ledger: &Ledger, name: &NodeName) {
        let ready = ledger.nodes().get(name).filter(|node| node.state == NodeState::Ready);
        let capacity = ready.map(|node| node.capacity().clone()).unwrap_or_default();
        self.total += &capacity;
        self.total -= &self.capacities.insert(name.clone(), capacity).unwrap_or_default();
        for class in Class::ALL {
            self.outdated[class].insert(name.clone());
        }
    }

    /// Takes note that a node has sent a new load.
    pub fn remeasured(&mut self, node: &NodeName) {
        self.outdated[Class::Opportunistic].insert(node.clone());
    }

    pub fn claim(&mut self, node: &NodeName, class: Class, size: &Resources) {
        self.tally(node, class, |claimed| *claimed += size);
    }

    pub fn release(&mut self, node: &NodeName, class: Class, size: &Resources) {
        self.tally(node, class, |claimed| *claimed -= size);
    }

    /// A guaranteed claim takes from the opportunistic room too, since a new container counts as load until it has
    /// warmed up.
    fn tally(&mut self, node: &NodeName, class: Class, change: impl Fn(&mut Resources)) {
        let claimed = self.claimed.entry(node.clone()).or_default();
        for affected in Class::ALL.into_iter().filter(|affected| *affected >= class) {
            change(&mut claimed[affected]);
            self.outdated[affected].insert(node.clone());
        }
    }

    pub fn claimed_on(&self, node: &NodeName, class: Class) -> &Resources {
        static NOTHING: Resources = Resources::new(Cpu(0), Memory(0));
        self.claimed.get(node).map_or(&NOTHING, |claimed| &claimed[class])
    }

    pub fn fits(&self, ledger: &Ledger, need: &Need, node: &Node) -> bool {
        need.fit(ledger, &self.loads, node, self.claimed_on(&node.name, need.class)).is_ok()
    }

    /// Whether any node has room for the smallest task there can be.
    pub fn any(&mut self, ledger: &Ledger, class: Class) -> bool {
        self.catch_up(ledger, class);
        !self.index[class].is_empty()
    }

    /// The best node for `need`. The node to `avoid` is chosen only if no other fits, and one `with_image` if any does.
    ///
    /// A guaranteed task gets the node with the least to spare, which keeps large gaps open. An opportunistic task gets
    /// the emptiest node, where it is least likely to be evicted.
    pub fn find(
        &mut self,
        ledger: &Ledger,
        need: &Need,
        avoid: Option<&NodeName>,
        with_image: Option<&BTreeSet<NodeName>>,
    ) -> Option<NodeName> {
        self.catch_up(ledger, need.class);
        let fits = |name: &NodeName| ledger.nodes().get(name).is_some_and(|node| self.fits(ledger, need, node));
        let suits = |name: &NodeName| Some(name) != avoid && fits(name);
        if let Some(name) = with_image.into_iter().flatten().take(NODES_WITH_IMAGE_TRIED).find(|name| suits(name)) {
            return Some(name.clone());
        }
        let found = match (need.node, need.class) {
            (Some(wanted), _) => Some(wanted).filter(|name| fits(name)),
            (None, Class::Guaranteed) => self.tightest_fit(&need.size, suits),
            (None, Class::Opportunistic) => self.index[need.class].emptiest_first(&need.size).find(|name| suits(name)),
        };
        found.or_else(|| avoid.filter(|name| fits(name))).cloned()
    }

    /// The nodes that may have room for `size`: from the fullest if a `tight_fit` is wanted, and otherwise from the emptiest.
    pub fn nodes_with_room<'l>(
        &mut self,
        ledger: &'l Ledger,
        class: Class,
        size: &Resources,
        tight_fit: bool,
    ) -> Vec<&'l Node> {
        self.catch_up(ledger, class);
        let index = &self.index[class];
        if tight_fit {
            index.fullest_first(size).map(|(_, name)| &ledger.nodes()[name]).collect()
        } else {
            index.emptiest_first(size).map(|name| &ledger.nodes()[name]).collect()
        }
    }

    /// The index sorts by CPU before memory, so the nodes that it yields are compared again, a few at a time.
    fn tightest_fit(&self, size: &Resources, suits: impl Fn(&NodeName) -> bool) -> Option<&NodeName> {
        let mut fullest = self.index[Class::Guaranteed].fullest_first(size);
        loop {
            let mut compared: Vec<_> = fullest.by_ref().take(NODES_COMPARED).collect();
            if compared.is_empty() {
                return None;
            }
            compared.sort_by_key(|(key, _)| self.spare(*key));
            if let Some((_, name)) = compared.into_iter().find(|(_, name)| suits(name)) {
                return Some(name);
            }
        }
    }

    /// How much a node has to spare, as a sort key.
    ///
    /// Counted resources come first, so that a task without GPUs does not take the CPUs that GPU tasks would need. Then
    /// CPU and memory count together, so that the last CPU of a node with much memory is kept for a task that needs it.
    fn spare(&self, free: Key) -> (u64, u128) {
        // This orders as `cpu / total.cpu + mem / total.mem` does, without a division.
        let cpu = u128::from(free.cpu.0) * u128::from(self.total.mem.0);
        let mem = u128::from(free.mem.0) * u128::from(self.total.cpu.0);
        (free.counted, cpu + mem)
    }

    fn catch_up(&mut self, ledger: &Ledger, class: Class) {
        for name in mem::take(&mut self.outdated[class]) {
            let open = ledger.nodes().get(&name).filter(|node| node.state == NodeState::Ready && node.drain.is_none());
            let room = open.and_then(|node| match class {
                Class::Guaranteed => Some(node.free()),
                Class::Opportunistic => self.loads.headroom(ledger, node).map(|headroom| headroom.room),
            });
            let room = room.map(|room| room.minus(self.claimed_on(&name, class)));
            self.index[class].update(name, room);
        }
    }
}
