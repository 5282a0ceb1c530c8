//! Stores events, sends them live, and saves snapshots, strictly in that order.
//!
//! Every admin derives the same events. Writes are fenced, so each is stored and sent by only one of them.

use std::{rc::Rc, time::Duration};

use neap_bus::{Bus, Fault, Snapshots};
use neap_ledger::Snapshot;
use neap_messages::{
    EventSeq,
    event::{Event, Topic},
    limits,
};
use rustc_hash::FxHashMap;
use tokio::{
    sync::{Notify, mpsc, watch},
    task::spawn_blocking,
    time::{sleep, timeout},
};
use tracing::warn;

use crate::{
    ToStore,
    event_log::{EventLog, Tail},
};

/// The pause after each write, in which the events of a busy cluster gather into one message.
const GATHER_PAUSE: Duration = Duration::from_millis(10);
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// How often a writer with nothing to store checks that the log still ends where it did.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// How many times a tail that may be stale is read, with a pause each time, before it is believed. That takes about 10 s.
const READS_OF_A_DOUBTFUL_TAIL: usize = 50;
/// The first size of a live message's buffer, which is enough for a few events.
const LIVE_MESSAGE_BYTES: usize = 512;
/// A live message takes no further event once it has this size, which keeps it within what NATS allows.
const FULL_LIVE_MESSAGE_BYTES: usize = limits::MESSAGE_BYTES;

pub struct EventWriter {
    bus: Bus,
    log: EventLog,
    snapshots: Snapshots,
    /// The end of the log, for queries. Its `last_event` is the last that has been stored, even if that has expired since.
    /// Around a reset it is empty, so that queries wait until the log has been read again.
    stored: watch::Sender<Tail>,
    /// The end of the log, as it was last read or written.
    tail: Tail,
    /// Whether `tail` must be read from the store again before it is used.
    must_read_tail: bool,
    /// The last event of the snapshot that admin last loaded. The events up to that one have been stored, but may have gone.
    covered_by_snapshot: EventSeq,
    /// Asks admin to load the newest snapshot and replay the journal from there. That arrives here as a reset.
    replay: Rc<Notify>,
    /// Whether a replay has been asked for. Until its reset arrives, no event or snapshot is stored.
    awaits_reset: bool,
}

impl EventWriter {
    pub fn new(bus: Bus, log: EventLog, snapshots: Snapshots, replay: Rc<Notify>) -> Self {
        Self {
            bus,
            log,
            snapshots,
            stored: watch::Sender::default(),
            tail: Tail::default(),
            must_read_tail: true,
            covered_by_snapshot: EventSeq(0),
            replay,
            awaits_reset: false,
        }
    }

    pub fn watch_stored(&self) -> watch::Receiver<Tail> {
        self.stored.subscribe()
    }

    pub async fn run(mut self, mut queue: mpsc::Receiver<ToStore>) {
        let mut gathered = Vec::new();
        loop {
            let limit = queue.max_capacity();
            let is_closed = timeout(CHECK_INTERVAL, queue.recv_many(&mut gathered, limit)).await == Ok(0);
            if is_closed {
                return;
            }
            self.skip_to_last_reset(&mut gathered);
            if self.awaits_reset {
                gathered.clear();
                continue;
            }
            let mut events = Vec::with_capacity(gathered.iter().map(|to_store| to_store.events.len()).sum());
            let mut newest_snapshot = None;
            for to_store in gathered.drain(..) {
                events.extend(to_store.events);
                if to_store.snapshot.is_some() {
                    newest_snapshot = to_store.snapshot;
                }
            }
            // Without a write, nothing would show that NATS has lost events, and a snapshot would make that loss final.
            if events.is_empty() || newest_snapshot.is_some() {
                self.must_read_tail = true;
            }
            self.store(&events).await;
            if let Some(snapshot) = newest_snapshot
                && !self.awaits_reset
            {
                self.save(snapshot).await;
            }
            sleep(GATHER_PAUSE).await;
        }
    }

    /// After a reset, admin replays the journal from a snapshot. The store may have been restored meanwhile, so the writer
    /// drops what was queued before the reset, and forgets what it knew of the log.
    fn skip_to_last_reset(&mut self, gathered: &mut Vec<ToStore>) {
        if let Some(reset) = gathered.iter().rposition(|to_store| to_store.reset_to.is_some()) {
            gathered.drain(..reset);
            self.covered_by_snapshot = gathered[0].reset_to.unwrap_or_default();
            self.stored.send_replace(Tail::default());
            self.tail = Tail::default();
            self.must_read_tail = true;
            self.awaits_reset = false;
        }
    }

    async fn save(&self, snapshot: Snapshot) {
        let revision = snapshot.revision;
        // Both the buffer and the snapshot are allocated and freed on this thread. mimalloc keeps a large block that is freed
        // on another until its own thread is active again, and the encoding thread mostly is not.
        let buffer = Vec::with_capacity(snapshot.size() + snapshot.size() / 4);
        let encoded = spawn_blocking(move || (snapshot.encode_in(buffer), snapshot));
        let (bytes, _) = encoded.await.expect("a panic ends the process");
        if let Err(fault) = self.snapshots.save(revision, &bytes).await {
            warn!("{fault}; the journal will be trimmed with the next snapshot");
        }
    }

    async fn store(&mut self, events: &[Event]) {
        while let Err(fault) = self.try_store(events).await {
            warn!("{fault}; trying again");
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Appends those of `events` that the log does not hold yet, a page at a time.
    async fn try_store(&mut self, events: &[Event]) -> Result<(), Fault> {
        loop {
            if self.must_read_tail {
                let tail = self.read_tail().await?;
                if tail.ends_before(self.tail) {
                    self.ask_for_replay();
                    return Ok(());
                }
                self.set_tail(tail);
            }
            let unstored = &events[events.partition_point(|event| event.seq <= self.tail.last_event)..];
            let page = &unstored[..unstored.len().min(limits::PAGE_ITEMS)];
            if page.is_empty() {
                return Ok(());
            }
            // This stays set after a fault, and if another admin wrote first.
            self.must_read_tail = true;
            if let Some(tail) = self.log.append(self.tail, page).await? {
                self.set_tail(tail);
                self.send_live(page);
            }
        }
    }

    /// Reads the end of the log. If events that should be there are missing, the server may be stale, and storing them
    /// again would repeat them. So such a tail is believed only once it has lasted.
    async fn read_tail(&self) -> Result<Tail, Fault> {
        let mut tail = self.log.tail().await?;
        for _ in 1..READS_OF_A_DOUBTFUL_TAIL {
            let is_doubtful = tail.lacks_messages || tail.lacks_event(self.covered_by_snapshot);
            let was_believed_before = tail == self.tail;
            let leads_to_replay = tail.ends_before(self.tail);
            if !is_doubtful || was_believed_before || leads_to_replay {
                break;
            }
            sleep(RETRY_PAUSE).await;
            tail = self.log.tail().await?;
        }
        Ok(tail)
    }

    fn set_tail(&mut self, tail: Tail) {
        self.tail = tail;
        self.must_read_tail = false;
        // Queries wait for this event, so it must not fall when events expire.
        let last_event = tail.last_event.max(self.covered_by_snapshot).max(self.stored.borrow().last_event);
        self.stored.send_replace(Tail { last_event, ..tail });
    }

    /// The log ends earlier than it did. The answer was stale, or NATS has lost messages, or the store was restored from a
    /// backup, which may have undone the events in hand. A replay is right in each case: it derives what the journal holds now.
    fn ask_for_replay(&mut self) {
        warn!("the stored events end earlier than they did; replaying the journal");
        self.stored.send_replace(Tail::default());
        self.awaits_reset = true;
        self.replay.notify_one();
    }

    /// Publishes one message for each subject, with one JSON object on each line. The messages leave in the order of their
    /// first events.
    fn send_live(&self, events: &[Event]) {
        let mut messages = Vec::new();
        let mut position_of_topic = FxHashMap::default();
        for event in events {
            let topic = event.what.topic();
            let position = *position_of_topic.entry(topic).or_insert(messages.len());
            if position == messages.len() {
                messages.push((topic, Vec::with_capacity(LIVE_MESSAGE_BYTES)));
            }
            let (_, body) = &mut messages[position];
            serde_json::to_writer(&mut *body, event).expect("events have only text as keys");
            body.push(b'\n');
            if body.len() >= FULL_LIVE_MESSAGE_BYTES {
                position_of_topic.remove(&topic);
            }
        }
        for (Topic { kind, job, node }, body) in messages {
            self.bus.publish(self.bus.subjects().event(kind, job, node), body);
        }
    }
}
