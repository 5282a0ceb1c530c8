//! How an operation fails.

use std::{fmt::Display, io, path::Path};

use neap_client::ConnectError;
use neap_messages::{Code, Refusal};
use serde::{Deserialize, Serialize};

/// It can be serialised, because the supervisor passes its error to the `neap up` that started it.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
pub enum Error {
    /// The options make no sense, whatever the state of the machine and the cluster.
    #[error("{0}")]
    Usage(String),
    /// Any other trouble. A fault of the machine has the code `Unavailable`.
    #[error(transparent)]
    Refused(#[from] Refusal),
}

impl Error {
    pub fn usage(message: impl Display) -> Self {
        Self::Usage(message.to_string())
    }

    /// A fault of the machine or of neap, and no mistake of the user.
    pub fn broken(message: impl Display) -> Self {
        Code::Unavailable.because(message.to_string()).into()
    }

    /// Returns a function for `map_err` that says "cannot VERB PATH", for a file that neap itself keeps.
    pub fn io<'a>(verb: &'a str, path: &'a Path) -> impl FnOnce(io::Error) -> Self + 'a {
        move |error| Self::broken(format!("cannot {verb} {}: {error}", path.display()))
    }
}

impl From<neap_keeper::Fault> for Error {
    fn from(fault: neap_keeper::Fault) -> Self {
        Self::broken(fault)
    }
}

impl From<neap_bus::Fault> for Error {
    fn from(fault: neap_bus::Fault) -> Self {
        Self::broken(fault)
    }
}

impl From<ConnectError> for Error {
    fn from(error: ConnectError) -> Self {
        match error {
            ConnectError::Denied { .. } => Code::Denied.because(error.to_string()).into(),
            _ => Self::broken(error),
        }
    }
}
