//! Reading a task's output, which stays on its node. Offsets count every byte that the task wrote to a stream.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use crate::{Attempt, JobId};

/// A value for each output stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Streams_{T}")]
pub struct Streams<T> {
    pub stdout: T,
    pub stderr: T,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Cursor {
    pub from: Streams<u64>,
    /// Skip ahead so that at most this many bytes of each stream are left.
    pub tail: Option<u64>,
    /// Set by the reader of an attached task. It is done with everything before `from`, so the node may drop that.
    pub consume: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Read {
    pub attempt: Attempt,
    pub cursor: Cursor,
}

pub type Output = Streams<Chunk>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Chunk {
    /// Where `bytes` begins. It is past the wanted offset when the cap has dropped what lay between.
    pub offset: u64,
    /// The offset to read from next.
    pub next: u64,
    /// How much the task has written so far.
    pub end: u64,
    #[serde(serialize_with = "bytes_or_text", deserialize_with = "serde_bytes::deserialize")]
    #[schemars(with = "String")]
    pub bytes: Vec<u8>,
}

fn bytes_or_text<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    if serializer.is_human_readable() {
        serializer.serialize_str(&String::from_utf8_lossy(bytes))
    } else {
        serializer.serialize_bytes(bytes)
    }
}

/// The reader of a job's output is still there, however slow, so the job's attached tasks go on waiting for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Following {
    pub job: JobId,
}
