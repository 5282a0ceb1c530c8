//! A bucket of JetStream's object store, for named objects that are too large for one message.

use std::time::Duration;

use async_nats::jetstream::{
    Context,
    object_store::{self, GetErrorKind},
};
use futures_util::TryStreamExt;
use neap_messages::Timestamp;
use tokio::{io, time::timeout};

use crate::{Fault, Log};

/// A read stalls for good if the object is deleted under it, so every read has a deadline.
const TIMEOUT: Duration = Duration::from_secs(30);
const MICROS_PER_SECOND: i64 = 1_000_000;

#[derive(Clone)]
pub struct ObjectStore {
    objects: object_store::ObjectStore,
    /// The stream beneath the bucket.
    pub(crate) log: Log,
}

impl ObjectStore {
    /// Opens a bucket. If `replicas` is given, a missing bucket is created with that many copies.
    pub(crate) async fn open(context: &Context, bucket: String, replicas: Option<usize>) -> Result<Self, Fault> {
        let objects = match (context.get_object_store(&bucket).await, replicas) {
            (Ok(objects), _) => objects,
            (Err(error), None) => return Err(Fault::new("open", &bucket, error)),
            (Err(_), Some(num_replicas)) => {
                let config = object_store::Config { bucket: bucket.clone(), num_replicas, ..Default::default() };
                context.create_object_store(config).await.map_err(|error| Fault::new("create", &bucket, error))?
            }
        };
        Ok(Self { objects, log: Log::existing(context, format!("OBJ_{bucket}"), String::new()).await? })
    }

    pub async fn put(&self, name: &str, mut bytes: &[u8]) -> Result<(), Fault> {
        self.objects.put(name, &mut bytes).await.map_err(|error| self.log.fault("write to", error))?;
        Ok(())
    }

    pub async fn get(&self, name: &str) -> Result<Option<Vec<u8>>, Fault> {
        let mut object = match self.objects.get(name).await {
            Ok(object) => object,
            Err(error) if error.kind() == GetErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(self.log.fault("read", error)),
        };
        let mut bytes = Vec::with_capacity(object.info().size);
        // On a wrong digest the object gives bytes and an error at once, which fails an assertion in `read_to_end`.
        let read = timeout(TIMEOUT, io::copy(&mut object, &mut bytes)).await;
        read.unwrap_or_else(|late| Err(late.into())).map_err(|error| self.log.fault("read", error))?;
        Ok(Some(bytes))
    }

    /// The size of the whole bucket.
    pub async fn bytes(&self) -> Result<u64, Fault> {
        self.log.bytes().await
    }

    pub async fn delete(&self, name: &str) -> Result<(), Fault> {
        self.objects.delete(name).await.map_err(|error| self.log.fault("delete from", error))
    }

    /// Each object's name, and when it was written.
    pub async fn list(&self) -> Result<Vec<(String, Timestamp)>, Fault> {
        let objects = self.objects.list().await.map_err(|error| self.log.fault("list", error))?;
        let entries = objects.map_ok(|object| {
            let written =
                object.modified.and_then(|time| Timestamp::from_micros(time.unix_timestamp() * MICROS_PER_SECOND));
            (object.name, written.unwrap_or_default())
        });
        let listed = timeout(TIMEOUT, entries.try_collect()).await.map_err(|late| self.log.fault("list", late))?;
        listed.map_err(|error| self.log.fault("list", error))
    }
}
