//! Stored events: a bounded stream in which each message holds several consecutive events.

use std::ops::Range;

use neap_bus::{Fault, Log, fatal};
use neap_messages::{
    EventSeq,
    event::Event,
    limits,
    stored::{Format, Unreadable},
};

const FORMAT: Format = Format(1);
/// One query reads at most this many messages, however few of their events it wants.
const MAX_MESSAGES_SCANNED: usize = 200;

#[derive(Clone)]
pub struct EventLog(pub Log);

/// The end of the log, as a writer last saw it.
#[derive(Clone, Copy, Default)]
pub struct Tail {
    /// The number that the next message will get, or 0 if that is not known yet.
    pub next_message: u64,
    pub last_event: EventSeq,
}

/// The result of [`EventLog::scan`].
pub struct Scan {
    pub events: Vec<Event>,
    /// The last event that was looked at.
    pub through: Option<EventSeq>,
    pub oldest_kept: Option<EventSeq>,
}

impl EventLog {
    pub async fn tail(&self) -> Result<Tail, Fault> {
        let span = self.0.span().await?;
        let last = self.first_readable(span.clone().rev()).await?.pop();
        Ok(Tail { next_message: span.end, last_event: last.map_or(EventSeq(0), |event| event.seq) })
    }

    /// Returns the new tail, or `None` if another admin wrote first.
    pub async fn append(&self, tail: Tail, events: &[Event]) -> Result<Option<Tail>, Fault> {
        let rows: Vec<_> = events.iter().map(|event| (event.seq, event.time, &event.what)).collect();
        let body = FORMAT.encode(&rows);
        let last_event = events.last().map_or(tail.last_event, |event| event.seq);
        let stored = self.0.put(tail.next_message, body.into()).await?;
        Ok(stored.then_some(Tail { next_message: tail.next_message + 1, last_event }))
    }

    /// Reads about a page of the events that are `wanted`, beginning with the first event for which `reached` is true.
    /// The log is known to reach at least to `known`, whatever a stale server says.
    pub async fn scan(
        &self,
        known: Tail,
        reached: impl Fn(&Event) -> bool,
        wanted: impl Fn(&Event) -> bool,
    ) -> Result<Scan, Fault> {
        let mut span = self.0.span().await?;
        span.end = span.end.max(known.next_message);
        let oldest = self.first_readable(span.clone()).await?;
        let mut scan = Scan { events: Vec::new(), through: None, oldest_kept: oldest.first().map(|event| event.seq) };
        let first = self.search(span.clone(), &reached).await?;
        for number in (first..span.end).take(MAX_MESSAGES_SCANNED) {
            for event in self.read(number).await? {
                // After a stale read, an admin of 0.1.0 can store an event twice.
                if scan.through.is_some_and(|through| event.seq <= through) {
                    continue;
                }
                scan.through = Some(event.seq);
                if reached(&event) && wanted(&event) {
                    scan.events.push(event);
                }
            }
            if scan.events.len() >= limits::PAGE_ITEMS {
                break;
            }
        }
        Ok(scan)
    }

    /// Finds, by binary search, the first message for whose last event `reached` is true.
    async fn search(&self, mut span: Range<u64>, reached: impl Fn(&Event) -> bool) -> Result<u64, Fault> {
        while !span.is_empty() {
            let middle = span.start.midpoint(span.end);
            let found = self.first_readable(middle..span.end).await?.last().is_none_or(&reached);
            span = if found { span.start..middle } else { middle + 1..span.end };
        }
        Ok(span.start)
    }

    /// The events of the first of these messages that has any.
    async fn first_readable(&self, numbers: impl Iterator<Item = u64>) -> Result<Vec<Event>, Fault> {
        for number in numbers.take(MAX_MESSAGES_SCANNED) {
            let events = self.read(number).await?;
            if !events.is_empty() {
                return Ok(events);
            }
        }
        Ok(Vec::new())
    }

    /// A message that is damaged, or has been trimmed or deleted, reads as empty.
    async fn read(&self, number: u64) -> Result<Vec<Event>, Fault> {
        let Some(bytes) = self.0.get_stored(number).await? else { return Ok(Vec::new()) };
        let events = match FORMAT.decode::<Vec<_>>(&bytes) {
            Ok(rows) => rows.into_iter().map(|(seq, time, what)| Event { seq, time, what }).collect(),
            Err(newer @ Unreadable::Newer { .. }) => {
                fatal(format!("cannot read message {number} of the stored events: {newer}"))
            }
            Err(error) => {
                tracing::warn!("skipped message {number} of the stored events: {error}");
                Vec::new()
            }
        };
        Ok(events)
    }
}
