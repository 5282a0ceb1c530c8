//! What has been going by in the journal: whether it moves, the latest events, and counts of them.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use neap_messages::{
    Moment, Reason,
    event::{Event, What},
    journal::Entry,
};

const EVENTS_KEPT: usize = 50;
/// Longer than a takeover. An idle leader writes twice a second.
const STALLED_AFTER: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Pulse {
    last_batch: Option<Moment>,
    pub latest: VecDeque<Event>,
    /// These count from this process's start.
    pub kinds: BTreeMap<&'static str, u64>,
    pub ends: BTreeMap<Reason, u64>,
}

impl Pulse {
    pub fn note(&mut self, entry: &Entry, events: &[Event], is_live: bool, now: Moment) {
        match entry {
            Entry::Reset(_) => self.latest.clear(),
            Entry::Batch(..) if is_live => self.last_batch = Some(now),
            Entry::Batch(..) | Entry::CaughtUp => {}
        }
        self.latest.extend(events[events.len().saturating_sub(EVENTS_KEPT)..].iter().cloned());
        self.latest.drain(..self.latest.len().saturating_sub(EVENTS_KEPT));
        for Event { what, .. } in events.iter().filter(|_| is_live) {
            *self.kinds.entry(what.topic().kind).or_default() += 1;
            if let What::TaskEnded { reason, .. } = what {
                *self.ends.entry(*reason).or_default() += 1;
            }
        }
    }

    pub fn trouble(&self, now: Moment) -> Option<&'static str> {
        let is_moving = self.last_batch.is_some_and(|then| now.since(then) < STALLED_AFTER);
        (!is_moving).then_some("the journal stands still: no scheduler leads, or NATS is out of reach")
    }
}
