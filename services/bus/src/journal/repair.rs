//! Looking at a damaged store, and cutting it back. No service may use the store meanwhile, and the login must have all of
//! JetStream's API.

use futures_util::{StreamExt, TryStreamExt, stream};
use neap_messages::{Revision, permissions::stream_name};
use serde_json::{Value, json};

use super::Journal;
use crate::{Fault, Store};

const DELETIONS_IN_FLIGHT: usize = 64;

impl Journal {
    /// Reads some of the batches after `revision`. It gives none if the very next one is missing.
    pub async fn read_after(&self, revision: Revision) -> Result<Vec<Vec<u8>>, Fault> {
        let end = self.batches.span().await?.end;
        Ok(self.read(revision.next().0..end).await?.into_iter().map(Vec::from).collect())
    }

    /// Whether any batch after `revision` can be read.
    pub async fn has_batch_after(&self, revision: Revision) -> Result<bool, Fault> {
        Ok(self.batches.get_from(revision.next().0).await?.is_some())
    }

    /// Whether the batch after `revision` is in the stream's range, or is the next to be written.
    pub async fn goes_on_from(&self, revision: Revision) -> Result<bool, Fault> {
        let span = self.batches.span().await?;
        Ok((span.start..=span.end).contains(&revision.next().0))
    }

    /// Makes the stream anew, with only `batches`, which follow the revision `start`. NATS has no other way to give a
    /// sequence number out again. A server of release 2.9 must be restarted afterwards.
    pub async fn rewrite(&self, start: Revision, batches: Vec<Vec<u8>>) -> Result<(), Fault> {
        let context = self.context();
        let name = self.stream_name();
        let old = context.get_stream(&name).await.map_err(|error| self.batches.fault("open", error))?;
        context.delete_stream(&name).await.map_err(|error| self.batches.fault("delete", error))?;
        let config = old.cached_info().config.clone();
        context.create_stream(config).await.map_err(|error| self.batches.fault("create", error))?;
        // A purge beyond the end of a stream sets its next sequence number.
        self.batches.trim_before(start.next().0).await?;
        // These writes are not fenced, because NATS 2.9 goes on expecting the sequence number from before the purge.
        for batch in batches {
            let stored = async { context.publish(self.bus.subjects().store("journal"), batch.into()).await?.await };
            stored.await.map_err(|error| self.batches.fault("write to", error))?;
        }
        Ok(())
    }
}

impl Store {
    /// Deletes the events' messages from the number `first` on.
    pub async fn delete_events_from(&self, first: u64) -> Result<(), Fault> {
        let span = self.events.span().await?;
        if first <= span.start {
            return self.events.trim_before(span.end).await;
        }
        // NATS can purge only the start of a stream. The client's own call would also overwrite each message on the disk.
        let subject = format!("STREAM.MSG.DELETE.{}", stream_name(&self.journal.bus.cluster, "events"));
        let delete = async |number: u64| {
            // The reply is not read, since a message that is missing need not be deleted.
            let request = json!({ "seq": number, "no_erase": true });
            self.journal.context().request::<_, _, Value>(subject.clone(), &request).await.map(drop)
        };
        let deletions = stream::iter((first..span.end).rev()).map(delete).buffered(DELETIONS_IN_FLIGHT);
        deletions.try_collect().await.map_err(|error| self.events.fault("delete from", error))
    }
}
