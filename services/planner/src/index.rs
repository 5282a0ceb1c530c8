//! Nodes sorted by their free room, so that finding one that fits does not mean looking at all of them.

use std::collections::BTreeSet;

use neap_messages::{Cpu, Memory, NodeName, Resources, resize::SizeRange};
use rustc_hash::FxHashMap;

/// A node's free room, as a sort key. The fields are compared in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    /// The sum of all counted resources, such as GPUs.
    pub counted: u64,
    pub cpu: Cpu,
    pub mem: Memory,
}

impl Key {
    fn of(room: &Resources) -> Self {
        Self { counted: room.counted.values().sum(), cpu: room.cpu, mem: room.mem }
    }
}

#[derive(Default)]
pub struct NodeIndex {
    /// The name is an `Option` only so that a range can start below every name.
    by_room: BTreeSet<(Key, Option<NodeName>)>,
    keys: FxHashMap<NodeName, Key>,
}

impl NodeIndex {
    pub fn is_empty(&self) -> bool {
        self.by_room.is_empty()
    }

    /// Sets a node's free room. `None` is for a node that takes no tasks.
    pub fn update(&mut self, name: NodeName, room: Option<Resources>) {
        // A node without CPU or memory to spare is left out, because it would only lengthen every search.
        let new_key = room.filter(|room| SizeRange::SMALLEST.fits_in(room)).map(|room| Key::of(&room));
        let old_key = match new_key {
            Some(key) => self.keys.insert(name.clone(), key),
            None => self.keys.remove(&name),
        };
        if old_key == new_key {
            return;
        }
        if let Some(key) = old_key {
            self.by_room.remove(&(key, Some(name.clone())));
        }
        if let Some(key) = new_key {
            self.by_room.insert((key, Some(name)));
        }
    }

    /// The nodes whose key is at least that of `size` in every field, from the least room to the most.
    pub fn fullest_first(&self, size: &Resources) -> impl Iterator<Item = (Key, &NodeName)> {
        let least = Key::of(size);
        let starting_at = |key: Key| self.by_room.range((key, None)..);
        let mut rest = starting_at(least);
        std::iter::from_fn(move || {
            loop {
                let (key, name) = rest.next()?;
                if key.cpu < least.cpu {
                    // Among the nodes with this many counted resources, jump to the first that has enough CPU.
                    rest = starting_at(Key { counted: key.counted, ..least });
                } else if key.mem < least.mem {
                    // Among those that also have this much CPU, jump to the first that has enough memory.
                    rest = starting_at(Key { mem: least.mem, ..*key });
                } else {
                    return Some((*key, name.as_ref()?));
                }
            }
        })
    }

    /// The nodes that may have room for `size`, from the most room to the least.
    pub fn emptiest_first(&self, size: &Resources) -> impl Iterator<Item = &NodeName> {
        let least = Key::of(size);
        let candidates = self.by_room.range((least, None)..).rev();
        candidates.filter(move |(key, _)| key.mem >= least.mem).filter_map(|(_, name)| name.as_ref())
    }
}
