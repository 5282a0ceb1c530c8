//! A job's options that neap 0.1.0 does not know, and their checks.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Code, JobId, JobSpec, KindName, Label, MasterKind, Memory, Millis, NodeName, PortName, Refusal, Timestamp,
    control::Warn,
    gang::Gang,
    image::Image,
    limits,
    protection::Private,
    streams::LiveInput,
    upgrade::{Capabilities, Capability, Level},
};

/// What a job asks for beyond its [`JobSpec`]. An option that a service does not know is refused, and never dropped.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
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
    /// Its tasks run all together or not at all. The job must require [`Capability::GANGS`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gang: Option<Gang>,
    /// Each task gets a free port for each of these names. The job must require [`Capability::GANGS`].
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub ports: BTreeSet<PortName>,
    /// Its tasks run in this image. The job must require [`Capability::IMAGES`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<Box<Image>>,
    /// The nodes that its tasks may use, by name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes: Option<Box<NodeChoice>>,
    /// The top of its range of memory is promised, although its tasks run again after an interruption.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub promise_top: bool,
    /// When a task reaches its memory limit, only the process that the kernel picks is killed, so that a wrapper can report
    /// that. The attempt still ends as `oom`. A node without cgroups kills the whole task.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub outlives_oom: bool,
    /// Text that the submitting program keeps with the job, and reads back in the job's view. It means nothing to neap.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<Label, String>,
}

/// Nodes that a job is kept to, or kept off. They need not exist.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct NodeChoice {
    /// If there are any, no other node will do.
    pub only: BTreeSet<NodeName>,
    pub except: BTreeSet<NodeName>,
}

impl NodeChoice {
    pub fn new(only: BTreeSet<NodeName>, except: BTreeSet<NodeName>) -> Self {
        Self { only, except }
    }

    pub fn allows(&self, node: &NodeName) -> bool {
        (self.only.is_empty() || self.only.contains(node)) && !self.except.contains(node)
    }

    /// How many nodes it names.
    pub fn count(&self) -> usize {
        self.only.len() + self.except.len()
    }
}

impl JobOptions {
    pub const STDIN_FILE: &str = ".neap-stdin";

    /// Whether a node must be told of these options.
    pub fn concern_node(&self) -> bool {
        !self.private.is_empty()
            || self.stdin
            || self.outlives_oom
            || self.warn.is_some()
            || self.live_input.is_some()
            || self.image.is_some()
    }

    /// Only the options that concern a node.
    #[must_use]
    pub fn for_node(&self) -> Self {
        let Self { private, stdin, warn, live_input, outlives_oom, .. } = *self;
        Self { private, stdin, warn, live_input, outlives_oom, image: self.image.clone(), ..Self::default() }
    }

    /// Whether its tasks are held back until their nodes have accepted them.
    pub fn need_acceptance(&self) -> bool {
        self.gang.is_some() || !self.ports.is_empty()
    }

    /// The jobs that these options wait for, in any way.
    pub fn dependencies(&self) -> impl Iterator<Item = JobId> {
        self.after_any.iter().chain(&self.after_failure).chain(&self.after_each).copied()
    }

    /// The size of the annotations' keys and texts together.
    pub fn annotation_bytes(&self) -> usize {
        self.annotations.iter().map(|(key, text)| key.as_str().len() + text.len()).sum()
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
            (self.gang.is_some(), "gang", Capability::GANGS),
            (!self.ports.is_empty(), "ports", Capability::GANGS),
            (self.image.is_some(), "image", Capability::IMAGES),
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
        for (is_set, option) in [
            (self.nodes.is_some(), "nodes"),
            (self.promise_top, "promise_top"),
            (self.outlives_oom, "outlives_oom"),
            (!self.annotations.is_empty(), "annotations"),
        ] {
            if is_set && level < Level::TWO {
                return Err(Code::Conflict
                    .because(format!("no job can set `{option}` before an operator runs `neap upgrade finish`")));
            }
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
        if self.nodes.as_ref().is_some_and(|nodes| nodes.count() > limits::NODES_NAMED) {
            return Err(Code::TooLarge.because(format!("a job can name at most {} nodes", limits::NODES_NAMED)));
        }
        if self.annotations.len() > limits::LABELS || self.annotation_bytes() > limits::ANNOTATION_BYTES {
            let (count, size) = (limits::LABELS, Memory(limits::ANNOTATION_BYTES as u64));
            return Err(Code::TooLarge.because(format!("a job can have {count} annotations, of {size} together")));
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
        if let Some(image) = &self.image {
            image.validate()?;
            // It is mounted at its own path.
            if job.work.launch.cwd.as_ref().is_some_and(|folder| folder.split('/').any(|name| name == "..")) {
                return Err(Code::Invalid.because("with an image, write the working folder without .."));
            }
        }
        if self.gang.is_some() {
            self.validate_gang(job)?;
        }
        self.validate_ports()
    }

    fn validate_gang(&self, job: &JobSpec) -> Result<(), Refusal> {
        let members = job.work.tasks.len();
        if members > limits::GANG_MEMBERS as u64 {
            let limit = limits::GANG_MEMBERS;
            return Err(Code::TooLarge.because(format!("a gang has at most {limit} members, and this has {members}")));
        }
        let is_spread = self.gang.is_some_and(|gang| gang.spread);
        let problem = if job.master != MasterKind::Builtin {
            "a job with a master of its own cannot be a gang"
        } else if job.work.max_parallel.is_some() {
            "a gang's members all run at once, so leave out --max-parallel"
        } else if !self.after_each.is_empty() {
            "a gang's members start together, so they cannot wait task by task: use --after"
        } else if is_spread && members > 1 && job.work.node.is_some() {
            "--spread puts each member on a node of its own, so leave out --node"
        } else {
            return Ok(());
        };
        Err(Code::Invalid.because(problem))
    }

    fn validate_ports(&self) -> Result<(), Refusal> {
        if self.ports.len() > limits::PORTS {
            return Err(Code::TooLarge.because(format!("a task can have at most {} ports", limits::PORTS)));
        }
        if self.ports.contains(&PortName::of_gang()) {
            return Err(Code::Invalid.because("the port named gang is a gang's own: choose another name"));
        }
        let mut variables = BTreeSet::new();
        for variable in self.ports.iter().map(PortName::variable) {
            if !variables.insert(variable.clone()) {
                return Err(Code::Invalid.because(format!("two ports would both be {variable}: rename one")));
            }
        }
        Ok(())
    }
}
