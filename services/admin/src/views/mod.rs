//! Admin's core: a replica of the ledger, the latest measurements, and the views made from them.

mod cluster;
mod jobs;
mod kinds;
mod nodes;
mod queues;
mod shares;
mod sizes;
mod tasks;
mod upgrade;
mod usage;

use neap_ledger::{Ledger, Loads, Replica, Snapshot, StoreError};
use neap_messages::{
    ContainerId, EventSeq, Moment, NodeName, Now, Revision,
    event::Event,
    journal::Entry,
    node::{Heartbeat, Usage},
};
use rustc_hash::FxHashMap;

pub use self::upgrade::Rosters;
use crate::Settings;

/// This many bytes of journal take a while to replay, however few batches they are.
const LONG_REPLAY_BYTES: usize = 16 << 20;
/// After a snapshot of at least this size, the next one waits for [`LARGE_SNAPSHOT_SPACING`] times as many batches.
const LARGE_SNAPSHOT_BYTES: usize = 1 << 20;
const LARGE_SNAPSHOT_SPACING: u64 = 10;

pub struct Views {
    settings: Settings,
    replica: Replica,
    caught_up: bool,
    /// Each node's last heartbeat. Measurements are soft state: they are never journaled.
    heartbeats: FxHashMap<NodeName, Heartbeat>,
    container_use: FxHashMap<ContainerId, Usage>,
    loads: Loads,
    last_snapshot: LastSnapshot,
    bytes_since_snapshot: usize,
}

#[derive(Default)]
struct LastSnapshot {
    revision: Revision,
    bytes: usize,
}

/// What the event writer has to store for one journal entry.
///
/// The events must be stored before the snapshot. A restart replays from the snapshot, and could not derive earlier events again.
#[derive(Debug, Default)]
pub struct ToStore {
    /// If the entry loaded a snapshot, the last event that the snapshot covers. All events up to that one have been stored,
    /// though they may have expired since.
    pub reset_to: Option<EventSeq>,
    pub events: Vec<Event>,
    pub snapshot: Option<Snapshot>,
}

impl ToStore {
    pub fn is_empty(&self) -> bool {
        self.reset_to.is_none() && self.events.is_empty() && self.snapshot.is_none()
    }
}

impl Views {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            replica: Replica::with_archive(),
            caught_up: false,
            heartbeats: FxHashMap::default(),
            container_use: FxHashMap::default(),
            loads: Loads::default(),
            last_snapshot: LastSnapshot::default(),
            bytes_since_snapshot: 0,
        }
    }

    pub fn replica(&self) -> &Replica {
        &self.replica
    }

    /// Whether the replica has reached the end of the journal, so that further entries are live and not a replay.
    pub fn is_caught_up(&self) -> bool {
        self.caught_up
    }

    pub fn ledger(&self) -> &Ledger {
        self.replica.ledger()
    }

    /// Applies one journal entry to the replica.
    pub fn follow(&mut self, entry: &Entry) -> Result<ToStore, StoreError> {
        let changes = self.replica.absorb(entry)?;
        for id in &changes.ended {
            self.container_use.remove(id);
        }
        match entry {
            Entry::Reset(snapshot) => {
                self.caught_up = false;
                self.container_use.clear();
                self.note_snapshot(snapshot.as_ref().map_or(0, Vec::len));
            }
            Entry::Batch(_, bytes) => self.bytes_since_snapshot += bytes.len(),
            Entry::CaughtUp => self.caught_up = true,
        }
        let mut to_store = ToStore { events: changes.events, ..ToStore::default() };
        if changes.reset {
            to_store.reset_to = Some(self.ledger().last_event());
        }
        if self.snapshot_is_due() {
            let snapshot = self.replica.snapshot();
            self.note_snapshot(snapshot.size());
            to_store.snapshot = Some(snapshot);
        }
        Ok(to_store)
    }

    /// Takes in the measurements of a node's heartbeat.
    pub fn measure(&mut self, name: NodeName, mut heartbeat: Heartbeat, now: Moment) {
        let ledger = self.replica.ledger();
        self.loads.hear(ledger, &name, &heartbeat, now);
        let is_current = ledger.nodes().get(&name).is_some_and(|node| node.is_in(heartbeat.session));
        if !is_current || !measures_only_cpu_and_memory(&heartbeat) {
            return;
        }
        for usage in std::mem::take(&mut heartbeat.containers) {
            if ledger.containers().get(&usage.id).is_some_and(|container| container.node == name) {
                self.container_use.insert(usage.id, usage);
            }
        }
        self.heartbeats.insert(name, heartbeat);
    }

    pub fn tick(&mut self, now: Now) {
        self.loads.expire(now);
    }

    fn note_snapshot(&mut self, bytes: usize) {
        self.last_snapshot = LastSnapshot { revision: self.replica.revision(), bytes };
        self.bytes_since_snapshot = 0;
    }

    /// Admin pauses while it takes a snapshot, so a large ledger gets fewer of them. One is due when the journal has grown by
    /// the size of the last snapshot, or else after a number of batches, which keeps a replay short.
    fn snapshot_is_due(&self) -> bool {
        let mut max_batches = self.settings.snapshot_every;
        if self.last_snapshot.bytes >= LARGE_SNAPSHOT_BYTES {
            max_batches = max_batches.saturating_mul(LARGE_SNAPSHOT_SPACING);
        }
        let max_bytes = self.last_snapshot.bytes.max(LONG_REPLAY_BYTES);
        let batches = self.replica.revision().0 - self.last_snapshot.revision.0;
        self.caught_up && (self.bytes_since_snapshot >= max_bytes || batches >= max_batches)
    }
}

/// No node measures the use of counted resources, such as GPUs, so a heartbeat that reports any is malformed.
fn measures_only_cpu_and_memory(heartbeat: &Heartbeat) -> bool {
    let of_containers = heartbeat.containers.iter().flat_map(|usage| [&usage.used, &usage.peak]);
    let of_machine = heartbeat.machine.iter().flat_map(|machine| [&machine.used, &machine.foreign]);
    of_containers.chain(&heartbeat.used).chain(of_machine).all(|amount| amount.counted.is_empty())
}

/// Takes up to `limit` items. The second value is the item after them, with which the next page begins.
fn page<T>(mut items: impl Iterator<Item = T>, limit: usize) -> (Vec<T>, Option<T>) {
    let page = items.by_ref().take(limit).collect();
    (page, items.next())
}
