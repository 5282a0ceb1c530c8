//! How a command fails: a message for people, a code for programs, and an exit status.

use std::{fmt::Display, io, path::Path};

use neap_bus::ConnectError;
use neap_messages::{Code, Refusal};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::show;

pub mod exit {
    pub const DONE: u8 = 0;
    pub const FAILED: u8 = 1;
    pub const USAGE: u8 = 2;
    pub const TIMEOUT: u8 = 124;
    pub const BROKEN: u8 = 125;
    pub const BROKEN_PIPE: u8 = 141;
}

/// The exit status of a command that has said all there is to say, or else a failure to report.
pub type Outcome = Result<u8, Failure>;

#[derive(Debug, Serialize, Deserialize)]
pub struct Failure {
    code: Value,
    pub message: String,
    pub exit: u8,
}

impl Failure {
    pub fn usage(message: impl Display) -> Self {
        Self { code: "usage".into(), message: message.to_string(), exit: exit::USAGE }
    }

    pub fn timeout(message: impl Display) -> Self {
        Self { code: "timeout".into(), message: message.to_string(), exit: exit::TIMEOUT }
    }

    pub fn broken(message: impl Display) -> Self {
        Code::Unavailable.because(message.to_string()).into()
    }

    /// For `map_err`, on a file of neap's own. `verb` completes "cannot …".
    pub fn io<'a>(verb: &'a str, path: &'a Path) -> impl FnOnce(io::Error) -> Self + 'a {
        move |error| Self::broken(format!("cannot {verb} {}: {error}", path.display()))
    }

    pub fn as_json(&self) -> Value {
        json!({ "error": { "code": self.code, "message": self.message } })
    }

    pub fn report(&self, json: bool) {
        show::note(&self.message);
        if json {
            show::json(&self.as_json());
        }
    }
}

impl From<Refusal> for Failure {
    fn from(Refusal { code, message, .. }: Refusal) -> Self {
        let message =
            if code == Code::Denied && !message.contains("denied") { format!("denied: {message}") } else { message };
        Self { code: json!(code), message, exit: if code.is_outage() { exit::BROKEN } else { exit::FAILED } }
    }
}

impl From<neap_node::Fault> for Failure {
    fn from(fault: neap_node::Fault) -> Self {
        Self::broken(fault)
    }
}

impl From<ConnectError> for Failure {
    fn from(error: ConnectError) -> Self {
        match error {
            ConnectError::Denied { .. } => Code::Denied.because(error.to_string()).into(),
            _ => Self::broken(error),
        }
    }
}
