//! Finding jobs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Code, JobId, QueueName, Refusal, State, Timestamp, UserName};

/// A job matches if it meets every part that is given. Within a list, any entry will do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct JobFilter {
    pub users: Vec<UserName>,
    /// A queue includes those below it.
    pub queues: Vec<QueueName>,
    pub states: Vec<State>,
    /// This counts as one more of the `states`: that of a job which has a suspended task.
    pub suspended: bool,
    /// Only jobs that were submitted at this time or later.
    pub since: Option<Timestamp>,
    /// Only jobs that have not ended, or have ended at this time or later.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub active_since: Option<Timestamp>,
    /// A pattern for the whole name, in which `*` stands for any text and `?` for one character. Case does not matter.
    pub name: Option<String>,
}

impl JobFilter {
    const MAX_ENTRIES: usize = 100;
    const MAX_PATTERN_BYTES: usize = 200;

    pub fn names_a_state(&self) -> bool {
        self.suspended || !self.states.is_empty()
    }

    pub fn validate(&self) -> Result<(), Refusal> {
        if self.users.len() + self.queues.len() + self.states.len() > Self::MAX_ENTRIES {
            let limit = Self::MAX_ENTRIES;
            return Err(Code::TooLarge.because(format!("a filter is limited to {limit} users, queues and states")));
        }
        if self.name.as_deref() == Some("") {
            return Err(Code::Invalid.because("the pattern for names is empty"));
        }
        if self.name.as_ref().is_some_and(|pattern| pattern.len() > Self::MAX_PATTERN_BYTES) {
            let limit = Self::MAX_PATTERN_BYTES;
            return Err(Code::TooLarge.because(format!("a pattern for names is limited to {limit} bytes")));
        }
        Ok(())
    }
}

/// As [`Jobs`](crate::admin::Jobs), but only the jobs that match, whether or not they have ended.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct FindJobs {
    pub filter: JobFilter,
    pub from: JobId,
}

impl FindJobs {
    pub fn new(filter: JobFilter, from: JobId) -> Self {
        Self { filter, from }
    }
}
