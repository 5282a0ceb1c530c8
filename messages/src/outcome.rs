//! How an attempt began and how it ended.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Memory, Millis, Resources, Timestamp, limits, shorten};

// These structs are stored as rows without field names, so their fields must stay as they are, and in this order.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Start {
    pub pid: u32,
    pub time: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Exit {
    pub reason: Reason,
    pub time: Timestamp,
    #[serde(default)]
    pub code: Option<i32>,
    #[serde(default)]
    pub signal: Option<i32>,
    /// What the reason leaves out, such as which program was not found.
    #[serde(default)]
    pub note: Option<String>,
    #[serde(default)]
    pub peak: Option<Resources>,
    /// What the attempt wrote to its logs, both streams together, including what the cap dropped.
    #[serde(default)]
    pub log_bytes: Option<u64>,
    /// The memory that the task needs, if the attempt outgrew its node.
    #[serde(default, rename = "needs_bytes")]
    pub needs: Option<Memory>,
    #[serde(default, rename = "cpu_ms")]
    pub cpu_time: Millis,
}

impl Exit {
    /// An end of which nothing but the reason is known.
    pub fn new(reason: Reason, time: Timestamp) -> Self {
        Self {
            reason,
            time,
            code: None,
            signal: None,
            note: None,
            peak: None,
            log_bytes: None,
            needs: None,
            cpu_time: Millis(0),
        }
    }

    #[must_use]
    pub fn noting(self, note: &str) -> Self {
        Self { note: Some(shorten(note, limits::NOTE_BYTES)), ..self }
    }

    pub fn succeeded(&self) -> bool {
        self.reason == Reason::Exited && self.code == Some(0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Exited,
    Signalled,
    /// The task passed its own memory limit.
    Oom,
    /// The task was within its limit, but the machine needed the memory.
    Evicted,
    Preempted,
    TimeLimit,
    LaunchFailed,
    NodeLost,
    Cancelled,
    /// A user asked for the task to be run again.
    Requeued,
    /// The task is a member of a gang, and was stopped because another member had ended.
    GangStopped,
    #[serde(other)]
    Unknown,
}

impl Reason {
    /// Whether the task was stopped through no fault of its own.
    ///
    /// This is for masters and other clients. Whether an attempt spends a retry is decided by the rule in `neap-policy`.
    pub fn is_interruption(self) -> bool {
        match self {
            Self::Evicted | Self::Preempted | Self::NodeLost | Self::Requeued | Self::GangStopped => true,
            Self::Exited
            | Self::Signalled
            | Self::Oom
            | Self::TimeLimit
            | Self::LaunchFailed
            | Self::Cancelled
            | Self::Unknown => false,
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
