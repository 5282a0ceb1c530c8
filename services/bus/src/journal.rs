//! The journal: fenced appends for the leader, and an unbroken sequence of entries for everyone else.
//!
//! The leader announces each batch once the store has acknowledged it. A follower takes announcements while they come
//! in order, and reads from the store when they do not, or when they stop.

use std::{collections::VecDeque, time::Duration};

use async_nats::Subscriber;
use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use neap_messages::{Revision, journal::Entry};
use tokio::time::{Instant, sleep, timeout_at};
use tracing::warn;

use crate::{Bus, Fault, Log, Snapshots};

/// A follower reads from the store when no batch has been announced for this long. An idle leader writes a little more often.
const ANNOUNCEMENT_TIMEOUT: Duration = Duration::from_millis(700);
/// How often a follower that hears no leader reads from the store. A standby can take over only after such a read.
const POLL_INTERVAL: Duration = Duration::from_millis(200);
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// How many batches are read at once. Many more, if they were of the largest size, would overrun the server's buffer for
/// this client.
const READ_AHEAD: u64 = 32;

#[derive(Clone)]
pub struct Journal {
    bus: Bus,
    batches: Log,
    snapshots: Snapshots,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Appended {
    Stored,
    /// Another scheduler's batch has that revision.
    Fenced,
}

impl Journal {
    pub(crate) fn new(bus: Bus, batches: Log, snapshots: Snapshots) -> Self {
        Self { bus, batches, snapshots }
    }

    /// The revision of the last batch that was stored.
    pub async fn revision(&self) -> Result<Revision, Fault> {
        Ok(Revision(self.batches.span().await?.end - 1))
    }

    /// How many NATS servers keep a copy of the journal.
    pub async fn replicas(&self) -> Result<usize, Fault> {
        self.batches.replicas().await
    }

    /// Stores `batch` as `revision`, and announces it. After a fault the same bytes are sent again, until it is certain whether
    /// this batch or another scheduler's has that revision.
    pub async fn append(&self, revision: Revision, batch: Vec<u8>, on_fault: impl Fn(&Fault)) -> Appended {
        let batch = Bytes::from(batch);
        loop {
            match self.try_append(revision, &batch).await {
                Ok(Appended::Fenced) => return Appended::Fenced,
                Ok(Appended::Stored) => break,
                Err(fault) => {
                    warn!("{fault}; trying again");
                    on_fault(&fault);
                }
            }
            sleep(RETRY_PAUSE).await;
        }
        self.bus.publish(self.announcements(), [&revision.0.to_be_bytes()[..], &batch].concat());
        Appended::Stored
    }

    async fn try_append(&self, revision: Revision, batch: &Bytes) -> Result<Appended, Fault> {
        if self.batches.put(revision.0, batch.clone()).await? {
            return Ok(Appended::Stored);
        }
        // An earlier try may have stored the batch, so read back what has that revision.
        match self.batches.get(revision.0).await? {
            Some(stored) if stored == batch => Ok(Appended::Stored),
            Some(_) => Ok(Appended::Fenced),
            None if self.batches.span().await?.end == revision.0 => Err(self.batches.fault("write to", "it refused")),
            None => Ok(Appended::Fenced),
        }
    }

    /// The subject of announcements. Each is a revision, as 8 big-endian bytes, followed by the batch.
    fn announcements(&self) -> String {
        self.bus.subjects().store("committed")
    }

    /// Yields an [`Entry::Reset`] with the newest snapshot, and then every batch after it. The stream never ends.
    pub fn follow(&self) -> impl Stream<Item = Entry> + use<> {
        let journal = self.clone();
        let follower = async move {
            let announced = journal.bus.subscribe(journal.announcements()).await;
            let follower = Follower { journal, announced, position: None, ready: VecDeque::new(), check_at: None };
            stream::unfold(follower, |mut follower| async { Some((follower.next().await, follower)) })
        };
        stream::once(follower).flatten()
    }
}

struct Follower {
    journal: Journal,
    announced: Subscriber,
    /// The revision of the last batch that was put in `ready`. It is `None` until the snapshot has been read.
    position: Option<u64>,
    /// Entries that wait for the caller to take them.
    ready: VecDeque<Entry>,
    /// When to read from the store, unless the next batch is announced first. `None` means at once.
    check_at: Option<Instant>,
}

impl Follower {
    async fn next(&mut self) -> Entry {
        loop {
            if let Some(entry) = self.ready.pop_front() {
                return entry;
            }
            if let (Some(position), Some(deadline)) = (self.position, self.check_at) {
                self.listen(position, deadline).await;
            } else if let Err(fault) = self.read().await {
                warn!("{fault}; trying again");
                sleep(RETRY_PAUSE).await;
            }
        }
    }

    /// Waits for one announcement. If none comes, or one was missed, the next step is to read from the store.
    async fn listen(&mut self, position: u64, deadline: Instant) {
        let message = timeout_at(deadline, self.announced.next()).await.ok().flatten();
        let announced = message.as_ref().and_then(|message| message.payload.split_first_chunk());
        match announced.map(|(revision, batch)| (u64::from_be_bytes(*revision), batch)) {
            Some((revision, _)) if revision <= position => {}
            Some((revision, batch)) if revision == position + 1 => {
                self.push_batch(revision, batch);
                self.check_at = Some(Instant::now() + ANNOUNCEMENT_TIMEOUT);
            }
            Some(_) | None => self.check_at = None,
        }
    }

    /// Reads the next batches from the store, or starts again from a snapshot if the store does not have them.
    async fn read(&mut self) -> Result<(), Fault> {
        let span = self.journal.batches.span().await?;
        let next = match self.position {
            Some(position) if (span.start..=span.end).contains(&(position + 1)) => position + 1,
            _ => return self.reset(span.start).await,
        };
        let batches = &self.journal.batches;
        let reads = (next..span.end.min(next + READ_AHEAD)).map(|revision| async move {
            batches.get(revision).await?.ok_or_else(|| batches.fault("read", format!("batch {revision} is missing")))
        });
        let read: Vec<Bytes> = stream::iter(reads).buffered(READ_AHEAD as usize).try_collect().await?;
        for (revision, batch) in (next..).zip(read) {
            self.push_batch(revision, &batch);
        }
        if self.position == Some(span.end - 1) {
            self.ready.push_back(Entry::CaughtUp);
            self.check_at = Some(Instant::now() + POLL_INTERVAL);
        }
        Ok(())
    }

    /// Starts again from the newest snapshot. `first_kept` is the oldest batch that the store still has.
    async fn reset(&mut self, first_kept: u64) -> Result<(), Fault> {
        let snapshot = self.journal.snapshots.newest().await?;
        let position = snapshot.as_ref().map_or(0, |(revision, _)| revision.0);
        if position + 1 < first_kept || position > self.journal.revision().await?.0 {
            let problem = format!("it does not go on from the newest snapshot, which is of batch {position}");
            return Err(self.journal.batches.fault("replay", problem));
        }
        self.position = Some(position);
        self.ready.push_back(Entry::Reset(snapshot.map(|(_, bytes)| bytes)));
        Ok(())
    }

    fn push_batch(&mut self, revision: u64, batch: &[u8]) {
        self.position = Some(revision);
        self.ready.push_back(Entry::Batch(Revision(revision), batch.to_vec()));
    }
}
