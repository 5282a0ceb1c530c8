//! A ledger together with its place in the journal: reading batches, writing them, and snapshots.

use neap_messages::{
    Revision, Timestamp, Token, codec,
    journal::Entry,
    stored::{Format, Unreadable},
};
use serde::{Deserialize, Serialize};

use crate::{Changes, Ledger, Record};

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
}

/// A batch is this, followed by its records.
#[derive(Serialize, Deserialize)]
struct Header {
    previous: u64,
    /// Makes the batches of two schedulers differ, so that each can tell whether the stored one is its own.
    writer: Token,
    time: Timestamp,
}

/// The next batch, while the leader is still adding to it.
#[derive(Debug)]
pub struct Draft {
    body: Vec<u8>,
    pub changes: Changes,
}

impl Draft {
    pub fn bytes(&self) -> usize {
        self.body.len()
    }
}

impl Replica {
    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub fn revision(&self) -> Revision {
        self.revision
    }

    /// Follows the journal by one entry. After an error the replica is as it was.
    pub fn absorb(&mut self, entry: &Entry) -> Result<Changes, StoreError> {
        match entry {
            Entry::Reset(snapshot) => {
                *self = snapshot.as_deref().map(Self::restore).transpose()?.unwrap_or_default();
                Ok(Changes { reset: true, ..Changes::default() })
            }
            Entry::Batch(revision, bytes) => self.replay(*revision, bytes),
            Entry::CaughtUp => Ok(Changes::default()),
        }
    }

    fn replay(&mut self, revision: Revision, bytes: &[u8]) -> Result<Changes, StoreError> {
        let read = || {
            let (mut body, checksum) = FORMAT.unframe(bytes)?;
            let header: Header = codec::take(&mut body)?;
            Ok((header, codec::decode_all(body).collect::<Result<Vec<Record>, _>>()?, checksum))
        };
        let (header, records, checksum) = read().map_err(|why| StoreError::Batch(revision, why))?;
        if revision != self.revision.next() || header.previous != self.checksum {
            return Err(StoreError::Diverged(self.revision));
        }
        let mut changes = Changes { time: header.time, ..Changes::default() };
        records.into_iter().for_each(|record| self.ledger.apply(record, &mut changes));
        (self.revision, self.checksum) = (revision, checksum);
        Ok(changes)
    }

    pub fn draft(&self, writer: Token, time: Timestamp) -> Draft {
        let body = codec::encode(&Header { previous: self.checksum, writer, time });
        Draft { body, changes: Changes { time, ..Changes::default() } }
    }

    /// Applies a record at once, so that the next decision sees it.
    pub fn write(&mut self, draft: &mut Draft, record: Record) {
        codec::append(&mut draft.body, &record);
        self.ledger.apply(record, &mut draft.changes);
    }

    /// Closes the batch, and returns the bytes to store at the new revision.
    pub fn seal(&mut self, draft: &Draft) -> Vec<u8> {
        let (bytes, checksum) = FORMAT.frame(&draft.body);
        (self.revision, self.checksum) = (self.revision.next(), checksum);
        bytes
    }

    pub fn snapshot(&self) -> Vec<u8> {
        FORMAT.encode(self)
    }

    fn restore(snapshot: &[u8]) -> Result<Self, StoreError> {
        let mut replica: Self = FORMAT.decode(snapshot).map_err(StoreError::Snapshot)?;
        replica.ledger.reindex();
        Ok(replica)
    }
}
