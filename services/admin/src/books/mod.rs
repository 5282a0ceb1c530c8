//! Admin's core: a replica of the ledger, the latest measurements, and the views made from them.

mod cluster;
mod jobs;
mod nodes;
mod queues;
mod sizes;
mod tasks;

use neap_ledger::{Ledger, Loads, Replica, Snapshot, StoreError};
use neap_messages::{
    ContainerId, EventSeq, Moment, NodeName, Revision,
    event::Event,
    journal::Entry,
    node::{Heartbeat, Usage},
};
use rustc_hash::FxHashMap;

use crate::Settings;

/// So much of the journal takes a while to replay, however few batches it is.
const LONG_REPLAY_BYTES: usize = 16 << 20;
const SMALL_BYTES: usize = 1 << 20;

pub struct Books {
    settings: Settings,
    replica: Replica,
    caught_up: bool,
    /// Measurements are soft state: they come from heartbeats, and are never journaled.
    node_use: FxHashMap<NodeName, Heartbeat>,
    container_use: FxHashMap<ContainerId, Usage>,
    loads: Loads,
    last_snapshot: Mark,
    bytes_since_snapshot: usize,
}

#[derive(Default)]
struct Mark {
    revision: Revision,
    bytes: usize,
}

/// What one journal entry adds to the archive.
///
/// The events must be stored first. A restart replays from the snapshot, and could not derive earlier ones again.
#[derive(Debug, Default)]
pub struct Filing {
    /// Events up to this one were stored before the snapshot that has been loaded, though they may have expired since.
    pub archived: Option<EventSeq>,
    pub events: Vec<Event>,
    pub snapshot: Option<Snapshot>,
}

impl Books {
    pub fn new(settings: Settings) -> Self {
        let (node_use, container_use, loads, last_snapshot, bytes_since_snapshot) = Default::default();
        Self {
            settings,
            replica: Replica::with_archive(),
            caught_up: false,
            node_use,
            container_use,
            loads,
            last_snapshot,
            bytes_since_snapshot,
        }
    }

    pub fn replica(&self) -> &Replica {
        &self.replica
    }

    /// Whether what it follows is happening now, and is not being replayed.
    pub fn is_caught_up(&self) -> bool {
        self.caught_up
    }

    pub fn ledger(&self) -> &Ledger {
        self.replica.ledger()
    }

    pub fn follow(&mut self, entry: &Entry) -> Result<Filing, StoreError> {
        let changes = self.replica.absorb(entry)?;
        changes.ended.iter().for_each(|id| _ = self.container_use.remove(id));
        match entry {
            Entry::Reset(snapshot) => {
                self.caught_up = false;
                self.container_use.clear();
                self.mark(snapshot.as_ref().map_or(0, Vec::len));
            }
            Entry::Batch(_, bytes) => self.bytes_since_snapshot += bytes.len(),
            Entry::CaughtUp => self.caught_up = true,
        }
        let snapshot = self.snapshot_is_due().then(|| self.replica.snapshot());
        snapshot.iter().for_each(|snapshot| self.mark(snapshot.size()));
        Ok(Filing { archived: changes.reset.then(|| self.ledger().last_event()), events: changes.events, snapshot })
    }

    pub fn measure(&mut self, name: NodeName, mut heartbeat: Heartbeat, now: Moment) {
        self.loads.hear(self.replica.ledger(), &name, &heartbeat, now);
        let (session, containers) = (heartbeat.session, std::mem::take(&mut heartbeat.containers));
        let ledger = self.replica.ledger();
        let amounts = containers.iter().flat_map(|usage| [&usage.used, &usage.peak]).chain(&heartbeat.used);
        let amounts = amounts.chain(heartbeat.machine.iter().flat_map(|machine| [&machine.used, &machine.foreign]));
        let is_sound = amounts.into_iter().all(|amount| amount.counted.is_empty());
        if is_sound && ledger.nodes().get(&name).is_some_and(|node| node.is_in(session)) {
            let is_there = |usage: &Usage| ledger.containers().get(&usage.id).is_some_and(|found| found.node == name);
            self.container_use.extend(containers.into_iter().filter(is_there).map(|usage| (usage.id, usage)));
            self.node_use.insert(name, heartbeat);
        }
    }

    pub fn tick(&mut self, now: Moment) {
        self.loads.expire(now);
    }

    fn mark(&mut self, bytes: usize) {
        self.last_snapshot = Mark { revision: self.replica.revision(), bytes };
        self.bytes_since_snapshot = 0;
    }

    /// A snapshot of a large ledger is a pause, so it waits until the journal has grown by as much. Replay stays short,
    /// because that wait has a limit too.
    fn snapshot_is_due(&self) -> bool {
        let batches = self.replica.revision().0 - self.last_snapshot.revision.0;
        let is_long = self.bytes_since_snapshot >= self.last_snapshot.bytes.max(LONG_REPLAY_BYTES);
        let patience = if self.last_snapshot.bytes < SMALL_BYTES { 1 } else { 10 };
        self.caught_up && (is_long || batches >= self.settings.snapshot_every.saturating_mul(patience))
    }
}

/// Takes up to `limit` items, and the one after them.
fn page<T>(mut items: impl Iterator<Item = T>, limit: usize) -> (Vec<T>, Option<T>) {
    (items.by_ref().take(limit).collect(), items.next())
}
