//! A ledger together with its place in the journal: reading batches, writing them, and snapshots.

use std::borrow::Cow;

use neap_journal::{
    Batch, BatchWriter, Record, Records,
    history::Archive,
    snapshot::{Restored, Snapshot, State},
};
use neap_messages::{
    Revision, State as TaskState, TaskIndex, Timestamp, Token, journal::Entry, stored::Unreadable, upgrade::Level,
};

use crate::{Changes, History, Job, Ledger, UsageBook, level1};

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum StoreError {
    #[error("cannot read batch {0} of the journal: {1}")]
    Batch(Revision, Unreadable),
    #[error("cannot read the newest snapshot: {0}")]
    Snapshot(Unreadable),
    #[error("the journal does not go on from batch {0} as it was read: the store holds another history")]
    Diverged(Revision),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Replica {
    revision: Revision,
    /// The checksum of the batch at `revision`.
    checksum: u64,
    ledger: Ledger,
    archive: Option<Archive>,
    /// It stays empty in a replica without an archive.
    usage: UsageBook,
}

/// The next batch, while the leader is still adding to it.
#[derive(Debug)]
pub struct Draft {
    writer: Token,
    records: BatchWriter,
    pub changes: Changes,
}

impl Draft {
    pub fn new(writer: Token, time: Timestamp) -> Self {
        Self { writer, records: BatchWriter::default(), changes: Changes { time, ..Changes::default() } }
    }

    pub fn bytes(&self) -> usize {
        self.records.bytes()
    }
}

impl Replica {
    /// A replica that also keeps what only people ask about: it has every task's history and all usage, and derives the events.
    pub fn with_archive() -> Self {
        Self { archive: Some(Archive::new()), ..Self::default() }
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub fn usage(&self) -> &UsageBook {
        &self.usage
    }

    pub fn revision(&self) -> Revision {
        self.revision
    }

    pub fn history<'a>(&self, job: &'a Job, index: TaskIndex) -> Cow<'a, History> {
        let is_archived = matches!(job.state_of(index), TaskState::Succeeded | TaskState::Cancelled);
        if !is_archived {
            return job.history(index);
        }
        let archived = self.archive.as_ref().and_then(|archive| archive.get(&job.id)?.get(index)).map(History::from);
        let own = job.history(index);
        // A failed task that is retried, and cancelled before it is placed, has its latest history with its job.
        match archived {
            Some(archived) if archived.turns >= own.turns => Cow::Owned(archived),
            Some(_) | None => own,
        }
    }

    /// The task's history as it was after each of its attempts before `attempt`, as far as those are kept.
    pub fn histories_before(&self, job: &Job, index: TaskIndex, attempt: u32) -> Vec<History> {
        if attempt <= 1 {
            return Vec::new();
        }
        let archived = self.archive.as_ref().and_then(|archive| archive.get(&job.id));
        let archived = archived.map(|pages| pages.get_all(index)).unwrap_or_default();
        let mut histories: Vec<History> = archived.into_iter().map(History::from).collect();
        histories.push(job.history(index).into_owned());
        histories.retain(|history| history.last.is_some() && history.attempts < attempt);
        histories.sort_by_key(|history| history.attempts);
        histories.dedup_by_key(|history| history.attempts);
        histories
    }

    /// Follows the journal by one entry. After an error the replica is as it was.
    pub fn absorb(&mut self, entry: &Entry) -> Result<Changes, StoreError> {
        match entry {
            Entry::Reset(snapshot) => {
                *self = match snapshot {
                    Some(snapshot) => self.restored(snapshot).map_err(StoreError::Snapshot)?,
                    None if self.archive.is_some() => Self::with_archive(),
                    None => Self::default(),
                };
                Ok(Changes { reset: true, ..Changes::default() })
            }
            Entry::Batch(revision, bytes) => self.replay(*revision, bytes),
            Entry::CaughtUp => Ok(Changes::default()),
        }
    }

    fn replay(&mut self, revision: Revision, bytes: &[u8]) -> Result<Changes, StoreError> {
        let batch = Batch::decode(bytes).map_err(|why| StoreError::Batch(revision, why))?;
        if revision != self.revision.next() || batch.previous != self.checksum {
            return Err(StoreError::Diverged(self.revision));
        }
        let mut changes = Changes { time: batch.time, ..Changes::default() };
        match batch.records {
            Records::Format1(records) => {
                for record in records {
                    level1::apply(&mut self.ledger, record, &mut changes, self.archive.as_mut());
                }
            }
            Records::Format2(records) => {
                if self.archive.is_some() {
                    changes.events.reserve(records.len());
                }
                for record in records {
                    self.ledger.apply(record, &mut changes, self.archive.as_mut());
                }
            }
        }
        self.enter_charges(&mut changes);
        self.revision = revision;
        self.checksum = batch.checksum;
        Ok(changes)
    }

    fn enter_charges(&mut self, changes: &mut Changes) {
        for charge in changes.charges.drain(..) {
            self.usage.enter(charge, changes.time);
        }
    }

    /// Adds a record to the draft and applies it at once, so that the next decision sees it.
    ///
    /// At level 1 the record is stored without its outcomes, and is applied as any reader will apply it. So the leader's
    /// ledger stays the same as that of a follower of 0.1.0, even where today's rules would have had another outcome.
    ///
    /// # Panics
    /// If the cluster's level has no way to say what the record says, or if a `LevelRaised` is not first in its draft.
    pub fn write(&mut self, draft: &mut Draft, record: Record) {
        if self.ledger.level >= Level::TWO || matches!(record, Record::LevelRaised { .. }) {
            draft.records.push(&record);
            self.ledger.apply(record, &mut draft.changes, self.archive.as_mut());
            self.enter_charges(&mut draft.changes);
            return;
        }
        for record in level1::without_outcomes(&self.ledger, record) {
            draft.records.push_format1(&record);
            level1::apply(&mut self.ledger, record, &mut draft.changes, self.archive.as_mut());
        }
    }

    /// Closes the batch, and returns the bytes to store at the new revision.
    pub fn seal(&mut self, draft: &Draft) -> Vec<u8> {
        let (bytes, checksum) =
            draft.records.encode(self.ledger.level, self.checksum, draft.writer, draft.changes.time);
        self.revision = self.revision.next();
        self.checksum = checksum;
        bytes
    }

    /// Takes a snapshot in the format of the cluster's level.
    ///
    /// # Panics
    /// If the replica has no archive.
    pub fn snapshot(&self) -> Snapshot {
        let archive = self.archive.clone().expect("only a replica that has everything takes snapshots");
        let state = State { revision: self.revision, checksum: self.checksum, ledger: self.ledger.to_stored() };
        Snapshot::new(self.ledger.level, &state, archive, self.usage.0.clone())
    }

    fn restored(&self, snapshot: &[u8]) -> Result<Self, Unreadable> {
        let Restored { level, state, archive, usage } = Restored::decode(snapshot, self.archive.is_some())?;
        let ledger = Ledger::from_stored(state.ledger, level)?;
        Ok(Self { revision: state.revision, checksum: state.checksum, ledger, archive, usage: UsageBook(usage) })
    }
}
