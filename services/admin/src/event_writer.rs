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
    time::sleep,
};
use tracing::warn;

use crate::{
    ToStore,
    event_log::{EventLog, Tail},
};

/// The pause after each write, in which the events of a busy cluster gather into one message.
const GATHER_PAUSE: Duration = Duration::from_millis(10);
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// The first size of a live message's buffer, which is enough for a few events.
const LIVE_MESSAGE_BYTES: usize = 512;

pub struct EventWriter {
    bus: Bus,
    log: EventLog,
    snapshots: Snapshots,
    /// How far the log is known to reach. Only a reset takes this back to an earlier event.
    stored: watch::Sender<Tail>,
    /// The end of the event log. `None` means that it must be read from the store again.
    tail: Option<Tail>,
    /// The highest event that the log has been seen to hold since admin last loaded a snapshot.
    highest_seen: EventSeq,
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
            tail: None,
            highest_seen: EventSeq(0),
            replay,
            awaits_reset: false,
        }
    }

    pub fn watch_stored(&self) -> watch::Receiver<Tail> {
        self.stored.subscribe()
    }

    pub async fn run(mut self, mut queue: mpsc::Receiver<ToStore>) {
        // Storing no events finds the end of the log, which queries wait for.
        self.store(&[]).await;
        let mut gathered = Vec::new();
        while queue.recv_many(&mut gathered, queue.max_capacity()).await > 0 {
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
            let last_event = gathered[0].reset_to.unwrap_or_default();
            self.stored.send_replace(Tail { last_event, ..Tail::default() });
            self.awaits_reset = false;
            self.highest_seen = EventSeq(0);
            self.tail = None;
        }
    }

    async fn save(&self, snapshot: Snapshot) {
        let revision = snapshot.revision;
        let bytes = spawn_blocking(move || snapshot.encode()).await.expect("a panic ends the process");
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
            // The tail is taken out, so that it is read again after a fault.
            let tail = match self.tail.take() {
                Some(tail) => tail,
                None => self.log.tail().await?,
            };
            self.highest_seen = self.highest_seen.max(tail.last_event);
            if tail.last_event >= self.stored.borrow().last_event {
                self.stored.send_replace(tail);
            }

            let unstored = &events[events.partition_point(|event| event.seq <= tail.last_event)..];
            let page = &unstored[..unstored.len().min(limits::PAGE_ITEMS)];
            if page.is_empty() {
                self.tail = Some(tail);
                return Ok(());
            }
            if self.has_lost_events_before(&page[0], tail) {
                // The answer was stale, or NATS has lost messages, or the store was restored from a backup, which may have undone
                // these events. A replay is right in each case, since it derives whatever the journal now holds.
                warn!(
                    "the stored events end at {}, though they had reached {}; replaying the journal",
                    tail.last_event, self.highest_seen
                );
                self.awaits_reset = true;
                self.replay.notify_one();
                return Ok(());
            }
            self.tail = self.log.append(tail, page).await?;
            let was_written_here = self.tail.is_some();
            if was_written_here {
                self.send_live(page);
            }
        }
    }

    /// Whether the log seems to have become shorter, so that `event` would leave a gap in it.
    fn has_lost_events_before(&self, event: &Event, tail: Tail) -> bool {
        let log_is_empty = tail.last_event == EventSeq(0);
        let log_has_shrunk = tail.last_event < self.highest_seen;
        let leaves_gap = event.seq > tail.last_event.next();
        !log_is_empty && log_has_shrunk && leaves_gap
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
        }
        for (Topic { kind, job, node }, body) in messages {
            self.bus.publish(self.bus.subjects().event(kind, job, node), body);
        }
    }
}
