//! How a command fails: a message for people, a code for programs, and an exit status.

use std::fmt::Display;

use neap_messages::{Code, Refusal};
use serde_json::{Value, json};

use crate::print;

pub mod exit {
    pub const DONE: u8 = 0;
    pub const FAILED: u8 = 1;
    pub const USAGE: u8 = 2;
    pub const TIMEOUT: u8 = 124;
    /// neap itself has failed, or cannot reach the cluster.
    pub const BROKEN: u8 = 125;
    pub const CANNOT_RUN: u8 = 126;
    pub const NO_SUCH_PROGRAM: u8 = 127;
    pub const BROKEN_PIPE: u8 = killed_by(libc::SIGPIPE as u8);

    /// The status that a shell reports for a process that this signal has killed.
    pub const fn killed_by(signal: u8) -> u8 {
        128u8.saturating_add(signal)
    }
}

/// The exit status of a command that has printed its result, or a failure that `main` is to print.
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

    pub fn is(&self, code: Code) -> bool {
        self.code == json!(code)
    }

    pub fn as_json(&self) -> Value {
        json!({ "error": { "code": self.code, "message": self.message } })
    }
}

/// Tells a person why a command waits, and when that is over.
pub fn report_outage(outage: Option<&Refusal>) {
    match outage {
        Some(cause) => print::note(&format!("waiting for the cluster: {cause}")),
        None => print::note("the cluster answers again"),
    }
}

impl From<Refusal> for Failure {
    fn from(Refusal { code, mut message, .. }: Refusal) -> Self {
        if code == Code::Denied && !message.contains("denied") {
            message = format!("denied: {message}");
        }
        let exit = if code.is_outage() { exit::BROKEN } else { exit::FAILED };
        Self { code: json!(code), message, exit }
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
