//! The latest events, in memory. Each kind is kept apart, so that a flood of tasks cannot push out a change of a node.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, VecDeque},
};

use neap_messages::{
    Reason, State,
    event::{Event, What},
    journal::Entry,
};

const EVENTS_KEPT_PER_KIND: usize = 200;

#[derive(Default)]
pub struct Feed {
    /// Oldest first.
    latest: BTreeMap<Kind, VecDeque<Event>>,
}

/// Failures count as a kind of their own, or the successes of a large array would push them out.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    name: &'static str,
    is_failure: bool,
}

impl Feed {
    /// Takes in one journal entry and its events.
    pub fn observe(&mut self, entry: &Entry, events: &[Event]) {
        if let Entry::Reset(_) = entry {
            self.latest.clear();
        }
        for event in events {
            let kind = Kind { name: event.what.topic().kind, is_failure: is_failure(&event.what) };
            let kept = self.latest.entry(kind).or_default();
            if kept.len() == EVENTS_KEPT_PER_KIND {
                kept.pop_front();
            }
            kept.push_back(event.clone());
        }
    }

    pub fn newest_first(&self, is_wanted: impl Fn(&What) -> bool) -> Vec<&Event> {
        let mut events: Vec<&Event> = self.latest.values().flatten().filter(|event| is_wanted(&event.what)).collect();
        events.sort_by_key(|event| Reverse(event.seq));
        events
    }
}

/// Whether something went wrong. To be cancelled, or to make room for other work, is no failure.
pub fn is_failure(what: &What) -> bool {
    match what {
        What::TaskEnded { reason: Reason::Exited, exit_code, .. } => *exit_code != Some(0),
        What::TaskEnded { reason, .. } => !matches!(
            reason,
            Reason::Cancelled | Reason::Requeued | Reason::GangStopped | Reason::Evicted | Reason::Preempted
        ),
        What::JobEnded { state, .. } => *state == State::Failed,
        What::NodeLost { .. }
        | What::NodeSetAside { .. }
        | What::NodePassedOver { .. }
        | What::NodeFileBroken { .. }
        | What::StoreRolledBack { .. } => true,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use neap_messages::{EventSeq, JobId, Revision, TaskIndex, Timestamp};

    use super::*;

    fn exit(seq: u64, code: i32) -> Event {
        let what = What::TaskEnded {
            job: JobId(1),
            index: TaskIndex::default(),
            attempt: 1,
            node: "node-1".parse().unwrap(),
            reason: Reason::Exited,
            exit_code: Some(code),
            signal: None,
        };
        Event { seq: EventSeq(seq), time: Timestamp::default(), what }
    }

    #[test]
    fn a_flood_of_successes_is_bounded_and_pushes_out_no_failure() {
        let mut events = vec![exit(1, 3)];
        events.extend((2..=1000).map(|seq| exit(seq, 0)));
        let mut feed = Feed::default();
        feed.observe(&Entry::Batch(Revision(1), Vec::new()), &events);

        let kept = feed.newest_first(|_| true);
        assert_eq!(kept.len(), EVENTS_KEPT_PER_KIND + 1);
        assert_eq!(kept[0].seq, EventSeq(1000));
        assert_eq!(feed.newest_first(is_failure), [&events[0]]);
    }
}
