//! The cluster's recent activity: when the journal was last written, and the counters for `/metrics`.

use std::{collections::BTreeMap, time::Duration};

use neap_messages::{
    Moment, Reason,
    event::{Event, What},
    journal::Entry,
};

use super::delays::Delays;

/// The cluster is unhealthy after this long without a batch. An idle leader writes twice a second, and a takeover is
/// quicker than this.
const STALLED_AFTER: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Activity {
    last_batch: Option<Moment>,
    /// How many events of each kind there have been since this process started.
    pub events_by_kind: BTreeMap<&'static str, u64>,
    /// How many attempts have ended for each reason since this process started.
    pub ends_by_reason: BTreeMap<Reason, u64>,
    pub delays: Delays,
}

impl Activity {
    /// Takes in one journal entry and its events. `is_live` is false while the journal is being replayed.
    pub fn observe(&mut self, entry: &Entry, events: &[Event], is_live: bool, now: Moment) {
        if !is_live {
            return;
        }
        if let Entry::Batch(..) = entry {
            self.last_batch = Some(now);
        }
        for Event { what, .. } in events {
            *self.events_by_kind.entry(what.topic().kind).or_default() += 1;
            if let What::TaskEnded { reason, .. } = what {
                *self.ends_by_reason.entry(*reason).or_default() += 1;
            }
        }
    }

    /// Says why the cluster is unhealthy, if it is.
    pub fn trouble(&self, now: Moment) -> Option<&'static str> {
        let is_moving = self.last_batch.is_some_and(|then| now.since(then) < STALLED_AFTER);
        if is_moving { None } else { Some("the journal stands still: no scheduler leads, or NATS is out of reach") }
    }
}
