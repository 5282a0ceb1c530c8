//! A ledger together with its place in the journal: reading batches, writing them, and snapshots.

use std::borrow::Cow;

use neap_messages::{
    Revision, TaskIndex, Timestamp, Token,
    codec::{self, List},
    journal::Entry,
    stored::{Format, Unreadable},
};
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_bytes::Bytes;

use crate::{
    Changes, History, Job, Ledger, Record,
    archive::{Archive, Shelves},
};

/// Of batches and snapshots.
const FORMAT: Format = Format(1);

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum StoreError {
    #[error("cannot read batch {0} of the journal: {1}")]
    Batch(Revision, Unreadable),
    #[error("cannot read the newest snapshot: {0}")]
    Snapshot(Unreadable),
    #[error("the journal does not go on from batch {0} as it was read: the store holds another history")]
    Diverged(Revision),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Replica {
    revision: Revision,
    /// The checksum of the batch at `revision`.
    checksum: u64,
    ledger: Ledger,
    #[serde(skip)]
    archive: Option<Archive>,
}

#[derive(Serialize, Deserialize)]
struct Batch<'a> {
    previous: u64,
    /// Makes the batches of two schedulers differ, so that each can tell whether the stored one is its own.
    writer: Token,
    time: Timestamp,
    #[serde(borrow)]
    records: &'a Bytes,
}

/// The next batch, while the leader is still adding to it.
#[derive(Debug)]
pub struct Draft {
    writer: Token,
    records: List,
    pub changes: Changes,
}

impl Draft {
    pub fn new(writer: Token, time: Timestamp) -> Self {
        Self { writer, records: List::default(), changes: Changes { time, ..Changes::default() } }
    }

    pub fn bytes(&self) -> usize {
        self.records.bytes().len()
    }
}

/// Most of a large one is the archive, which takes no time to set aside. The rest of the work can be left to another thread.
#[derive(Debug)]
pub struct Snapshot {
    pub revision: Revision,
    replica: Vec<u8>,
    archive: Archive,
}

impl Snapshot {
    /// Nearly how many bytes it will take.
    pub fn size(&self) -> usize {
        self.replica.len() + self.archive.values().map(Shelves::bytes).sum::<usize>()
    }

    pub fn encode(&self) -> Vec<u8> {
        FORMAT.encode(&(Bytes::new(&self.replica), &self.archive))
    }
}

impl Replica {
    /// One that also keeps what only people ask about: it has every task's history, and derives the events.
    pub fn with_archive() -> Self {
        Self { archive: Some(Archive::new()), ..Self::default() }
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub fn revision(&self) -> Revision {
        self.revision
    }

    pub fn history<'a>(&self, job: &'a Job, index: TaskIndex) -> Cow<'a, History> {
        let archived = self.archive.as_ref().and_then(|archive| archive.get(&job.id)?.get(index));
        archived.map_or_else(|| job.history(index), Cow::Owned)
    }

    /// Follows the journal by one entry. After an error the replica is as it was.
    pub fn absorb(&mut self, entry: &Entry) -> Result<Changes, StoreError> {
        match entry {
            Entry::Reset(snapshot) => {
                *self = match snapshot {
                    Some(snapshot) => self.restored(snapshot).map_err(StoreError::Snapshot)?,
                    None => Self { archive: self.archive.as_ref().map(|_| Archive::new()), ..Self::default() },
                };
                Ok(Changes { reset: true, ..Changes::default() })
            }
            Entry::Batch(revision, bytes) => self.replay(*revision, bytes),
            Entry::CaughtUp => Ok(Changes::default()),
        }
    }

    fn replay(&mut self, revision: Revision, bytes: &[u8]) -> Result<Changes, StoreError> {
        let read = || {
            let (body, checksum) = FORMAT.unframe(bytes)?;
            let batch: Batch = codec::decode(body)?;
            Ok((codec::decode::<Vec<Record>>(batch.records)?, batch, checksum))
        };
        let (records, batch, checksum) = read().map_err(|why| StoreError::Batch(revision, why))?;
        if revision != self.revision.next() || batch.previous != self.checksum {
            return Err(StoreError::Diverged(self.revision));
        }
        let mut changes = Changes { time: batch.time, ..Changes::default() };
        changes.events.reserve(if self.archive.is_some() { records.len() } else { 0 });
        records.into_iter().for_each(|record| self.ledger.apply(record, &mut changes, self.archive.as_mut()));
        (self.revision, self.checksum) = (revision, checksum);
        Ok(changes)
    }

    /// Applies a record at once, so that the next decision sees it.
    pub fn write(&mut self, draft: &mut Draft, record: Record) {
        draft.records.push(|bytes| record.append_to(bytes));
        self.ledger.apply(record, &mut draft.changes, self.archive.as_mut());
    }

    /// Closes the batch, and returns the bytes to store at the new revision.
    pub fn seal(&mut self, Draft { writer, records, changes }: &Draft) -> Vec<u8> {
        let records = Bytes::new(records.bytes());
        let batch = Batch { previous: self.checksum, writer: *writer, time: changes.time, records };
        let (bytes, checksum) = FORMAT.frame(|bytes| codec::append(bytes, &batch));
        (self.revision, self.checksum) = (self.revision.next(), checksum);
        bytes
    }

    /// # Panics
    /// If it has no archive.
    pub fn snapshot(&self) -> Snapshot {
        let archive = self.archive.clone().expect("only a replica that has everything takes snapshots");
        Snapshot { revision: self.revision, replica: codec::encode(self), archive }
    }

    fn restored(&self, snapshot: &[u8]) -> Result<Self, Unreadable> {
        let (replica, archive): (&Bytes, _) = match self.archive {
            Some(_) => FORMAT.decode(snapshot).map(|(replica, archive)| (replica, Some(archive)))?,
            None => FORMAT.decode(snapshot).map(|(replica, IgnoredAny)| (replica, None))?,
        };
        let mut replica = Self { archive, ..codec::decode(replica)? };
        replica.ledger.reindex();
        Ok(replica)
    }
}
