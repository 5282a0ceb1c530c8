//! What a backup and a restore need of JetStream, beyond what the services do.
//!
//! All of it but [`delete_store`] is within the permissions of a scheduler and an admin together.

use std::time::Duration;

use async_nats::jetstream::{
    self, Context, ErrorCode,
    context::{GetStreamErrorKind, PublishAckFuture},
};
use bytes::Bytes;
use futures_util::StreamExt;
use neap_messages::{Revision, permissions::stream_name};
use tokio::time::timeout;

use crate::{Bus, Fault, Log, Store, limits::Part};

/// A restore does not repeat a write, so it waits longer for an answer than a service does.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
/// Many more writes in flight, if they were of the largest size, would overrun the server's buffer for this client.
const WRITES_IN_FLIGHT: usize = 32;
/// Padding is trimmed whenever this many messages of it have been written.
const TRIM_PADDING_EVERY: u64 = 100_000;

fn context(bus: &Bus) -> Context {
    let mut context = jetstream::new(bus.client.clone());
    context.set_timeout(REQUEST_TIMEOUT);
    context
}

/// Whether NATS lets this login read the events. Of a deployment's logins, only an admin's may.
pub async fn may_read_store(bus: &Bus) -> bool {
    bus.may_publish(format!("$JS.API.STREAM.MSG.GET.{}", stream_name(&bus.cluster, "events"))).await
}

/// The revision of the next batch that a leader announces, if one does in time. Unlike an answer of NATS, it cannot be stale.
pub async fn next_announced(bus: &Bus, within: Duration) -> Option<Revision> {
    let mut announcements = bus.subscribe(bus.subjects().store("committed")).await;
    let message = timeout(within, announcements.next()).await.ok()??;
    let (revision, _batch) = message.payload.split_first_chunk()?;
    Some(Revision(u64::from_be_bytes(*revision)))
}

/// Whether nothing has ever been written to the store.
pub async fn is_blank(store: &Store) -> Result<bool, Fault> {
    let has_batches = store.journal.revision().await? > Revision(0);
    let has_events = store.events.span().await?.end > 1;
    let has_snapshots = !store.snapshots.revisions().await?.is_empty();
    let has_uploads = store.uploads.bytes().await? > 0;
    Ok(!(has_batches || has_events || has_snapshots || has_uploads))
}

/// Deletes all the cluster's streams. Returns `false`, and deletes nothing, if NATS does not let this login do that.
pub async fn delete_store(bus: &Bus) -> Result<bool, Fault> {
    let streams = [Part::Events, Part::Journal, Part::Snapshots, Part::Uploads].map(|part| part.stream(&bus.cluster));
    // A denied request would only time out. If this message is allowed, it may delete its stream already.
    if !bus.may_publish(format!("$JS.API.STREAM.DELETE.{}", streams[0])).await {
        return Ok(false);
    }
    for stream in streams {
        if let Err(error) = context(bus).delete_stream(&stream).await {
            let is_gone = matches!(
                error.kind(),
                GetStreamErrorKind::JetStream(cause) if cause.error_code() == ErrorCode::STREAM_NOT_FOUND
            );
            if !is_gone {
                return Err(Fault::new("delete", &stream, error));
            }
        }
    }
    Ok(true)
}

/// Whether the NATS server is started again before a scheduler writes to the restored journal.
#[derive(Clone, Copy, PartialEq)]
pub enum Server {
    WillRestart,
    RunsOn,
}

/// Fills a blank stream, with several writes in flight. It fails if anyone else writes to the stream meanwhile.
pub struct Filler {
    context: Context,
    stream: String,
    subject: String,
    /// The number that the oldest of `in_flight` must get.
    expected: u64,
    in_flight: Vec<PublishAckFuture>,
}

impl Filler {
    fn new(bus: &Bus, part: &str) -> Self {
        Self {
            context: context(bus),
            stream: stream_name(&bus.cluster, part),
            subject: bus.subjects().store(part),
            expected: 1,
            in_flight: Vec::new(),
        }
    }

    pub fn of_events(admin: &Bus) -> Self {
        Self::new(admin, "events")
    }

    /// Makes the blank journal begin after the batch `start`. From then on no service can use the store, until it has a
    /// snapshot of that batch. Only a scheduler may write to the journal, and only an admin may trim it.
    pub async fn of_journal(scheduler: &Bus, admin: &Bus, start: Revision, server: Server) -> Result<Self, Fault> {
        let mut filler = Self::new(scheduler, "journal");
        let journal = Log::existing(&context(admin), filler.stream.clone(), filler.subject.clone()).await?;
        // A purge beyond the end of a stream sets its next sequence number. But NATS 2.9 goes on fencing writes by the old
        // number until it is started again, so there the numbers are used up with empty messages.
        if server == Server::RunsOn && admin.server_version().starts_with("2.9.") {
            for number in 1..=start.0 {
                filler.push(Bytes::new()).await?;
                if number % TRIM_PADDING_EVERY == 0 {
                    filler.flush().await?;
                    journal.trim_before(number).await?;
                }
            }
            filler.flush().await?;
        }
        journal.trim_before(start.next().0).await?;
        filler.expected = start.next().0;
        Ok(filler)
    }

    pub async fn push(&mut self, body: Bytes) -> Result<(), Fault> {
        let sent = self.context.publish(self.subject.clone(), body).await;
        self.in_flight.push(sent.map_err(|error| Fault::new("write to", &self.stream, error))?);
        if self.in_flight.len() >= WRITES_IN_FLIGHT {
            self.flush().await?;
        }
        Ok(())
    }

    /// Waits until all that was pushed is stored, each message under the number that it was meant to get.
    pub async fn flush(&mut self) -> Result<(), Fault> {
        for write in self.in_flight.drain(..) {
            let number = write.await.map_err(|error| Fault::new("write to", &self.stream, error))?.sequence;
            if number != self.expected {
                let problem =
                    format!("message {} was stored as {number}; is a control service running?", self.expected);
                return Err(Fault::new("write to", &self.stream, problem));
            }
            self.expected += 1;
        }
        Ok(())
    }
}
