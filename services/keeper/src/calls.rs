//! Requests from the agent to the keeper that carry a task's bytes, or wait for them.
//!
//! Each has a connection of its own, on a second socket. So none can delay the messages that start and stop containers.

use std::time::Duration;

use neap_messages::{
    Attempt, Code, Refusal, Reply,
    streams::{NodeStreamRequest, StreamReply},
};
use serde::{Deserialize, Serialize};
use tokio::{task::spawn_blocking, time::timeout};

use crate::{NodeDir, dir, frames};

/// The keeper answers within a second, unless it is frozen.
const GIVE_UP_AFTER: Duration = Duration::from_secs(5);

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Call {
    Stream(NodeStreamRequest),
    /// Answered once one of the attempts has written more than this to its two logs together, or has ended, or after a second.
    AwaitOutput(Vec<(Attempt, u64)>),
}

pub async fn call(dir: &NodeDir, call: Call) -> Result<StreamReply, Refusal> {
    let path = dir.calls_socket();
    // Finding the socket may wait for the disk.
    let connected = spawn_blocking(move || dir::connect(&path)).await.expect("connecting does not panic");
    let silent = || Code::Unavailable.because("the node's keeper does not answer");
    let (outgoing, mut incoming) = frames::open(connected.map_err(|_| silent())?);
    _ = outgoing.send(call);
    let reply = timeout(GIVE_UP_AFTER, incoming.next::<Reply<StreamReply>>()).await.map_err(|_| silent())?;
    reply.ok_or_else(silent)?.into()
}
