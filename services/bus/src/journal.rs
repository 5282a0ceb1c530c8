//! The journal: fenced appends for the leader, and an unbroken sequence of entries for everyone else.
//!
//! The leader announces each batch once the store has acknowledged it. A follower takes announcements while they come
//! in order, and reads from the store when they do not, or when they stop.

mod repair;

use std::{
    collections::VecDeque,
    ops::Range,
    sync::{Arc, Mutex},
    time::Duration,
};

use async_nats::{Subscriber, jetstream};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use neap_messages::{Memory, Revision, journal::Entry, permissions::stream_name};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{error, warn};

use crate::{Bus, Fault, Log, Snapshots, fatal};

/// A follower reads from the store when no batch has been announced for this long. An idle leader writes a little more often.
const ANNOUNCEMENT_TIMEOUT: Duration = Duration::from_millis(700);
/// How often a follower that hears no leader reads from the store. A standby can take over only after such a read.
const POLL_INTERVAL: Duration = Duration::from_millis(200);
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// How many batches are read at once. Many more, if they were of the largest size, would overrun the server's buffer for
/// this client.
const READ_AHEAD: usize = 32;
/// A read from a NATS cluster can be stale, so a part of the journal counts as lost only once it has been missing this long.
const DAMAGED_AFTER: Duration = Duration::from_secs(3);
/// How often a follower tries a damaged journal again.
const DAMAGE_RETRY_PAUSE: Duration = Duration::from_secs(1);
/// NATS counts a message's headers towards its limits. Those of a batch are shorter than this.
const HEADER_BYTES: usize = 100;

#[derive(Clone)]
pub struct Journal {
    bus: Bus,
    batches: Log,
    snapshots: Snapshots,
    /// Why the follower cannot go on, and what to do about it.
    damage: Arc<Mutex<Option<String>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Appended {
    Stored,
    /// Another scheduler's batch has that revision.
    Fenced,
}

impl Journal {
    pub(crate) fn new(bus: Bus, batches: Log, snapshots: Snapshots) -> Self {
        Self { bus, batches, snapshots, damage: Arc::default() }
    }

    /// While [`Self::follow`] is stuck at a part of the store that is lost, this says what is wrong and what to do.
    pub fn damage(&self) -> Option<String> {
        self.damage.lock().expect("a panic ends the process").clone()
    }

    fn set_damage(&self, damage: Option<String>) {
        *self.damage.lock().expect("a panic ends the process") = damage;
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
    /// this batch or another scheduler's has that revision. A batch that is too large for NATS ends the process.
    pub async fn append(&self, revision: Revision, batch: Vec<u8>, on_fault: impl Fn(&Fault)) -> Appended {
        let batch = Bytes::from(batch);
        loop {
            match self.try_append(revision, &batch).await {
                Ok(Appended::Fenced) => return Appended::Fenced,
                Ok(Appended::Stored) => break,
                Err(fault) => {
                    warn!("{fault}; trying again");
                    on_fault(&fault);
                    self.exit_if_too_large(revision, batch.len()).await;
                }
            }
            sleep(RETRY_PAUSE).await;
        }
        self.bus.publish(self.announcements(), [&revision.0.to_be_bytes()[..], &batch].concat());
        Appended::Stored
    }

    /// No later try could store such a batch, and the leader has applied it already, so it can neither go on nor go back.
    /// Nothing of the batch has been told to anyone, and the next leader starts without it.
    async fn exit_if_too_large(&self, revision: Revision, bytes: usize) {
        let exit = |setting: &str, limit: usize| {
            fatal(format!(
                "batch {revision} of the journal takes {}, which is too large for NATS: {setting} is {}, and neap needs \
                 1M or more",
                Memory(bytes as u64),
                Memory(limit as u64)
            ))
        };
        if bytes + HEADER_BYTES > self.bus.max_payload() {
            exit("the server's max_payload", self.bus.max_payload());
        }
        // The stream is not asked for long, because this delays the next try of a write that failed for another reason.
        if let Ok(Ok(stream)) = timeout(RETRY_PAUSE, self.context().get_stream(self.stream_name())).await
            && let Ok(limit @ 1..) = usize::try_from(stream.cached_info().config.max_message_size)
            && bytes + HEADER_BYTES > limit
        {
            exit("the stream's max_msg_size", limit);
        }
    }

    fn context(&self) -> jetstream::Context {
        jetstream::new(self.bus.client.clone())
    }

    fn stream_name(&self) -> String {
        stream_name(&self.bus.cluster, "journal")
    }

    /// Reads some of the batches in `revisions`, from the first on. It stops before one that is missing.
    async fn read(&self, revisions: Range<u64>) -> Result<Vec<Bytes>, Fault> {
        let reads = revisions.take(READ_AHEAD).map(|revision| self.batches.get(revision));
        let read: Vec<Option<Bytes>> = stream::iter(reads).buffered(READ_AHEAD).try_collect().await?;
        Ok(read.into_iter().map_while(|batch| batch).collect())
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

    /// Yields an [`Entry::Reset`] with the newest snapshot that is whole, and then every batch after it. The stream never ends.
    pub fn follow(&self) -> impl Stream<Item = Entry> + use<> {
        let journal = self.clone();
        let follower = async move {
            let announced = journal.bus.subscribe(journal.announcements()).await;
            let follower = Follower {
                journal,
                announced,
                position: None,
                ready: VecDeque::new(),
                check_at: None,
                lacking_since: None,
            };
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
    /// Since when the store has lacked what must be read next.
    lacking_since: Option<Instant>,
}

/// Why a follower could not read on.
enum Stall {
    Fault(Fault),
    /// The store answers, but lacks what must be read next.
    Lacks(String),
}

impl From<Fault> for Stall {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl Follower {
    async fn next(&mut self) -> Entry {
        loop {
            if let Some(entry) = self.ready.pop_front() {
                return entry;
            }
            if let (Some(position), Some(deadline)) = (self.position, self.check_at) {
                self.listen(position, deadline).await;
                continue;
            }
            match self.read().await {
                Ok(()) => {
                    self.lacking_since = None;
                    self.journal.set_damage(None);
                }
                Err(Stall::Lacks(problem)) => self.report_lack(&problem).await,
                Err(Stall::Fault(fault)) => {
                    warn!("{fault}; trying again");
                    sleep(RETRY_PAUSE).await;
                }
            }
        }
    }

    /// Logs the problem, and pauses. The follower never gives up, since a backup can be restored while it runs.
    async fn report_lack(&mut self, problem: &str) {
        if self.lacking_since.get_or_insert_with(Instant::now).elapsed() < DAMAGED_AFTER {
            warn!("{problem}; trying again");
            sleep(RETRY_PAUSE).await;
            return;
        }
        let damage = format!(
            "the store is damaged: {problem}. Clear it, and bring a backup back with `neap restore`; for the \
             local cluster, run `neap down` and `neap up`"
        );
        if self.journal.damage().as_ref() != Some(&damage) {
            error!("{damage}");
            self.journal.set_damage(Some(damage));
        }
        // A snapshot that was taken meanwhile may lie beyond a missing batch.
        if let Ok(revisions) = self.journal.snapshots.revisions().await
            && revisions.first().is_some_and(|newest| self.position.is_some_and(|position| position < newest.0))
        {
            self.position = None;
        }
        sleep(DAMAGE_RETRY_PAUSE).await;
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
    async fn read(&mut self) -> Result<(), Stall> {
        let span = self.journal.batches.span().await?;
        let next = match self.position {
            Some(position) if (span.start..=span.end).contains(&(position + 1)) => position + 1,
            _ => return self.reset(span.start).await,
        };
        let read = self.journal.read(next..span.end).await?;
        if read.is_empty() && next < span.end {
            return Err(Stall::Lacks(format!("batch {next} of the journal is missing")));
        }
        for (revision, batch) in (next..).zip(read) {
            self.push_batch(revision, &batch);
        }
        if self.position == Some(span.end - 1) {
            self.ready.push_back(Entry::CaughtUp);
            self.check_at = Some(Instant::now() + POLL_INTERVAL);
        }
        Ok(())
    }

    /// Starts again from the newest snapshot that is whole, or else from an empty ledger. Each of them leads to the same
    /// state, if the journal still goes on from it. `first_kept` is the oldest batch that the store has.
    async fn reset(&mut self, first_kept: u64) -> Result<(), Stall> {
        let mut revisions = self.journal.snapshots.revisions().await?;
        let end = self.journal.revision().await?;
        if let Some(newest) = revisions.first()
            && *newest > end
        {
            return Err(Stall::Lacks(format!(
                "the journal ends at batch {end}, before the snapshot of batch {newest}"
            )));
        }
        revisions.retain(|revision| revision.0 + 1 >= first_kept);
        let mut problems = Vec::new();
        for revision in revisions {
            if let Some(snapshot) = self.journal.snapshots.load(revision).await? {
                self.start_from(revision, Some(snapshot), &problems);
                return Ok(());
            }
            problems.push(format!("the snapshot of batch {revision} is not whole"));
        }
        if first_kept > 1 {
            problems.push(format!("the journal begins at batch {first_kept}, and no whole snapshot leads up to that"));
            return Err(Stall::Lacks(problems.join("; ")));
        }
        self.start_from(Revision(0), None, &problems);
        Ok(())
    }

    fn start_from(&mut self, revision: Revision, snapshot: Option<Vec<u8>>, problems: &[String]) {
        if !problems.is_empty() {
            warn!("{}; replaying the journal from batch {} instead", problems.join("; "), revision.next());
        }
        self.position = Some(revision.0);
        self.ready.push_back(Entry::Reset(snapshot));
    }

    fn push_batch(&mut self, revision: u64, batch: &[u8]) {
        self.position = Some(revision);
        self.ready.push_back(Entry::Batch(Revision(revision), batch.to_vec()));
    }
}
