//! A job's options that neap 0.1.0 does not know, and their checks.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Code, JobId, JobSpec, KindName, MasterKind, Millis, Refusal, Timestamp,
    control::Warn,
    limits,
    protection::Private,
    streams::LiveInput,
    upgrade::{Capabilities, Capability, Level},
};

/// What a job asks for beyond its [`JobSpec`]. An option that a service does not know is refused, and never dropped.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct JobOptions {
    /// Its tasks are placed only on nodes that have all of these.
    #[serde(skip_serializing_if = "Capabilities::is_empty")]
    pub requires: Capabilities,
    /// What each of its tasks has to itself. A job that asks for any must require [`Capability::PRIVATE_FOLDERS`].
    #[serde(skip_serializing_if = "Private::is_empty")]
    pub private: Private,
    /// Each task reads the shipped file [`Self::STDIN_FILE`] as its standard input. If the job also names a `cwd`, its
    /// tasks run there, and not among the shipped files. The job must require [`Capability::STANDARD_INPUT`].
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub stdin: bool,
    /// Its tasks start with the memory that the owner's other tasks of this kind have needed. Without one, the scheduler
    /// makes a kind from the job's name or program.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<KindName>,
    /// The job starts once all of these jobs have ended, however they did.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after_any: Vec<JobId>,
    /// The job starts once all of these jobs have failed or been cancelled, and is cancelled if one of them succeeds.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after_failure: Vec<JobId>,
    /// Each task starts once the task with its index has succeeded in all of these jobs, and is cancelled if one does not.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after_each: Vec<JobId>,
    /// The job starts no earlier than this, by the scheduler's clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_before: Option<Timestamp>,
    /// The job is suspended from the start.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub suspended: bool,
    /// A job that has this must require [`Capability::JOB_CONTROL`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warn: Option<Warn>,
    /// A client sends the standard input of the job's one task while that runs. The job must require [`Capability::STREAMS`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub live_input: Option<LiveInput>,
}

impl JobOptions {
    pub const STDIN_FILE: &str = ".neap-stdin";

    /// Whether a node must be told of these options.
    pub fn concern_node(&self) -> bool {
        !self.private.is_empty() || self.stdin || self.warn.is_some() || self.live_input.is_some()
    }

    /// Only the options that concern a node.
    #[must_use]
    pub fn for_node(&self) -> Self {
        let Self { private, stdin, warn, live_input, .. } = *self;
        Self { private, stdin, warn, live_input, ..Self::default() }
    }

    /// The jobs that these options wait for, in any way.
    pub fn dependencies(&self) -> impl Iterator<Item = JobId> {
        self.after_any.iter().chain(&self.after_failure).chain(&self.after_each).copied()
    }

    /// Whether the job can be submitted as neap 0.1.0 would.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Checks the options, and that a cluster at `level` can honour them.
    pub fn validate(&self, level: Level) -> Result<(), Refusal> {
        for (is_set, option, capability) in [
            (!self.private.is_empty(), "private", Capability::PRIVATE_FOLDERS),
            (self.stdin, "stdin", Capability::STANDARD_INPUT),
            (self.warn.is_some(), "warn", Capability::JOB_CONTROL),
            (self.live_input.is_some(), "live_input", Capability::STREAMS),
        ] {
            if is_set && !self.requires.contains(&capability) {
                return Err(Code::Invalid.because(format!("a job that sets `{option}` must require {capability}")));
            }
        }
        let is_kept_back = self.dependencies().next().is_some() || self.not_before.is_some() || self.suspended;
        if is_kept_back && level < Level::TWO {
            return Err(Code::Conflict.because(
                "a job can wait only for the success of others, until an operator runs `neap upgrade finish`",
            ));
        }
        if self.kind.is_some() && level < Level::TWO {
            return Err(Code::Conflict.because("no job can have a kind before an operator runs `neap upgrade finish`"));
        }
        for capability in &self.requires {
            if let Err(unknown) = capability.as_str().parse::<Capability>() {
                return Err(Code::Invalid.because(unknown.to_string()));
            }
            if level < Level::TWO {
                return Err(Code::Conflict.because(format!(
                    "a job that requires {capability} needs a cluster at level {}, and this one is at level {level}: \
                     an operator must run `neap upgrade finish` first",
                    Level::TWO
                )));
            }
        }
        Ok(())
    }

    /// Checks that the options make sense for this job.
    pub fn validate_for(&self, job: &JobSpec) -> Result<(), Refusal> {
        let invalid = |problem: &str| Err(Code::Invalid.because(problem));
        if job.after.len() + self.dependencies().count() > limits::DEPENDENCIES {
            return Err(Code::TooLarge.because(format!("a job can wait for at most {} others", limits::DEPENDENCIES)));
        }
        if job.master == MasterKind::Outside && (self.dependencies().next().is_some() || self.not_before.is_some()) {
            return invalid("a job with an outside master waits for no other job, and for no time");
        }
        if job.master != MasterKind::Builtin && !self.after_each.is_empty() {
            return invalid("a job with a master of its own cannot wait task by task");
        }
        if self.live_input.is_some() && (!job.is_one_command() || self.stdin) {
            return invalid("live input and a terminal are for one task, and not for an array, a service or a master");
        }
        if let Some(other) = self.after_failure.iter().find(|other| job.after.contains(other)) {
            return invalid(&format!("job {other} cannot both succeed and fail: to wait for either, use --after-any"));
        }
        if let Some(warn) = self.warn {
            if !warn.signal.can_be_caught() || warn.before == Millis(0) {
                return invalid("a warning needs a signal that a program can catch, and a time that is more than 0");
            }
            warn.must_come_within(job.work.launch.time_limit)?;
        }
        Ok(())
    }
}
