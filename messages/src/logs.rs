//! Reading a task's output, which stays on its node. Offsets count every byte that the task wrote to a stream.

use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use crate::{Attempt, Counts, JobId, Millis, TaskIndex};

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

impl Output {
    /// Whether neither stream has any bytes.
    pub fn is_empty(&self) -> bool {
        self.stdout.bytes.is_empty() && self.stderr.bytes.is_empty()
    }
}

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

/// Reads the logs of many tasks of one job at once, and can wait for them to grow.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ReadLogs {
    pub job: JobId,
    /// At most a page of them.
    pub reads: Vec<TaskRead>,
    /// With the job's counts as the reader knows them, this waits up to a second for output. The reply then has only the
    /// tasks that have some. It is empty, and comes at once, if the counts differ or one of the attempts has ended.
    #[serde(default)]
    pub wait_while: Option<Counts>,
}

impl ReadLogs {
    /// The most output that a reply holds.
    pub const REPLY_BYTES: usize = 384 * 1024;
    /// A request that waits may name this many attempts.
    pub const MAX_WATCHED: usize = 64;

    pub fn new(job: JobId, reads: Vec<TaskRead>, wait_while: Option<Counts>) -> Self {
        Self { job, reads, wait_while }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TaskRead {
    pub index: TaskIndex,
    pub attempt: u32,
    #[serde(flatten)]
    pub cursor: Cursor,
}

impl TaskRead {
    pub fn new(index: TaskIndex, attempt: u32, cursor: Cursor) -> Self {
        Self { index, attempt, cursor }
    }
}

/// The part of a [`ReadLogs`] that is for one node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct NodeReadLogs {
    pub reads: Vec<Read>,
    pub max_bytes: usize,
    /// How long to wait for output. Unless this is 0, the reply has only the tasks that have some.
    #[serde(rename = "wait_ms")]
    pub wait: Millis,
}

impl NodeReadLogs {
    pub fn new(reads: Vec<Read>, max_bytes: usize, wait: Millis) -> Self {
        Self { reads, max_bytes, wait }
    }
}

/// A task is left out if the reply has no room for it, or if its log cannot be read. The verb `logs` then says why.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Outputs {
    pub tasks: Vec<(TaskIndex, Output)>,
}

/// The reader of a job's output is still there, however slow, so the job's attached tasks go on waiting for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Following {
    pub job: JobId,
}

/// What expands in the name of a file for a task's output.
pub const PLACEHOLDERS: [&str; 3] = ["{job}", "{index}", "{attempt}"];

/// The folders that a node makes for such a file, from the outermost in.
///
/// Nobody could make a folder beforehand whose path has a placeholder. Those that lead to it are made too, if they are below the
/// task's working folder. Elsewhere, one that is missing may be a file system that the node has not mounted.
pub fn folders_to_make<'a>(file: &'a str, working_folder: Option<&Path>) -> Vec<&'a Path> {
    let mut folders = Vec::new();
    for folder in Path::new(file).ancestors().skip(1) {
        let has_placeholder = PLACEHOLDERS.iter().any(|name| folder.to_string_lossy().contains(name));
        let is_below_working_folder =
            working_folder.is_some_and(|working| folder != working && folder.starts_with(working));
        if !has_placeholder && (folders.is_empty() || !is_below_working_folder) {
            break;
        }
        folders.insert(0, folder);
    }
    folders
}
