//! The containers that have not ended, with an index of when each next needs attention.

use std::collections::{BTreeMap, BTreeSet};

use neap_messages::{ContainerId, Moment};
use serde::{Deserialize, Serialize};

use super::container::Container;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Table {
    entries: BTreeMap<ContainerId, Entry>,
    timers: BTreeSet<(Moment, ContainerId)>,
    /// The containers that may have changed since the last [`Self::reschedule`].
    #[serde(skip)]
    changed: Vec<ContainerId>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    container: Container,
    /// The time under which the container is listed in `timers`.
    timer: Option<Moment>,
}

impl Table {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn ids(&self) -> Vec<ContainerId> {
        self.entries.keys().copied().collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = (ContainerId, &Container)> {
        self.entries.iter().map(|(id, entry)| (*id, &entry.container))
    }

    pub fn values(&self) -> impl Iterator<Item = &Container> {
        self.entries.values().map(|entry| &entry.container)
    }

    pub fn get(&self, id: ContainerId) -> Option<&Container> {
        self.entries.get(&id).map(|entry| &entry.container)
    }

    pub fn get_mut(&mut self, id: ContainerId) -> Option<&mut Container> {
        let entry = self.entries.get_mut(&id)?;
        if self.changed.last() != Some(&id) {
            self.changed.push(id);
        }
        Some(&mut entry.container)
    }

    pub fn insert(&mut self, id: ContainerId, container: Container) {
        self.entries.insert(id, Entry { container, timer: None });
        self.changed.push(id);
    }

    pub fn remove(&mut self, id: ContainerId) -> Option<Container> {
        let entry = self.entries.remove(&id)?;
        if let Some(timer) = entry.timer {
            self.timers.remove(&(timer, id));
        }
        Some(entry.container)
    }

    /// Brings the timers of the changed containers up to date.
    pub fn reschedule(&mut self) {
        for id in self.changed.drain(..) {
            let Some(entry) = self.entries.get_mut(&id) else { continue };
            let due = entry.container.next_due();
            if due == entry.timer {
                continue;
            }
            if let Some(timer) = entry.timer {
                self.timers.remove(&(timer, id));
            }
            if let Some(due) = due {
                self.timers.insert((due, id));
            }
            entry.timer = due;
        }
    }

    pub fn next_due(&self) -> Option<Moment> {
        self.timers.first().map(|(due, _)| *due)
    }

    pub fn due(&self, now: Moment) -> Vec<ContainerId> {
        self.timers.iter().take_while(|(due, _)| *due <= now).map(|(_, id)| *id).collect()
    }
}
