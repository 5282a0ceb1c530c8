//! Stores events, sends them live, and saves snapshots, strictly in that order.
//!
//! Every admin derives the same events. Writes are fenced, so each is stored and sent by only one of them.

use std::{cell::Cell, time::Duration};

use neap_bus::{Bus, Fault, Snapshots};
use neap_ledger::Snapshot;
use neap_messages::{
    EventSeq,
    event::{Event, Topic},
    limits,
};
use rustc_hash::FxHashMap;
use tokio::{
    sync::{mpsc, watch},
    task::spawn_blocking,
    time::sleep,
};
use tracing::warn;

use crate::{
    Filing,
    event_log::{EventLog, Tail},
};

/// The pause after each write, in which the events of a busy cluster gather into one message.
const GATHER: Duration = Duration::from_millis(10);

pub struct Archivist {
    pub bus: Bus,
    pub log: EventLog,
    pub snapshots: Snapshots,
    /// The last event that is known to be stored.
    pub stored: watch::Sender<EventSeq>,
    /// The furthest that the log has been seen to reach since the journal was last read anew.
    pub furthest: Cell<EventSeq>,
}

impl Archivist {
    pub async fn run(self, mut filings: mpsc::Receiver<Filing>) {
        let mut gathered = Vec::new();
        let mut tail = None;
        self.store(&[], &mut tail).await;
        while filings.recv_many(&mut gathered, filings.max_capacity()).await > 0 {
            // The journal is read anew from there, and may be another one by now.
            if let Some(reset) = gathered.iter().rposition(|filing| filing.archived.is_some()) {
                gathered.drain(..reset);
                self.stored.send_replace(gathered[0].archived.unwrap_or_default());
                self.furthest.take();
                tail = None;
            }
            let snapshot = gathered.iter_mut().rev().find_map(|filing| filing.snapshot.take());
            let mut events = Vec::with_capacity(gathered.iter().map(|filing| filing.events.len()).sum());
            gathered.drain(..).for_each(|mut filing| events.append(&mut filing.events));
            self.store(&events, &mut tail).await;
            if let Some(snapshot) = snapshot {
                self.save(snapshot).await;
            }
            sleep(GATHER).await;
        }
    }

    async fn save(&self, snapshot: Snapshot) {
        let revision = snapshot.revision;
        let bytes = spawn_blocking(move || snapshot.encode()).await.expect("a panic ends the process");
        if let Err(fault) = self.snapshots.save(revision, &bytes).await {
            warn!("{fault}; the journal will be trimmed with the next snapshot");
        }
    }

    fn note_stored(&self, event: EventSeq) {
        self.stored.send_modify(|stored| *stored = event.max(*stored));
    }

    async fn store(&self, events: &[Event], tail: &mut Option<Tail>) {
        while let Err(fault) = self.try_store(events, tail).await {
            warn!("{fault}; trying again");
            sleep(Duration::from_millis(200)).await;
        }
    }

    async fn try_store(&self, events: &[Event], tail: &mut Option<Tail>) -> Result<(), Fault> {
        loop {
            let known = match tail.take() {
                Some(known) => known,
                None => self.log.tail().await?,
            };
            let was_ahead = self.furthest.replace(self.furthest.get().max(known.last_event)) > known.last_event;
            self.note_stored(known.last_event);
            let unstored = &events[events.partition_point(|event| event.seq <= known.last_event)..];
            // After a gap, they are from a history that the store has been rolled back out of.
            let goes_on =
                |run: &&[Event]| !was_ahead || run[0].seq <= known.last_event.next() || known.last_event == EventSeq(0);
            let Some(run) = unstored.chunks(limits::PAGE_ITEMS).next().filter(goes_on) else {
                *tail = Some(known);
                return Ok(());
            };
            *tail = self.log.append(known, run).await?;
            if tail.is_some() {
                self.send_live(run);
            }
        }
    }

    /// One message for each subject, with one JSON object on each line. They leave in the order of their first events.
    fn send_live(&self, events: &[Event]) {
        let (mut places, mut bodies) = (FxHashMap::default(), Vec::new());
        for event in events {
            let place = *places.entry(event.what.topic()).or_insert_with_key(|topic| {
                bodies.push((*topic, Vec::with_capacity(512)));
                bodies.len() - 1
            });
            serde_json::to_writer(&mut bodies[place].1, event).expect("events have only text as keys");
            bodies[place].1.push(b'\n');
        }
        for (Topic { kind, job, node }, body) in bodies {
            self.bus.publish(self.bus.subjects().event(kind, job, node), body);
        }
    }
}
