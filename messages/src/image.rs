//! The OCI image in which a job's tasks run, and what a node says about the images that it has.

use std::{collections::BTreeSet, fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BadValue, ContainerId, Memory, Refusal, Token, UserName, node::Session};

/// The SHA-256 of an image's manifest or index, written as `sha256:` and 64 hex digits.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Digest(String);

impl Digest {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Digest {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let digits = text.strip_prefix("sha256:").unwrap_or_default();
        if digits.len() == 64 && digits.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f')) {
            return Ok(Self(text.into()));
        }
        Err(BadValue::new(text, "an image's digest", "write sha256: and 64 hex digits"))
    }
}

impl TryFrom<String> for Digest {
    type Error = BadValue;

    fn try_from(text: String) -> Result<Self, BadValue> {
        text.parse()
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// The image of a job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Image {
    /// Where a node gets it, as its owner named it.
    pub reference: String,
    /// What the reference stood for when the job was submitted. Every task runs this, wherever the tag has moved since.
    pub digest: Digest,
    /// An upload that holds the owner's login for the registry. The journal never has the login itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub login: Option<Token>,
}

impl Image {
    pub fn new(reference: String, digest: Digest) -> Self {
        Self { reference, digest, login: None }
    }

    pub fn validate(&self) -> Result<(), Refusal> {
        if self.reference.is_empty() {
            return Err(crate::Code::Invalid.because("the image has no name"));
        }
        Ok(())
    }
}

/// The images of one node. Each user has copies of their own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct NodeImages {
    /// Those that are unpacked, and ready to run.
    pub cached: BTreeSet<(UserName, Digest)>,
    pub pulls: Vec<Pull>,
}

impl NodeImages {
    /// A node tells of at most this many cached images, and this many pulls.
    pub const MOST: usize = 200;

    pub fn is_empty(&self) -> bool {
        self.cached.is_empty() && self.pulls.is_empty()
    }

    pub fn is_within_limits(&self) -> bool {
        self.cached.len() <= Self::MOST && self.pulls.len() <= Self::MOST
    }
}

/// How far a node has got with fetching and unpacking an image.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Pull {
    pub owner: UserName,
    pub digest: Digest,
    /// Both count the layers as they are packed. The total is 0 until the node has read the manifest.
    #[serde(rename = "done_bytes")]
    pub done: Memory,
    #[serde(rename = "total_bytes")]
    pub total: Memory,
}

impl Pull {
    pub fn new(owner: UserName, digest: Digest, done: Memory, total: Memory) -> Self {
        Self { owner, digest, done, total }
    }
}

/// An agent tells the scheduler its images whenever they change, and repeats that now and then.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ImageReport {
    pub session: Session,
    /// It rises with each report of a session, so that a late one can be ignored.
    pub serial: u64,
    pub images: NodeImages,
}

impl ImageReport {
    pub fn new(session: Session, serial: u64, images: NodeImages) -> Self {
        Self { session, serial, images }
    }
}

/// Asks admin for the upload that [`Image::login`] of a container's job names.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct FetchRegistryLogin {
    pub container: ContainerId,
}

impl FetchRegistryLogin {
    pub fn new(container: ContainerId) -> Self {
        Self { container }
    }
}
