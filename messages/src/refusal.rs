//! How a service says no.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Version;

/// An error quotes at most this much of a bad value.
pub(crate) const QUOTED_BYTES: usize = 80;

/// An ordinary reply that turns a request down. Programs read the code, and people the message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub code: Code,
    pub message: String,
    /// With the code `stale_version`, the version that the size is at.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<Version>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    Invalid,
    TooLarge,
    NotFound,
    Ambiguous,
    Denied,
    Conflict,
    /// The container has been resized since the version that the request names.
    StaleVersion,
    /// The size is more than the container's node offers.
    NeverFits,
    /// The request would take a queue past its maximum, or the cluster past a limit on jobs or commands.
    OverLimit,
    /// The service could not answer now. The same request may be sent again.
    Unavailable,
    /// The journal has not been writable for longer than a failover takes, as on a full disk.
    StoreFailing,
    #[serde(other)]
    Unknown,
}

impl Code {
    /// Whether the cluster could not answer. The request may have taken effect all the same, and may be sent again.
    pub fn is_outage(self) -> bool {
        matches!(self, Self::Unavailable | Self::StoreFailing)
    }

    pub fn because(self, message: impl Into<String>) -> Refusal {
        Refusal { code: self, message: message.into(), version: None }
    }
}

/// The body of every reply: `{"ok": …}` or `{"error": {"code": …, "message": …}}`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Reply_{T}")]
pub enum Reply<T> {
    Ok(T),
    Error(Refusal),
}

impl<T> From<Result<T, Refusal>> for Reply<T> {
    fn from(result: Result<T, Refusal>) -> Self {
        result.map_or_else(Self::Error, Self::Ok)
    }
}

impl<T> From<Reply<T>> for Result<T, Refusal> {
    fn from(reply: Reply<T>) -> Self {
        match reply {
            Reply::Ok(value) => Ok(value),
            Reply::Error(refusal) => Err(refusal),
        }
    }
}

/// Text that does not spell a value of the wanted kind.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {kind}: {advice}")]
pub struct BadValue {
    text: String,
    kind: &'static str,
    advice: String,
}

impl BadValue {
    pub fn new(text: &str, kind: &'static str, advice: impl Into<String>) -> Self {
        Self { text: shorten(text, QUOTED_BYTES), kind, advice: advice.into() }
    }
}

/// At most `bytes` of `text`, with an ellipsis where it was cut.
pub fn shorten(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.to_owned();
    }
    format!("{}…", &text[..text.floor_char_boundary(bytes.saturating_sub('…'.len_utf8()))])
}
