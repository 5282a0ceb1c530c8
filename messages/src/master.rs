//! Between a job's master and the scheduler.
//!
//! The scheduler sends a [`Brief`] whenever a job needs a decision, and repeats it until it has one. Orders can be
//! repeated too, so the built-in master has nothing to remember and nothing to recover.
//!
//! A job's own master sends the same orders through admin, as the job's owner, and reads the job's events.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Ask, AskId, Class, EventSeq, Generation, Indices, JobId, Millis, Reason, Recovery, Refusal, Resources, TaskIndex,
    Timestamp, Token, Version, resize::Resizing,
};

/// Which master instance runs a job. Orders under the next generation take the job over, and fence the old instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Tenure {
    pub generation: Generation,
    pub instance: Token,
}

impl Tenure {
    /// The tenure under which `instance` can give orders.
    pub fn claim(current: Option<Self>, instance: Token) -> Self {
        match current {
            Some(tenure) if tenure.instance == instance => tenure,
            _ => Self { generation: current.map_or(Generation(0), |tenure| tenure.generation).next(), instance },
        }
    }
}

/// Makes `instance` the job's own master, and fences the instance before it. The master must then never be silent for
/// as long as the job's master timeout. An empty list of orders counts as a sign of life.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Attach {
    pub job: JobId,
    pub instance: Token,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Attached {
    pub tenure: Tenure,
    #[serde(rename = "timeout_ms")]
    pub timeout: Millis,
    /// To catch up, the master reads the job's tasks, and then the job's events from this number on.
    pub events_from: EventSeq,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Brief {
    pub job: JobId,
    pub tenure: Option<Tenure>,
    pub recovery: Recovery,
    /// The work that was submitted, for as long as the master has not sealed the job.
    pub unasked: Option<Ask>,
    /// The first page of tasks whose attempt did not succeed, and that wait for the master to retry them or give up.
    pub setbacks: Vec<Setback>,
}

/// An attempt that did not succeed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Setback {
    pub index: TaskIndex,
    pub attempt: u32,
    pub reason: Reason,
    /// How many of the task's attempts, this one included, ended through its own fault.
    pub failures: u32,
    /// How many of the task's latest attempts in a row lasted less than a minute.
    pub short_runs: u32,
    /// The task is the job's own master.
    pub is_master: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Orders {
    pub job: JobId,
    pub tenure: Tenure,
    pub orders: Vec<Order>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Order {
    Ask {
        id: AskId,
        ask: Ask,
    },
    /// No more asks will come, so the job ends when its tasks have.
    Seal,
    Retry {
        index: TaskIndex,
        attempt: u32,
        /// How long the task rests before it waits for room again.
        #[serde(default, rename = "after_ms")]
        after: Millis,
    },
    GiveUp {
        index: TaskIndex,
        attempt: u32,
    },
    /// Cancels these tasks.
    Release {
        tasks: Indices,
    },
    /// Ends a job that has a master of its own, and cancels the tasks that are left.
    Finish {
        succeeded: bool,
    },
    /// Resizes a task. A repeat changes nothing, and is answered with the size that is in force.
    Resize {
        index: TaskIndex,
        #[serde(flatten)]
        resizing: Resizing,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Refused {
    pub job: JobId,
    pub tenure: Tenure,
    pub refusal: Refusal,
}

/// A task will be preempted at `deadline`. `None` withdraws the warning.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Warning {
    pub job: JobId,
    pub index: TaskIndex,
    pub attempt: u32,
    pub deadline: Option<Timestamp>,
}

/// A task's node has confirmed this size.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Resized {
    pub job: JobId,
    pub index: TaskIndex,
    pub attempt: u32,
    pub version: Version,
    pub size: Resources,
    pub class: Class,
}
