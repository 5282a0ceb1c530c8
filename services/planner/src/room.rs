//! Nodes indexed by their free room, so that finding one does not mean looking at all.

use std::collections::{BTreeMap, BTreeSet};

use neap_ledger::{Ledger, Need};
use neap_messages::{Cpu, Memory, NodeName, Resources, node::NodeState, resize::SizeRange};

#[derive(Default)]
pub struct Room {
    /// What proposals in flight would take on each node.
    claimed: BTreeMap<NodeName, Resources>,
    /// Ready nodes. The name is an `Option` only so that a range can start below every name.
    by_free: BTreeSet<(Cpu, Memory, Option<NodeName>)>,
    filed_under: BTreeMap<NodeName, (Cpu, Memory)>,
}

impl Room {
    /// Files a node anew, after its books or the claims on it have changed.
    pub fn refresh(&mut self, ledger: &Ledger, name: &NodeName) {
        if let Some((cpu, mem)) = self.filed_under.remove(name) {
            self.by_free.remove(&(cpu, mem, Some(name.clone())));
        }
        if let Some(node) =
            ledger.nodes().get(name).filter(|node| node.state == NodeState::Ready && node.drain.is_none())
        {
            let free = node.free().minus(self.claimed_on(name));
            self.by_free.insert((free.cpu, free.mem, Some(name.clone())));
            self.filed_under.insert(name.clone(), (free.cpu, free.mem));
        }
    }

    pub fn claim(&mut self, ledger: &Ledger, node: &NodeName, size: &Resources) {
        *self.claimed.entry(node.clone()).or_default() += size;
        self.refresh(ledger, node);
    }

    pub fn release(&mut self, ledger: &Ledger, node: &NodeName, size: &Resources) {
        self.claimed.entry(node.clone()).and_modify(|claimed| *claimed -= size);
        self.refresh(ledger, node);
    }

    /// Whether any node has room for the smallest task there can be.
    pub fn any(&self) -> bool {
        self.by_free.last().is_some_and(|(cpu, _, _)| *cpu >= SizeRange::SMALLEST.cpu)
    }

    /// The fullest node that fits, which keeps large gaps open for large tasks.
    pub fn find(&self, ledger: &Ledger, need: &Need) -> Option<NodeName> {
        let fits = |name: &NodeName| {
            ledger.nodes().get(name).is_some_and(|node| need.fit(node, self.claimed_on(name)).is_ok())
        };
        if let Some(wanted) = need.node {
            return fits(wanted).then(|| wanted.clone());
        }
        let mut rest = self.by_free.range((need.size.cpu, need.size.mem, None)..);
        loop {
            let (cpu, mem, name) = rest.next()?;
            if *mem < need.size.mem {
                // Skip the others that have this much CPU and too little memory.
                rest = self.by_free.range((*cpu, need.size.mem, None)..);
            } else if name.as_ref().is_some_and(fits) {
                return name.clone();
            }
        }
    }

    pub fn claimed_on(&self, node: &NodeName) -> &Resources {
        static NOTHING: Resources = Resources::new(Cpu(0), Memory(0));
        self.claimed.get(node).unwrap_or(&NOTHING)
    }
}
