//! Identifiers and counters, each with a type of its own.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{BadValue, JobName, text};

macro_rules! counter {
    ($($(#[$doc:meta])* $type:ident($int:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        #[serde(transparent)]
        pub struct $type(pub $int);

        impl $type {
            #[must_use]
            pub fn next(self) -> Self {
                Self(self.0.saturating_add(1))
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

counter! {
    JobId(u64);
    /// A task's place in its job. With `--each-line`, this is the line number.
    TaskIndex(u32);
    /// Names one of a job's asks. The job's master chooses it.
    AskId(u32);
    /// Names a placed attempt. Ids are unique in the cluster, and rise in the order of placement.
    ContainerId(u64);
    /// Rises whenever a container's size or class is changed.
    Version(u32);
    /// Rises with every change to what one party wants of another.
    Generation(u64);
    /// A position in the journal: the number of batches so far.
    Revision(u64);
    /// Events are numbered from 1, without gaps.
    EventSeq(u64);
}

/// A UUID, written as text in every format. It names a request, a running instance or an upload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Token(
    #[serde(with = "text")]
    #[schemars(with = "String")]
    pub Uuid,
);

impl Token {
    pub fn random() -> Self {
        Self(Uuid::new_v4())
    }

    /// Steps on to another token, so that a core which is given one random token never needs a second.
    pub fn advance(&mut self) -> Self {
        self.0 = Uuid::from_u128(self.0.as_u128().wrapping_add(1));
        *self
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One start of one task. Attempts count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Attempt {
    pub job: JobId,
    pub index: TaskIndex,
    pub number: u32,
}

/// A job as people name it: by its id, or by a name, which means their newest job of that name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a job's id, as a number, or its name")]
pub enum JobRef {
    Id(JobId),
    Name(JobName),
}

impl From<JobId> for JobRef {
    fn from(id: JobId) -> Self {
        Self::Id(id)
    }
}

impl FromStr for JobRef {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        match text.parse() {
            Ok(id) if !text.starts_with('+') => Ok(Self::Id(JobId(id))),
            _ => text.parse().map(Self::Name).map_err(|_| BadValue::new(text, "a job", "give a job's id or name")),
        }
    }
}

impl fmt::Display for JobRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => id.fmt(f),
            Self::Name(name) => write!(f, "{name:?}"),
        }
    }
}
