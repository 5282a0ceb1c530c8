//! Steering a job that has been submitted: suspending, requeueing, changing, retrying and signalling it.

use std::{fmt, num::NonZeroU32, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    BadValue, Code, ContainerId, Indices, JobId, JobRef, Millis, QueueName, Refusal, Signal, Token, resize::SizeChange,
};

/// Answered once the change is in the journal. The job's nodes follow a moment later.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ControlJob {
    #[serde(default)]
    pub request: Option<Token>,
    pub job: JobRef,
    pub control: Control,
}

impl ControlJob {
    pub fn new(request: Option<Token>, job: JobRef, control: Control) -> Self {
        Self { request, job, control }
    }
}

/// Where `tasks` is `None`, it means the whole job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
pub enum Control {
    /// Running tasks are frozen and keep their room, and waiting ones are not placed.
    Suspend {
        tasks: Option<Indices>,
    },
    Continue {
        tasks: Option<Indices>,
    },
    /// Running tasks are stopped, and run again from the start. That spends no retry.
    Requeue {
        tasks: Option<Indices>,
    },
    Update {
        change: JobChange,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Controlled {
    pub id: JobId,
    /// How many tasks the request was for.
    pub tasks: u64,
}

impl Controlled {
    pub fn new(id: JobId, tasks: u64) -> Self {
        Self { id, tasks }
    }
}

/// What is left out stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct JobChange {
    pub priority: Option<i32>,
    pub queue: Option<QueueName>,
    /// It holds for running attempts too, counted from their start. 0 takes the limit away.
    #[serde(rename = "time_limit_ms")]
    pub time_limit: Option<Millis>,
    /// Tasks that are running past a lower limit are left to finish. 0 takes the limit away.
    pub max_parallel: Option<u32>,
}

impl JobChange {
    /// The time limit of a job that had `before`.
    pub fn time_limit_after(&self, before: Option<Millis>) -> Option<Millis> {
        self.time_limit.or(before).filter(|limit| *limit > Millis(0))
    }

    /// The limit on parallel tasks of a job that had `before`.
    pub fn max_parallel_after(&self, before: Option<NonZeroU32>) -> Option<NonZeroU32> {
        self.max_parallel.map_or(before, NonZeroU32::new)
    }
}

/// "priority 5, no time limit".
impl fmt::Display for JobChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts = Vec::new();
        if let Some(priority) = self.priority {
            parts.push(format!("priority {priority}"));
        }
        if let Some(queue) = &self.queue {
            parts.push(format!("queue {queue}"));
        }
        match self.time_limit {
            Some(Millis(0)) => parts.push("no time limit".into()),
            Some(limit) => parts.push(format!("time limit {limit}")),
            None => {}
        }
        match self.max_parallel {
            Some(0) => parts.push("any number in parallel".into()),
            Some(limit) => parts.push(format!("at most {limit} in parallel")),
            None => {}
        }
        f.write_str(&parts.join(", "))
    }
}

/// As [`Retry`](crate::admin::Retry), and the failed tasks get another size.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RetryWithSize {
    #[serde(default)]
    pub request: Option<Token>,
    pub job: JobRef,
    pub size: SizeChange,
}

impl RetryWithSize {
    pub fn new(request: Option<Token>, job: JobRef, size: SizeChange) -> Self {
        Self { request, job, size }
    }
}

/// Sends a signal to the tasks that are running now. Admin passes it straight to their nodes, and nothing is journaled.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SignalTasks {
    /// With an id, a repeat of the request does not signal a task again.
    #[serde(default)]
    pub request: Option<Token>,
    pub job: JobRef,
    #[serde(default)]
    pub tasks: Option<Indices>,
    pub signal: Signal,
    /// Signal each of a task's processes, and not only its first.
    #[serde(default)]
    pub every_process: bool,
}

impl SignalTasks {
    pub fn new(request: Option<Token>, job: JobRef, tasks: Option<Indices>, signal: Signal) -> Self {
        Self { request, job, tasks, signal, every_process: false }
    }
}

/// The part of a [`SignalTasks`] that is for one node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SignalContainers {
    pub request: Token,
    pub containers: Vec<ContainerId>,
    pub signal: Signal,
    pub every_process: bool,
}

impl SignalContainers {
    pub fn new(request: Token, containers: Vec<ContainerId>, signal: Signal, every_process: bool) -> Self {
        Self { request, containers, signal, every_process }
    }
}

/// A signal that a task's first process gets some time before a time limit or a preemption. It is typed like `USR1@30s`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Warn {
    pub signal: Signal,
    #[serde(rename = "before_ms")]
    pub before: Millis,
    /// A task that a user requeues is stopped at once, with no warning.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub skips_requeue: bool,
}

impl Warn {
    pub fn must_come_within(self, time_limit: Option<Millis>) -> Result<(), Refusal> {
        let Some(limit) = time_limit.filter(|limit| self.before >= *limit) else { return Ok(()) };
        Err(Code::Invalid
            .because(format!("a warning {} before a time limit of {limit} would come at the start", self.before)))
    }

    pub fn new(signal: Signal, before: Millis) -> Self {
        Self { signal, before, skips_requeue: false }
    }
}

impl FromStr for Warn {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let bad = || BadValue::new(text, "a warning", "write a signal and a time, like USR1@30s");
        let (signal, before) = text.split_once('@').ok_or_else(bad)?;
        Ok(Self::new(signal.parse()?, before.parse()?))
    }
}
