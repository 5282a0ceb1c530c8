//! Nodes indexed by their room for each class, so that finding one does not mean looking at all.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use neap_ledger::{Ledger, Loads, Need, Node};
use neap_messages::{ByClass, Class, Cpu, Memory, NodeName, Resources, node::NodeState, resize::SizeRange};

#[derive(Default)]
pub struct Room {
    pub loads: Loads,
    /// What proposals in flight would take from each class's room on each node.
    claimed: BTreeMap<NodeName, ByClass<Resources>>,
    shelves: ByClass<Shelf>,
    capacities: BTreeMap<NodeName, Resources>,
    /// The capacity of the ready nodes together.
    pub total: Resources,
}

#[derive(Default)]
struct Shelf {
    /// The name is an `Option` only so that a range can start below every name.
    by_room: BTreeSet<(Cpu, Memory, Option<NodeName>)>,
    filed_under: BTreeMap<NodeName, (Cpu, Memory)>,
    /// These are filed anew only when the shelf is next needed.
    outdated: BTreeSet<NodeName>,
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
        self.shelves[class].by_room.last().is_some_and(|(cpu, _, _)| *cpu >= SizeRange::SMALLEST.cpu)
    }

    /// A guaranteed task gets the fullest node that fits, which keeps large gaps open for large tasks. An opportunistic
    /// one gets the emptiest, where it is least likely to be evicted.
    pub fn find(&mut self, ledger: &Ledger, need: &Need, avoid: Option<&NodeName>) -> Option<NodeName> {
        self.catch_up(ledger, need.class);
        let fits = |name: &&NodeName| ledger.nodes().get(*name).is_some_and(|node| self.fits(ledger, need, node));
        let suits = |name: &&NodeName| Some(*name) != avoid && fits(name);
        let shelf = &self.shelves[need.class];
        let found = match (need.node, need.class) {
            (Some(wanted), _) => Some(wanted).filter(fits),
            (None, Class::Guaranteed) => shelf.fullest_first(&need.size).find(suits).or(avoid.filter(fits)),
            (None, Class::Opportunistic) => shelf.emptiest_first(&need.size).find(suits).or(avoid.filter(fits)),
        };
        found.cloned()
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
        if let Some((cpu, mem)) = self.filed_under.remove(&name) {
            self.by_room.remove(&(cpu, mem, Some(name.clone())));
        }
        if let Some(Resources { cpu, mem, .. }) = room {
            self.by_room.insert((cpu, mem, Some(name.clone())));
            self.filed_under.insert(name, (cpu, mem));
        }
    }

    fn fullest_first<'a>(&'a self, size: &'a Resources) -> impl Iterator<Item = &'a NodeName> {
        let mut rest = self.by_room.range((size.cpu, size.mem, None)..);
        std::iter::from_fn(move || {
            loop {
                match rest.next()? {
                    // Skip the others that have this much CPU and too little memory.
                    (cpu, mem, _) if *mem < size.mem => rest = self.by_room.range((*cpu, size.mem, None)..),
                    (_, _, name) => return name.as_ref(),
                }
            }
        })
    }

    fn emptiest_first<'a>(&'a self, size: &'a Resources) -> impl Iterator<Item = &'a NodeName> {
        let enough_cpu = self.by_room.range((size.cpu, size.mem, None)..).rev();
        enough_cpu.filter(|(_, mem, _)| *mem >= size.mem).flat_map(|(_, _, name)| name)
    }
}
