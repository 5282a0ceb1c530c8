//! Stored events: a bounded stream in which each message holds several consecutive events.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use futures_util::future::try_join_all;
use neap_bus::{Fault, Log, fatal};
use neap_messages::{
    EventSeq, Timestamp,
    event::Event,
    limits,
    stored::{Format, Unreadable},
};

const FORMAT: Format = Format(1);
/// One query reads at most this many messages, however few of their events it wants.
const MAX_MESSAGES_SCANNED: usize = 200;
/// One query reads no further message after this long. Each is a round trip, so with a slow or distant NATS server a full
/// page could take longer than the client waits, however often it asked.
const MAX_SCAN_TIME: Duration = Duration::from_millis(500);
/// A search that has taken this long is waiting for round trips, and goes on with [`WIDE_SEARCH_PROBES`] reads in each.
const WIDEN_SEARCH_AFTER: Duration = Duration::from_millis(100);
const WIDE_SEARCH_PROBES: u64 = 15;

#[derive(Clone)]
pub struct EventLog(pub Log);

/// The end of the log, as a writer last saw it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Tail {
    /// The number that the next message will get.
    pub next_message: u64,
    /// The last message that could be read, if any could.
    pub last_readable: Option<u64>,
    pub last_event: EventSeq,
    /// Whether the stream's info named later messages, which could not be read. They are damaged or deleted, or else a
    /// stale server was asked for them.
    pub lacks_messages: bool,
}

impl Tail {
    fn after(number: u64, last_event: EventSeq) -> Self {
        Self { next_message: number + 1, last_readable: Some(number), last_event, lacks_messages: false }
    }

    /// Whether the log has lost messages at its end since it had the tail `before`. Expiry does not count as a loss.
    pub fn ends_before(&self, before: Tail) -> bool {
        self.next_message < before.next_message || self.lacks_event(before.last_event)
    }

    /// Whether the log ends before this event, for another reason than that all its messages have expired.
    pub fn lacks_event(&self, seq: EventSeq) -> bool {
        let has_expired = self.last_readable.is_none() && !self.lacks_messages && self.next_message > 1;
        self.last_event < seq && !has_expired
    }
}

/// A message that holds at least one event.
struct Message {
    number: u64,
    events: Vec<Event>,
}

impl Message {
    fn last_event(&self) -> &Event {
        self.events.last().expect("a message without events is passed over")
    }
}

/// The result of [`EventLog::scan`].
#[derive(Default)]
pub struct Scan {
    pub events: Vec<Event>,
    /// The last event that was looked at.
    pub through: Option<EventSeq>,
    /// The first event that the log has of those that were asked for by number.
    pub first_kept: Option<EventSeq>,
}

impl EventLog {
    pub async fn tail(&self) -> Result<Tail, Fault> {
        let span = self.0.span().await?;
        let mut tail = Tail { next_message: span.end, lacks_messages: !span.is_empty(), ..Tail::default() };
        // This is a binary search for the last readable message. It tries the very last first, which is nearly always right.
        let mut candidates = span.clone();
        let mut number = span.end - 1;
        while !candidates.is_empty() {
            match self.read_from(number).await? {
                Some(message) => {
                    tail = Tail::after(message.number, message.last_event().seq);
                    candidates.start = message.number + 1;
                }
                None => candidates.end = number,
            }
            number = candidates.start.midpoint(candidates.end);
        }
        if tail.next_message < span.end {
            tail.next_message = span.end;
            tail.lacks_messages = true;
        }
        Ok(tail)
    }

    /// Stores `events`, in as many messages as they need. Returns the new tail, or `None` if another admin wrote first.
    pub async fn append(&self, mut tail: Tail, mut events: &[Event]) -> Result<Option<Tail>, Fault> {
        while !events.is_empty() {
            let (count, body) = encode_first(events);
            if !self.0.put(tail.next_message, body.into()).await? {
                return Ok(None);
            }
            tail = Tail::after(tail.next_message, events[count - 1].seq);
            events = &events[count..];
        }
        Ok(Some(tail))
    }

    /// Reads about a page of the events that are `wanted`, from the number `from` and the time `since` on.
    ///
    /// The scan ends at the writer's `tail`. It does not ask NATS where the log ends, since a stale answer would hide events.
    /// It also ends where events are missing, so that the scan which begins there can count them.
    pub async fn scan(
        &self,
        tail: Tail,
        from: EventSeq,
        since: Option<Timestamp>,
        wanted: impl Fn(&Event) -> bool,
    ) -> Result<Scan, Fault> {
        let mut scan = Scan::default();
        let Some(last) = tail.last_readable else { return Ok(scan) };
        let is_recent = |event: &Event| since.is_none_or(|since| event.time >= since);
        let oldest = self.must_read_from(1).await?;
        let Some(first) = self.search(oldest, last, |event| event.seq >= from).await? else { return Ok(scan) };
        scan.first_kept = Some(first.events[0].seq.max(from));
        let Some(mut message) = self.search(first, last, is_recent).await? else { return Ok(scan) };
        let began = Instant::now();
        for scanned in 1.. {
            for event in message.events {
                match scan.through {
                    // An event can be stored twice: by 0.1.0 after a stale read, or by two admins after NATS has lost messages.
                    Some(through) if event.seq <= through => continue,
                    Some(through) if event.seq > through.next() => return Ok(scan),
                    _ => scan.through = Some(event.seq),
                }
                if event.seq >= from && is_recent(&event) && wanted(&event) {
                    scan.events.push(event);
                }
            }
            let is_full = scan.events.len() >= limits::PAGE_ITEMS || scanned >= MAX_MESSAGES_SCANNED;
            if message.number >= last || is_full || began.elapsed() >= MAX_SCAN_TIME {
                break;
            }
            message = self.must_read_from(message.number + 1).await?;
        }
        Ok(scan)
    }

    /// The number of the first message that has an event after `seq`, if any has.
    pub async fn first_after(&self, tail: Tail, seq: EventSeq) -> Result<Option<u64>, Fault> {
        let Some(last) = tail.last_readable else { return Ok(None) };
        let found = self.search(self.must_read_from(1).await?, last, |event| event.seq > seq).await?;
        Ok(found.map(|message| message.number))
    }

    /// Finds the first message, from `first` up to the number `last`, for whose last event `reached` is true. This is a
    /// binary search, which widens if the store is slow.
    async fn search(
        &self,
        first: Message,
        last: u64,
        reached: impl Fn(&Event) -> bool,
    ) -> Result<Option<Message>, Fault> {
        if reached(first.last_event()) {
            return Ok(Some(first));
        }
        let began = Instant::now();
        let mut candidates = first.number + 1..last + 1;
        let mut found = None;
        while !candidates.is_empty() {
            let probes = if began.elapsed() < WIDEN_SEARCH_AFTER { 1 } else { WIDE_SEARCH_PROBES };
            let numbers = spread_over(&candidates, probes);
            let messages = try_join_all(numbers.iter().map(|number| self.must_read_from(*number))).await?;
            for (number, message) in numbers.into_iter().zip(messages) {
                if reached(message.last_event()) {
                    candidates.end = number;
                    found = Some(message);
                    break;
                }
                candidates.start = message.number + 1;
            }
        }
        Ok(found)
    }

    /// Like [`Self::read_from`], where the writer has seen such a message. If it has really gone, the writer soon notices.
    async fn must_read_from(&self, number: u64) -> Result<Message, Fault> {
        let missing = || self.0.fault("read", format!("the server that answered has no message from {number} on"));
        self.read_from(number).await?.ok_or_else(missing)
    }

    /// The first readable message from `number` on.
    async fn read_from(&self, mut number: u64) -> Result<Option<Message>, Fault> {
        while let Some((found, bytes)) = self.0.get_from(number).await? {
            let events = decode(found, &bytes);
            if !events.is_empty() {
                return Ok(Some(Message { number: found, events }));
            }
            number = found + 1;
        }
        Ok(None)
    }
}

/// At most `count` numbers that cut `span` into parts of about the same length, rising.
fn spread_over(span: &Range<u64>, count: u64) -> Vec<u64> {
    let length = span.end - span.start;
    let mut numbers: Vec<u64> = (1..=count).map(|cut| span.start + length * cut / (count + 1)).collect();
    numbers.dedup();
    numbers
}

/// Encodes as many of `events` as fit in one message. Returns how many those are, and the message.
fn encode_first(mut events: &[Event]) -> (usize, Vec<u8>) {
    loop {
        let rows: Vec<_> = events.iter().map(|event| (event.seq, event.time, &event.what)).collect();
        let body = FORMAT.encode(&rows);
        if body.len() <= limits::MESSAGE_BYTES || events.len() == 1 {
            return (events.len(), body);
        }
        events = &events[..events.len() / 2];
    }
}

/// A damaged message has no events.
fn decode(number: u64, bytes: &[u8]) -> Vec<Event> {
    match FORMAT.decode::<Vec<_>>(bytes) {
        Ok(rows) => rows.into_iter().map(|(seq, time, what)| Event { seq, time, what }).collect(),
        Err(newer @ Unreadable::Newer { .. }) => {
            fatal(format!("cannot read message {number} of the stored events: {newer}"))
        }
        Err(error) => {
            tracing::warn!("skipped message {number} of the stored events: {error}");
            Vec::new()
        }
    }
}

#[cfg(test)]
mod tests {
    use neap_messages::event::What;

    use super::*;

    #[test]
    fn a_message_holds_only_as_many_events_as_nats_allows() {
        let what = What::NodeSetAside { node: "n".parse().unwrap(), why: "w".repeat(4096) };
        let event = |seq| Event { seq: EventSeq(seq), time: Timestamp::default(), what: what.clone() };
        let events: Vec<Event> = (1..=limits::PAGE_ITEMS as u64).map(event).collect();

        let (count, body) = encode_first(&events);
        assert_eq!(decode(1, &body), events[..count]);
        assert!(body.len() <= limits::MESSAGE_BYTES);
    }
}
