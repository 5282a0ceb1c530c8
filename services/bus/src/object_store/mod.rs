//! A bucket of JetStream's object store, for named objects.
//!
//! The layout is that of NATS, so neap 0.1.0 reads what is written here, and the other way round: an object is its chunks,
//! followed by a description. But the NATS client's own calls are not used. They read by direct gets and consumers, which a
//! replica that lags may serve, and of which a stream allows only 1,000. Here every read is a `STREAM.MSG.GET`, which the
//! stream's leader answers.
//!
//! No digest is written or checked, since all that neap stores carries a checksum of its own.

mod layout;
mod loss;
mod sweep;

use std::collections::BTreeMap;

use async_nats::jetstream::{Context, message::StreamMessage};
use bytes::Bytes;
use neap_messages::Timestamp;

use self::layout::{Description, Layout};
use crate::{Fault, Log, wall};

/// A page of lines, or a piece of shipped files, fits in one chunk together with its frame.
const CHUNK_BYTES: usize = 256 * 1024;

#[derive(Clone)]
pub struct ObjectStore {
    layout: Layout,
    /// The stream beneath the bucket.
    pub(crate) log: Log,
}

/// A description, with the number of the message that holds it.
struct Described {
    number: u64,
    object: Description,
}

impl ObjectStore {
    pub(crate) async fn open(context: &Context, bucket: String) -> Result<Self, Fault> {
        context.get_object_store(&bucket).await.map_err(|error| Fault::new("open", &bucket, error))?;
        let log = Log::existing(context, format!("OBJ_{bucket}"), String::new()).await?;
        Ok(Self { layout: Layout { bucket }, log })
    }

    /// Stores an object, and removes any earlier one of that name.
    pub async fn put(&self, name: &str, bytes: &[u8]) -> Result<(), Fault> {
        let (replaced, object) = tokio::try_join!(self.describe(name), self.put_chunks(name, bytes))?;
        let description = serde_json::to_vec(&object).expect("a description has only text as keys");
        self.log.append(&self.layout.description(name), description.into()).await?;
        match replaced {
            Some(replaced) => self.remove(&replaced).await,
            None => Ok(()),
        }
    }

    async fn put_chunks(&self, name: &str, bytes: &[u8]) -> Result<Description, Fault> {
        let mut object = self.layout.new_object(name, bytes.len(), wall());
        let subject = self.layout.chunks(&object.nuid);
        for chunk in bytes.chunks(CHUNK_BYTES) {
            let number = self.log.append(&subject, Bytes::copy_from_slice(chunk)).await?;
            object.first_chunk.get_or_insert(number);
            object.chunks += 1;
        }
        Ok(object)
    }

    /// Reads an object. `None` means that the server which answered does not have all of it. That server may be a deposed
    /// leader, so only [`Self::is_lost`] is certain.
    pub async fn get(&self, name: &str) -> Result<Option<Vec<u8>>, Fault> {
        let Some(Described { object, .. }) = self.describe(name).await? else { return Ok(None) };
        if object.deleted {
            return Ok(None);
        }
        let subject = self.layout.chunks(&object.nuid);
        let mut bytes = Vec::new();
        let mut number = object.first_chunk.unwrap_or(1);
        while bytes.len() < object.size {
            let Some(chunk) = self.log.first_on(&subject, number).await? else { return Ok(None) };
            bytes.extend_from_slice(&chunk.payload);
            number = chunk.sequence + 1;
        }
        Ok(Some(bytes))
    }

    /// The size of the whole bucket.
    pub async fn bytes(&self) -> Result<u64, Fault> {
        self.log.bytes().await
    }

    /// The size of each object whose name begins with `folder/`. That includes objects which were never finished, and
    /// leaves out those that 0.1.0 wrote.
    pub async fn sizes_in(&self, folder: &str) -> Result<Vec<u64>, Fault> {
        let subjects = self.log.subjects(&self.layout.chunks_in(folder)).await?;
        Ok(subjects.iter().filter_map(|subject| self.layout.parse_chunks(subject)).map(|(_, size)| size).collect())
    }

    /// Removes an object, and leaves no marker in its place.
    pub async fn delete(&self, name: &str) -> Result<(), Fault> {
        match self.describe(name).await? {
            Some(described) => self.remove(&described).await,
            None => Ok(()),
        }
    }

    /// Each object's name, and when it was written. This reads every description, so it suits a bucket of few objects.
    pub async fn list(&self) -> Result<Vec<(String, Timestamp)>, Fault> {
        let mut objects = BTreeMap::new();
        let mut next = 1;
        while let Some(message) = self.log.first_on(&self.layout.descriptions(), next).await? {
            next = message.sequence + 1;
            let Some(Described { object, .. }) = described(&message) else { continue };
            if object.deleted {
                objects.remove(&object.name);
            } else {
                objects.insert(object.name, object.mtime);
            }
        }
        Ok(objects.into_iter().collect())
    }

    async fn describe(&self, name: &str) -> Result<Option<Described>, Fault> {
        Ok(self.log.last_on(&self.layout.description(name)).await?.as_ref().and_then(described))
    }

    async fn remove(&self, Described { number, object }: &Described) -> Result<(), Fault> {
        self.log.purge(&self.layout.description(&object.name), *number).await?;
        self.log.purge(&self.layout.chunks(&object.nuid), *number).await
    }
}

/// A message that is no description counts as missing.
fn described(message: &StreamMessage) -> Option<Described> {
    Some(Described { number: message.sequence, object: serde_json::from_slice(&message.payload).ok()? })
}
