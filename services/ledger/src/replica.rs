//! A ledger together with its place in the journal: reading batches, writing them, and snapshots.

use neap_messages::{Revision, Timestamp, Token, codec, journal::Entry};
use serde::{Deserialize, Serialize};

use crate::{
    Changes, Ledger, Record,
    stored::{StoreError, frame, unframe},
};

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
        let (mut body, checksum) = unframe(bytes)?;
        let header: Header = codec::take(&mut body)?;
        if revision != self.revision.next() || header.previous != self.checksum {
            return Err(StoreError::Diverged(self.revision));
        }
        let records: Vec<Record> = codec::decode_all(body).collect::<Result<_, _>>()?;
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
        let (bytes, checksum) = frame(&draft.body);
        (self.revision, self.checksum) = (self.revision.next(), checksum);
        bytes
    }

    pub fn snapshot(&self) -> Vec<u8> {
        frame(&codec::encode(self)).0
    }

    fn restore(snapshot: &[u8]) -> Result<Self, StoreError> {
        let mut replica: Self = codec::decode(unframe(snapshot)?.0)?;
        replica.ledger.reindex();
        Ok(replica)
    }
}
