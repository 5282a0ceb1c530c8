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
#[derive(Clone, Copy)]
pub struct Tail {
    next_message: u64,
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
        let last = if span.is_empty() { None } else { self.read(span.end - 1).await?.pop() };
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
    pub async fn scan(&self, reached: impl Fn(&Event) -> bool, wanted: impl Fn(&Event) -> bool) -> Result<Scan, Fault> {
        let span = self.0.span().await?;
        let oldest = if span.is_empty() { Vec::new() } else { self.read(span.start).await? };
        let mut scan = Scan { events: Vec::new(), through: None, oldest_kept: oldest.first().map(|event| event.seq) };
        let first = self.search(span.clone(), &reached).await?;
        for number in (first..span.end).take(MAX_MESSAGES_SCANNED) {
            let events = self.read(number).await?;
            if let Some(last) = events.last() {
                scan.through = Some(last.seq);
            }
            scan.events.extend(events.into_iter().filter(|event| reached(event) && wanted(event)));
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
            let found = self.read(middle).await?.last().is_some_and(&reached);
            span = if found { span.start..middle } else { middle + 1..span.end };
        }
        Ok(span.start)
    }

    /// A message that has just been trimmed reads as empty.
    async fn read(&self, number: u64) -> Result<Vec<Event>, Fault> {
        let Some(bytes) = self.0.get(number).await? else { return Ok(Vec::new()) };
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
