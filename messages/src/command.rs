//! What admin asks the scheduler to change, on a user's behalf.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Code, Indices, JobId, JobSpec, NodeName, ProfileName, QueueName, Refusal, TaskIndex, Token, UserName,
    capacity::{Change, Grace},
    master::{Attach, Orders},
    queue::QueueChange,
    resize::{Resizing, SizeRange},
};

/// Who is asking, as admin read it from the subject.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Caller {
    pub name: UserName,
    pub operator: bool,
}

impl Caller {
    /// The caller for a monitor, which owns nothing, whatever its login is called.
    pub fn monitor() -> Self {
        Self { name: UserName::nobody(), operator: false }
    }

    pub fn owns(&self, owner: &UserName) -> bool {
        self.operator || self.name == *owner
    }

    pub fn must_own(&self, job: JobId, owner: &UserName) -> Result<(), Refusal> {
        if !self.owns(owner) {
            return Err(Code::Denied.because(format!("job {job} belongs to {owner}")));
        }
        Ok(())
    }
}

/// A command takes effect once, however often it is sent with the same `request`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Command {
    pub request: Token,
    pub caller: Caller,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Action {
    /// Changes nothing. An answer proves that a scheduler leads.
    Ping,
    Submit {
        job: JobSpec,
    },
    Cancel {
        job: JobId,
        /// The tasks to cancel. `None` means all of the job's tasks.
        tasks: Option<Indices>,
    },
    Resize {
        job: JobId,
        /// The task to resize. `None` means all of the job's tasks.
        index: Option<TaskIndex>,
        resizing: Resizing,
    },
    Retry {
        job: JobId,
    },
    Attach(Attach),
    Order(Orders),
    /// Changes a queue, or removes it if `change` is `None`.
    SetQueue {
        queue: QueueName,
        change: Option<QueueChange>,
    },
    /// Sets a profile, or removes it if `size` is `None`.
    SetProfile {
        profile: ProfileName,
        size: Option<SizeRange>,
    },
    SetNode {
        node: NodeName,
        change: Change,
    },
    Drain {
        node: NodeName,
        grace: Grace,
        why: Option<String>,
    },
    Resume {
        node: NodeName,
        why: Option<String>,
    },
}

impl Action {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Ping => "ping",
            Self::Submit { .. } => "submit",
            Self::Cancel { .. } => "cancel",
            Self::Resize { .. } => "resize",
            Self::Retry { .. } => "retry",
            Self::Attach(_) => "attach",
            Self::Order(_) => "order",
            Self::SetQueue { .. } => "set_queue",
            Self::SetProfile { .. } => "set_profile",
            Self::SetNode { .. } => "set_node",
            Self::Drain { .. } => "drain",
            Self::Resume { .. } => "resume",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Receipt {
    pub job: Option<JobId>,
    /// How many tasks the command affected.
    pub tasks: u64,
}
