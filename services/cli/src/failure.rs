//! How a command fails: a message for people, a code for programs, and an exit status.

use std::fmt::Display;

use neap_messages::{Code, Refusal};
use serde_json::{Value, json};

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

#[derive(Debug)]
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

    pub fn as_json(&self) -> Value {
        json!({ "error": { "code": self.code, "message": self.message } })
    }
}

impl From<Refusal> for Failure {
    fn from(Refusal { code, message, .. }: Refusal) -> Self {
        let message =
            if code == Code::Denied && !message.contains("denied") { format!("denied: {message}") } else { message };
        Self { code: json!(code), message, exit: if code.is_outage() { exit::BROKEN } else { exit::FAILED } }
    }
}

impl From<neap_ops::Error> for Failure {
    fn from(error: neap_ops::Error) -> Self {
        match error {
            neap_ops::Error::Usage(message) => Self::usage(message),
            neap_ops::Error::Refused(refusal) => refusal.into(),
        }
    }
}
