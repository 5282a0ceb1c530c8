//! A batch: the records that the leader stores in one write.

use neap_messages::{
    Timestamp, Token,
    codec::{self, List},
    stored::Unreadable,
    upgrade::Level,
};
use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;

use crate::{Record, format_at, format1};

/// The body of a batch, in every format.
#[derive(Serialize, Deserialize)]
struct Body<'a> {
    previous: u64,
    /// Makes the batches of two schedulers differ, so that each can tell whether the stored one is its own.
    writer: Token,
    time: Timestamp,
    #[serde(borrow)]
    records: &'a Bytes,
}

/// A batch that has been read.
#[derive(Debug)]
pub struct Batch {
    pub checksum: u64,
    /// The checksum of the batch before this one.
    pub previous: u64,
    pub time: Timestamp,
    pub records: Records,
}

#[derive(Debug)]
pub enum Records {
    Format1(Vec<format1::Record>),
    Format2(Vec<Record>),
}

impl Batch {
    pub fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        let frame = format_at(Level::HIGHEST).open(bytes)?;
        let body: Body = codec::decode(frame.body)?;
        let records = if Level(frame.format.0) < Level::TWO {
            Records::Format1(codec::decode(body.records)?)
        } else {
            Records::Format2(codec::decode(body.records)?)
        };
        Ok(Self { checksum: frame.checksum, previous: body.previous, time: body.time, records })
    }
}

/// A batch to which records are being added. They must all be of one format.
#[derive(Debug, Default)]
pub struct BatchWriter {
    records: List,
    /// `None` while it has no record.
    level: Option<Level>,
}

impl BatchWriter {
    pub fn push(&mut self, record: &Record) {
        // Nearly all of a busy journal is these four kinds.
        use Record::{Ended, Metered, Placed, Started};
        let is_row = matches!(record, Placed { .. } | Started { .. } | Metered { .. } | Ended { .. });
        self.append(Level::TWO, record, is_row);
    }

    pub fn push_format1(&mut self, record: &format1::Record) {
        use format1::Record::{Ended, Placed, Started};
        let is_row = matches!(record, Placed { .. } | Started { .. } | Ended { .. });
        self.append(Level::ONE, record, is_row);
    }

    fn append(&mut self, level: Level, record: &impl Serialize, is_row: bool) {
        assert_eq!(*self.level.get_or_insert(level), level, "a batch has one format");
        if is_row {
            self.records.push(|bytes| codec::append_row(bytes, record));
        } else {
            self.records.push(|bytes| codec::append(bytes, record));
        }
    }

    /// How many bytes its records take.
    pub fn bytes(&self) -> usize {
        self.records.bytes().len()
    }

    /// Returns the bytes to store, and their checksum. `level` is the cluster's, after these records.
    pub fn encode(&self, level: Level, previous: u64, writer: Token, time: Timestamp) -> (Vec<u8>, u64) {
        assert!(self.level.is_none_or(|written| written == level), "a batch has the format of the cluster's level");
        let body = Body { previous, writer, time, records: Bytes::new(self.records.bytes()) };
        format_at(level).frame(|bytes| codec::append(bytes, &body))
    }
}
