//! The agent's socket, through which programs on the machine change what it lends. It works without the bus.

use std::{io, path::Path};

use neap_messages::{
    Code, HoldName, Millis, Refusal, Reply, Resources,
    capacity::{Change, Grace, Impact},
};
use serde::{Deserialize, Serialize};

use crate::{dir::connect, protocol};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Request {
    Set(Change),
    /// Safe to repeat, which is how a holder waits for its room.
    Hold(Claim),
    Release {
        name: HoldName,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub name: HoldName,
    pub size: Resources,
    /// The node's default, if none is given.
    pub grace: Option<Grace>,
    /// How long it lasts once the room is free. Until then, and without this, it lasts as long as the process that asked.
    #[serde(rename = "for_ms")]
    pub lasts: Option<Millis>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Answer {
    Changed(Impact),
    /// Containers still have some of the room.
    Waiting,
    Held,
    Released,
}

/// An agent that is not there is a refusal with the code `Unavailable`.
pub async fn ask(socket: &Path, request: Request) -> Result<Answer, Refusal> {
    let stream = connect(socket).map_err(|fault| {
        let code = if fault.cause.kind() == io::ErrorKind::PermissionDenied { Code::Denied } else { Code::Unavailable };
        code.because(format!("the node's agent is out of reach: {fault}"))
    })?;
    let (requests, mut answers) = protocol::open(stream);
    _ = requests.send(request);
    answers
        .next::<Reply<Answer>>()
        .await
        .ok_or_else(|| Code::Unavailable.because("the node's agent did not answer"))?
        .into()
}
