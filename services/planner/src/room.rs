//! Nodes indexed by their room for each class, so that finding one does not mean looking at all.

use std::{collections::BTreeSet, mem};

use neap_ledger::{Ledger, Loads, Need, Node};
use neap_messages::{ByClass, Class, Cpu, Memory, NodeName, Resources, node::NodeState, resize::SizeRange};
use rustc_hash::{FxHashMap, FxHashSet};

/// How many of the nodes with room are compared at a time.
const COMPARED: usize = 8;

/// All counted resources together, CPU and memory.
type Key = (u64, Cpu, Memory);

#[derive(Default)]
pub struct Room {
    pub loads: Loads,
    /// What proposals in flight would take from each class's room on each node.
    claimed: FxHashMap<NodeName, ByClass<Resources>>,
    shelves: ByClass<Shelf>,
    capacities: FxHashMap<NodeName, Resources>,
    /// The capacity of the ready nodes together.
    pub total: Resources,
}

#[derive(Default)]
struct Shelf {
    /// The name is an `Option` only so that a range can start below every name.
    by_room: BTreeSet<(Key, Option<NodeName>)>,
    filed_under: FxHashMap<NodeName, Option<Key>>,
    /// These are filed anew only when the shelf is next needed.
    outdated: FxHashSet<NodeName>,
}

impl Room {
    /// The node's books have changed.
    pub fn refresh(&mut self, ledger: &Ledger, name: &NodeName) {
        let ready = ledger.nodes().get(name).filter(|node| node.state == NodeState::Ready);
        let capacity = ready.map(|node| node.capacity().clone()).unwrap_or_default();
        self.total += &capacity;
        self.total -= &self.capacities.insert(name.clone(), capacity).unwrap_or_default();
        self.tally(name, Class::Guaranteed, |_| ());
    }

    pub fn remeasured(&mut self, node: &NodeName) {
        self.shelves[Class::Opportunistic].outdated.insert(node.clone());
    }

    pub fn claim(&mut self, node: &NodeName, class: Class, size: &Resources) {
        self.tally(node, class, |claimed| *claimed += size);
    }

    pub fn release(&mut self, node: &NodeName, class: Class, size: &Resources) {
        self.tally(node, class, |claimed| *claimed -= size);
    }

    /// A container of either class will be pending launch, so each takes from the opportunistic room.
    fn tally(&mut self, node: &NodeName, class: Class, change: impl Fn(&mut Resources)) {
        let claimed = self.claimed.entry(node.clone()).or_default();
        for affected in Class::ALL.into_iter().filter(|affected| *affected >= class) {
            change(&mut claimed[affected]);
            self.shelves[affected].outdated.insert(node.clone());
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
        !self.shelves[class].by_room.is_empty()
    }

    /// An opportunistic task gets the emptiest node, where it is least likely to be evicted.
    ///
    /// A guaranteed one gets the node with the least to spare, which keeps large gaps open. Counted resources come
    /// first, so that a task without GPUs does not take the CPUs that some would need. Then CPU and memory count
    /// together, so that the last CPU of a node with much memory is kept for a task that needs that.
    pub fn find(&mut self, ledger: &Ledger, need: &Need, avoid: Option<&NodeName>) -> Option<NodeName> {
        self.catch_up(ledger, need.class);
        let fits = |name: &&NodeName| ledger.nodes().get(name).is_some_and(|node| self.fits(ledger, need, node));
        let suits = |name: &&NodeName| Some(*name) != avoid && fits(name);
        let shelf = &self.shelves[need.class];
        let spare = |&(&(counted, cpu, mem), _): &(&Key, &NodeName)| {
            (
                counted,
                u128::from(cpu.0) * u128::from(self.total.mem.0) + u128::from(mem.0) * u128::from(self.total.cpu.0),
            )
        };
        let mut fullest = shelf.fullest_first(&need.size);
        let tightest = std::iter::from_fn(|| {
            let mut some: Vec<_> = fullest.by_ref().take(COMPARED).collect();
            some.sort_by_key(spare);
            (!some.is_empty()).then_some(some)
        });
        let found = match (need.node, need.class) {
            (Some(wanted), _) => Some(wanted).filter(fits),
            (None, Class::Guaranteed) => tightest.flatten().map(|(_, name)| name).find(suits),
            (None, Class::Opportunistic) => shelf.emptiest_first(&need.size).find(suits),
        };
        found.or(avoid.filter(fits)).cloned()
    }

    fn catch_up(&mut self, ledger: &Ledger, class: Class) {
        for name in mem::take(&mut self.shelves[class].outdated) {
            let open = ledger.nodes().get(&name).filter(|node| node.state == NodeState::Ready && node.drain.is_none());
            let room = open.and_then(|node| match class {
                Class::Guaranteed => Some(node.free()),
                Class::Opportunistic => self.loads.headroom(ledger, node).map(|headroom| headroom.room),
            });
            let room = room.map(|room| room.minus(self.claimed_on(&name, class)));
            self.shelves[class].file(name, room);
        }
    }
}

impl Shelf {
    fn file(&mut self, name: NodeName, room: Option<Resources>) {
        // A node without CPU or memory to spare is of no use, and would only lengthen every search.
        let now = room.filter(|room| SizeRange::SMALLEST.fits_in(room)).map(|room| key(&room));
        let before = self.filed_under.insert(name.clone(), now).flatten();
        if before != now {
            before.map(|key| self.by_room.remove(&(key, Some(name.clone()))));
            self.by_room.extend(now.map(|key| (key, Some(name))));
        }
    }

    fn fullest_first(&self, size: &Resources) -> impl Iterator<Item = (&Key, &NodeName)> {
        let (least, from) = (key(size), |key| self.by_room.range((key, None)..));
        let mut rest = from(least);
        std::iter::from_fn(move || {
            loop {
                // Skip the others that are as good as this one on one axis, and as short on the next.
                match rest.next()? {
                    ((counted, cpu, _), _) if *cpu < least.1 => rest = from((*counted, least.1, least.2)),
                    ((counted, cpu, mem), _) if *mem < least.2 => rest = from((*counted, *cpu, least.2)),
                    (key, name) => return Some((key, name.as_ref()?)),
                }
            }
        })
    }

    fn emptiest_first(&self, size: &Resources) -> impl Iterator<Item = &NodeName> {
        let least = key(size);
        self.by_room.range((least, None)..).rev().filter(move |(room, _)| room.2 >= least.2).flat_map(|(_, name)| name)
    }
}

fn key(room: &Resources) -> Key {
    (room.counted.values().sum(), room.cpu, room.mem)
}
