//! A cluster's streams on JetStream, and the few operations that neap trusts them with.

use std::{ops::Range, time::Duration};

use async_nats::jetstream::{
    self, Context,
    context::{PublishError, PublishErrorKind},
    message::{PublishMessage, StreamMessage},
    stream::{self, LastRawMessageErrorKind, RawMessageErrorKind},
};
use bytes::Bytes;
use futures_util::{TryStreamExt, future::try_join_all};
use neap_messages::{permissions::stream_name, subject::Role};
use tracing::warn;

use crate::{Bus, Journal, ObjectStore, Snapshots, create, limits::Part};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
/// What JetStream says of a message beyond a stream's `max_msg_size`.
const TOO_LARGE_FOR_STREAM: &str = "message size exceeds maximum allowed";
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// JetStream did not do what was asked, or did not confirm it. Trying again is safe.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {stream}: {cause}")]
pub struct Fault {
    action: &'static str,
    stream: String,
    cause: String,
}

impl Fault {
    pub(crate) fn new(action: &'static str, stream: &str, cause: impl ToString) -> Self {
        Self { action, stream: stream.into(), cause: cause.to_string() }
    }
}

/// All that a cluster keeps in JetStream.
#[derive(Clone)]
pub struct Store {
    pub journal: Journal,
    pub snapshots: Snapshots,
    pub events: Log,
    pub uploads: ObjectStore,
}

impl Store {
    /// Opens the streams, and tries again for as long as that fails. A scheduler creates the streams that are missing, and
    /// the other services wait until it has.
    pub async fn open(bus: &Bus, replicas: usize) -> Self {
        loop {
            match Self::try_open(bus, replicas).await {
                Ok(store) => return store,
                Err(fault) => warn!("{fault}; is JetStream enabled, and has a scheduler been started? Trying again"),
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    async fn try_open(bus: &Bus, replicas: usize) -> Result<Self, Fault> {
        let mut context = jetstream::new(bus.client.clone());
        context.set_timeout(REQUEST_TIMEOUT);
        if bus.me().role == Role::Scheduler {
            try_join_all(Part::ALL.map(|part| create::unless_present(bus, &context, part, replicas))).await?;
        }
        let name = |part: Part| stream_name(&bus.cluster, part.as_str());
        let log = |part: Part| Log::open(&context, name(part), bus.subjects().store(part.as_str()));
        let (batches, events, snapshots, uploads) = tokio::try_join!(
            log(Part::Journal),
            log(Part::Events),
            ObjectStore::open(&context, name(Part::Snapshots)),
            ObjectStore::open(&context, name(Part::Uploads)),
        )?;
        let snapshots = Snapshots::new(snapshots, batches.clone());
        Ok(Self { journal: Journal::new(bus.clone(), batches, snapshots.clone()), snapshots, events, uploads })
    }
}

/// A stream of numbered messages. It is read by number, not through a consumer. A consumer that asks for a trimmed
/// message is silently given a later one, which a reader of the journal must never get.
///
/// In a NATS cluster any read can be stale: a deposed leader answers until it hears of its successor, and any replica gives
/// the stream's info while there is no leader. Two reads in a row may be answered by different servers. Only the fence of
/// [`Log::put`] is certain.
#[derive(Clone)]
pub struct Log {
    context: Context,
    stream: stream::Stream<()>,
    name: String,
    subject: String,
}

impl Log {
    async fn open(context: &Context, name: String, subject: String) -> Result<Self, Fault> {
        context.get_stream(&name).await.map_err(|error| Fault::new("open", &name, error))?;
        Self::existing(context, name, subject).await
    }

    pub(crate) async fn existing(context: &Context, name: String, subject: String) -> Result<Self, Fault> {
        let stream = context.get_stream_no_info(&name).await.map_err(|error| Fault::new("open", &name, error))?;
        Ok(Self { context: context.clone(), stream, name, subject })
    }

    pub fn fault(&self, action: &'static str, cause: impl ToString) -> Fault {
        Fault::new(action, &self.name, cause)
    }

    /// Trying again cannot help a write that NATS refuses for its size, so the fault says what can.
    fn write_fault(&self, error: &PublishError) -> Fault {
        let cause = error.to_string();
        if error.kind() == PublishErrorKind::MaxPayloadExceeded || cause.contains(TOO_LARGE_FOR_STREAM) {
            let advice = "raise max_payload, the account's payload limit and the stream's max_msg_size to 1MB or more";
            return self.fault("write to", format!("{cause}; {advice}"));
        }
        self.fault("write to", cause)
    }

    async fn info(&self) -> Result<stream::Info, Fault> {
        self.stream.get_info().await.map_err(|error| self.fault("reach", error))
    }

    /// The numbers of the messages that the stream holds. The end is the number that the next message will get.
    pub async fn span(&self) -> Result<Range<u64>, Fault> {
        let state = self.info().await?.state;
        let end = state.last_sequence + 1;
        Ok(if state.messages == 0 { end..end } else { state.first_sequence..end })
    }

    pub(crate) async fn replicas(&self) -> Result<usize, Fault> {
        Ok(self.info().await?.config.num_replicas)
    }

    pub(crate) async fn bytes(&self) -> Result<u64, Fault> {
        Ok(self.info().await?.state.bytes)
    }

    pub(crate) async fn get(&self, number: u64) -> Result<Option<Bytes>, Fault> {
        match self.stream.get_raw_message(number).await {
            Ok(message) => Ok(Some(message.payload)),
            Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(None),
            Err(error) => Err(self.fault("read", error)),
        }
    }

    /// The first message from `number` on, with its own number. NATS passes over messages that are trimmed, deleted or damaged.
    pub async fn get_from(&self, number: u64) -> Result<Option<(u64, Bytes)>, Fault> {
        Ok(self.first_on(">", number).await?.map(|message| (message.sequence, message.payload)))
    }

    /// The first message from `number` on whose subject matches `filter`.
    pub(crate) async fn first_on(&self, filter: &str, number: u64) -> Result<Option<StreamMessage>, Fault> {
        match self.stream.get_first_raw_message_by_subject(filter, number).await {
            Ok(message) => Ok(Some(message)),
            Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(None),
            Err(error) => Err(self.fault("read", error)),
        }
    }

    pub(crate) async fn last_on(&self, subject: &str) -> Result<Option<StreamMessage>, Fault> {
        match self.stream.get_last_raw_message_by_subject(subject).await {
            Ok(message) => Ok(Some(message)),
            Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(None),
            Err(error) => Err(self.fault("read", error)),
        }
    }

    /// The subjects that match `filter` and have a message. This reads no message.
    pub(crate) async fn subjects(&self, filter: &str) -> Result<Vec<String>, Fault> {
        let listed = self.stream.info_with_subjects(filter).await.map_err(|error| self.fault("list", error))?;
        let has_leader = listed.info.cluster.as_ref().is_some_and(|cluster| cluster.leader.is_some());
        if listed.info.config.num_replicas > 1 && !has_leader {
            return Err(self.fault("list", "it has no leader"));
        }
        listed.map_ok(|(subject, _)| subject).try_collect().await.map_err(|error| self.fault("list", error))
    }

    /// Stores a message with no fence, and returns its number.
    pub(crate) async fn append(&self, subject: &str, body: Bytes) -> Result<u64, Fault> {
        let acknowledged = async { self.context.publish(subject.to_owned(), body).await?.await };
        match acknowledged.await {
            Ok(ack) if ack.sequence == 0 => Err(self.fault("write to", "it did not store the message")),
            Ok(ack) => Ok(ack.sequence),
            Err(error) => Err(self.write_fault(&error)),
        }
    }

    /// Removes the messages on `subject` up to and including the number `last`.
    pub(crate) async fn purge(&self, subject: &str, last: u64) -> Result<(), Fault> {
        let purge = self.stream.purge().filter(subject).sequence(last + 1);
        purge.await.map_err(|error| self.fault("delete from", error))?;
        Ok(())
    }

    /// Stores `body` only if it would become message `number`. `false` means that this call did not store it, though an
    /// earlier call may have.
    ///
    /// This fence, `Nats-Expected-Last-Sequence`, holds only while a writer has one write in flight.
    pub async fn put(&self, number: u64, body: Bytes) -> Result<bool, Fault> {
        let message = PublishMessage::build().payload(body).expected_last_sequence(number - 1);
        let acknowledged = async { self.context.send_publish(self.subject.clone(), message).await?.await };
        match acknowledged.await {
            // Some servers acknowledge, with the sequence 0, a write that they did not store.
            Ok(ack) => Ok(ack.sequence == number),
            Err(error) if error.kind() == PublishErrorKind::WrongLastSequence => Ok(false),
            Err(error) => Err(self.write_fault(&error)),
        }
    }

    pub(crate) async fn trim_before(&self, number: u64) -> Result<(), Fault> {
        // To the server, a purge up to 0 or 1 is a purge of everything.
        if number > 1 {
            self.stream.purge().sequence(number).await.map_err(|error| self.fault("trim", error))?;
        }
        Ok(())
    }
}
