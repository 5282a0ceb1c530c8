//! Telling an object that is really gone from one that a stale server has not heard of.
//!
//! "No such message" proves nothing, since a deposed leader answers too. But every server holds a prefix of the stream. So
//! "the first message from 5 on that matches is number 9" is true, whichever server says it. To turn the one answer into
//! the other, an empty *probe* is stored that matches the same filter, and the stream is read up to the probe.

use bytes::Bytes;

use super::{Described, ObjectStore, described};
use crate::Fault;

impl ObjectStore {
    /// Whether it is certain that the bucket does not hold the whole of an object. This writes to the bucket.
    pub async fn is_lost(&self, name: &str) -> Result<bool, Fault> {
        let Some(described) = self.describe(name).await? else { return self.has_no_description(name, 1).await };
        if !described.object.deleted && !self.lacks_chunks(&described).await? {
            return Ok(false);
        }
        // The object may have been stored again since.
        self.has_no_description(name, described.number + 1).await
    }

    /// Whether it is certain that no message from `number` on describes the object.
    async fn has_no_description(&self, name: &str, mut number: u64) -> Result<bool, Fault> {
        let probe_subject = self.layout.probe(name);
        let probe = self.log.append(&probe_subject, Bytes::new()).await?;
        while number <= probe {
            match self.log.first_on(&self.layout.description_or_probe(name), number).await? {
                Some(message) if described(&message).is_none() => number = message.sequence + 1,
                Some(_) | None => break,
            }
        }
        self.log.purge(&probe_subject, probe).await?;
        Ok(number > probe)
    }

    /// Whether it is certain that some of an object's chunks are gone. The probe is an empty last chunk, which changes
    /// nothing for a reader.
    async fn lacks_chunks(&self, Described { number: described_at, object }: &Described) -> Result<bool, Fault> {
        let subject = self.layout.chunks(&object.nuid);
        let last = self.log.last_on(&subject).await?;
        if last.is_none_or(|last| last.sequence < *described_at) {
            self.log.append(&subject, Bytes::new()).await?;
        }
        let mut bytes = 0;
        let mut number = 1;
        while number <= *described_at {
            let Some(chunk) = self.log.first_on(&subject, number).await? else { return Ok(false) };
            bytes += chunk.payload.len();
            number = chunk.sequence + 1;
        }
        Ok(bytes < object.size)
    }
}
