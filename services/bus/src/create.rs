//! Creating a cluster's streams, within what the NATS account allows.

use std::time::Duration;

use async_nats::jetstream::{Context, object_store, stream};
use neap_messages::{Memory, permissions::stream_name};

use crate::{
    Bus, Fault,
    limits::{ACCOUNT_INFO, Part},
};

const EVENTS_AGE: Duration = Duration::from_secs(30 * 24 * 3600);

/// Creates the stream unless it exists. Only the events have a largest size, unless the account demands one.
pub(crate) async fn unless_present(bus: &Bus, context: &Context, part: Part, replicas: usize) -> Result<(), Fault> {
    if bus.stream_limits(part).await?.is_some() {
        return Ok(());
    }
    let name = stream_name(&bus.cluster, part.as_str());
    let size = size_for(bus, part, replicas).await?;
    create(bus, context, part, replicas, size).await.map_err(|refusal| match size {
        Some(size) => Fault::new("create", &name, format!("with room for {}, {refusal}", Memory(size))),
        None => Fault::new("create", &name, refusal),
    })
}

/// NATS reserves a stream's largest size, so each stream must leave room for the others.
async fn size_for(bus: &Bus, part: Part, replicas: usize) -> Result<Option<u64>, Fault> {
    match bus.account_limits(replicas).await {
        Ok(limits) if limits.requires_size || part == Part::Events => Ok(Some(limits.size_for(part))),
        Ok(_) => Ok(None),
        Err(fault) if bus.may_publish(ACCOUNT_INFO.into()).await => Err(fault),
        // The permissions of 0.1.0 do not let a scheduler ask.
        Err(_) if part == Part::Events => Ok(Some(part.wanted_bytes())),
        Err(_) => Ok(None),
    }
}

async fn create(bus: &Bus, context: &Context, part: Part, replicas: usize, size: Option<u64>) -> Result<(), String> {
    let name = stream_name(&bus.cluster, part.as_str());
    let max_bytes = size.map_or(0, |bytes| bytes as i64);
    let log = stream::Config {
        name: name.clone(),
        subjects: vec![bus.subjects().store(part.as_str())],
        num_replicas: replicas,
        max_bytes,
        ..stream::Config::default()
    };
    let config = match part {
        // The events drop their oldest messages past either limit.
        Part::Events => stream::Config { max_age: EVENTS_AGE, ..log },
        // A full journal must refuse a write. By default NATS would drop batches that no snapshot covers.
        Part::Journal => stream::Config { discard: stream::DiscardPolicy::New, ..log },
        Part::Snapshots | Part::Uploads => {
            let config = object_store::Config { bucket: name, num_replicas: replicas, max_bytes, ..Default::default() };
            return context.create_object_store(config).await.map(drop).map_err(|error| error.to_string());
        }
    };
    context.create_stream(config).await.map(drop).map_err(|error| error.to_string())
}
