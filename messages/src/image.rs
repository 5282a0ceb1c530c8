//! The OCI image in which a job's tasks run, and what a node says about the images that it has.

use std::{
    collections::BTreeSet,
    fmt,
    path::{Component, Path},
    str::FromStr,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    BadValue, Code, ContainerId, Memory, Refusal, Token, UserName, node::Session, refusal::QUOTED_BYTES, shorten,
};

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
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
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
    /// The node's files and folders that a task sees in the image, beside its working folder.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mounts: Vec<Mount>,
    /// The folder in the image in which a task starts. The default is its working folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workdir: Option<String>,
}

impl Image {
    pub const MAX_MOUNTS: usize = 32;
    /// The reference and all the paths together.
    pub const MAX_TEXT_BYTES: usize = 8 * 1024;

    pub fn new(reference: String, digest: Digest) -> Self {
        Self { reference, digest, login: None, mounts: Vec::new(), workdir: None }
    }

    pub fn validate(&self) -> Result<(), Refusal> {
        if self.reference.is_empty() {
            return Err(Code::Invalid.because("the image has no name"));
        }
        if self.mounts.len() > Self::MAX_MOUNTS {
            return Err(Code::TooLarge.because(format!("a job can have at most {} mounts", Self::MAX_MOUNTS)));
        }
        let mut text_bytes = self.reference.len();
        for path in self.mounts.iter().flat_map(|mount| [&mount.source, &mount.target]).chain(&self.workdir) {
            if !path.starts_with('/') || path.contains('\0') {
                return Err(Code::Invalid.because(format!("{:?} is not an absolute path", shorten(path, QUOTED_BYTES))));
            }
            text_bytes += path.len();
        }
        if text_bytes > Self::MAX_TEXT_BYTES {
            let limit = Memory(Self::MAX_TEXT_BYTES as u64);
            return Err(Code::TooLarge.because(format!("an image's name and mounts are limited to {limit} together")));
        }
        let mut targets = BTreeSet::new();
        for Mount { target, .. } in &self.mounts {
            let refuse = |why: &str| {
                Err(Code::Invalid.because(format!("cannot mount at {:?}: {why}", shorten(target, QUOTED_BYTES))))
            };
            let path = Path::new(target);
            if path.components().any(|part| part == Component::ParentDir) {
                return refuse("write the path without ..");
            }
            if path.parent().is_none() {
                return refuse("that would hide the whole image");
            }
            if !targets.insert(path) {
                return refuse("another mount is there");
            }
        }
        Ok(())
    }
}

/// A file or folder of the node that a task sees in its image. The task's account must be able to reach it on the node.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Mount {
    /// The absolute path on the node.
    pub source: String,
    /// The absolute path in the image.
    pub target: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub read_only: bool,
}

impl Mount {
    pub fn new(source: String, target: String, read_only: bool) -> Self {
        Self { source, target, read_only }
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
