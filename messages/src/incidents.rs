//! What has happened to a job that its tasks' present states do not show.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Exit, NodeName, Reason, TaskIndex, UserName};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Incidents {
    /// How often a task of the job has been made to run again.
    pub restarts: u64,
    /// The last [`Self::RESTARTS_KEPT`] of those, oldest first.
    pub latest_restarts: Vec<Restart>,
    /// Nodes that could not launch the job's tasks, and have launched none since. At most [`Self::NODES_LISTED`].
    pub launch_failures: Vec<LaunchFailure>,
    /// Who last cancelled the job, or some of its tasks.
    pub cancelled_by: Option<UserName>,
}

impl Incidents {
    pub const RESTARTS_KEPT: usize = 16;
    pub const NODES_LISTED: usize = 16;
}

/// An attempt after which its task was made to run again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Restart {
    pub index: TaskIndex,
    pub attempt: u32,
    pub node: NodeName,
    pub reason: Reason,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub note: Option<String>,
}

impl Restart {
    pub fn new(index: TaskIndex, attempt: u32, node: NodeName, exit: &Exit) -> Self {
        let note = exit.note.clone();
        Self { index, attempt, node, reason: exit.reason, exit_code: exit.code, signal: exit.signal, note }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct LaunchFailure {
    pub node: NodeName,
    /// The cause. It quotes the command or a path, so only the job's owner gets it.
    pub note: Option<String>,
    /// Whether other nodes are being tried in its place.
    pub is_passed_over: bool,
}

impl LaunchFailure {
    pub fn new(node: NodeName, note: Option<String>, is_passed_over: bool) -> Self {
        Self { node, note, is_passed_over }
    }
}

impl fmt::Display for LaunchFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "could not be started on {}", self.node)?;
        match &self.note {
            Some(note) => write!(f, ": {note}"),
            None => Ok(()),
        }
    }
}
