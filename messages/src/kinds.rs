//! What the cluster has learnt about the memory that each kind of job needs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{KindName, Memory, Timestamp, Token, UserName};

/// Asks for the caller's own kinds. An operator is given everyone's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Kinds {
    /// The first entry of the page.
    pub from: Option<KindKey>,
}

impl Kinds {
    pub fn new(from: Option<KindKey>) -> Self {
        Self { from }
    }
}

/// Each user has kinds of their own, so nobody's jobs can change the size of another's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct KindKey {
    pub owner: UserName,
    pub kind: KindName,
}

impl KindKey {
    pub fn new(owner: UserName, kind: KindName) -> Self {
        Self { owner, kind }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct KindPage {
    pub kinds: Vec<KindView>,
    pub next: Option<KindKey>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct KindView {
    #[serde(flatten)]
    pub key: KindKey,
    /// The size with which a task starts, unless its range says otherwise.
    #[serde(rename = "start_bytes")]
    pub start: Memory,
    /// The size that a task is expected to grow to.
    #[serde(rename = "expected_bytes")]
    pub expected: Memory,
    /// The largest of the peaks that those two are based on.
    #[serde(rename = "peak_bytes")]
    pub peak: Memory,
    /// How many tasks have succeeded since the entry was made.
    pub tasks: u64,
    pub updated: Timestamp,
}

/// Clears what has been learnt about a kind.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ForgetKind {
    #[serde(default)]
    pub request: Option<Token>,
    pub kind: KindName,
    /// The default is the caller. Only an operator may name somebody else.
    #[serde(default)]
    pub owner: Option<UserName>,
}

impl ForgetKind {
    pub fn new(request: Option<Token>, kind: KindName, owner: Option<UserName>) -> Self {
        Self { request, kind, owner }
    }
}
