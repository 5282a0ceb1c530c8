//! What a user submits, and what a master asks for.

use std::{collections::BTreeMap, fmt, num::NonZeroU32, str::FromStr, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    BadValue, Code, Indices, JobId, JobName, Label, Memory, Millis, NodeName, QueueName, Refusal, TaskIndex, Token,
    codec, limits,
    refusal::QUOTED_BYTES,
    resize::{ResizeSignal, SizeRange},
    shorten,
};

/// An error quotes at most this much of a path.
const QUOTED_PATH_BYTES: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct JobSpec {
    #[serde(default)]
    pub name: Option<JobName>,
    #[serde(default)]
    pub queue: QueueName,
    /// Of one user's jobs, that with the higher priority goes first. Against other users it counts as far as the queue allows.
    #[serde(default)]
    pub priority: i32,
    /// The job starts once all of these jobs have succeeded, and is cancelled if one of them does not.
    #[serde(default)]
    pub after: Vec<JobId>,
    #[serde(default)]
    pub master: MasterKind,
    /// How long the job's own master may be silent before the job fails.
    #[serde(default = "JobSpec::default_master_timeout", rename = "master_timeout_ms")]
    pub master_timeout: Millis,
    #[serde(flatten)]
    pub recovery: Recovery,
    #[serde(flatten)]
    pub work: Ask,
}

impl JobSpec {
    /// One task of the default size.
    pub fn new(launch: Launch) -> Self {
        Self {
            name: None,
            queue: QueueName::default(),
            priority: 0,
            after: Vec::new(),
            master: MasterKind::default(),
            master_timeout: Self::default_master_timeout(),
            recovery: Recovery::default(),
            work: Ask::new(launch),
        }
    }

    /// A job without tasks, to which a master that runs anywhere will attach.
    pub fn outside() -> Self {
        Self { master: MasterKind::Outside, ..Self::new(Launch::new([""; 0])) }
    }

    pub fn default_master_timeout() -> Millis {
        Millis::secs(60)
    }

    /// Whether it is a single task that ends by itself, as a local command would be.
    pub fn is_one_command(&self) -> bool {
        self.work.tasks.len() == 1 && self.master == MasterKind::Builtin && !self.recovery.service
    }

    pub fn validate(&self) -> Result<(), Refusal> {
        if self.after.len() > limits::DEPENDENCIES {
            return Err(Code::TooLarge.because(format!("a job can wait for at most {} others", limits::DEPENDENCIES)));
        }
        if self.master_timeout < Millis::secs(1) {
            return Err(Code::Invalid.because("a master's timeout is at least 1s"));
        }
        match self.master {
            MasterKind::Outside if self.work.launch.command.is_empty() && self.after.is_empty() => Ok(()),
            MasterKind::Outside => {
                Err(Code::Invalid.because("a job with an outside master has no command, and waits for no other"))
            }
            MasterKind::Container if self.work.tasks != Ask::default_tasks() || self.recovery.service => {
                Err(Code::Invalid.because("a master is one task: it cannot be an array or a service"))
            }
            MasterKind::Container | MasterKind::Builtin => self.work.validate(),
        }
    }
}

/// Who decides which tasks a job has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MasterKind {
    /// The job has the tasks that were submitted.
    #[default]
    Builtin,
    /// The job's command is a master, and runs as its task 0. The job ends when that task does, and in the same state.
    Container,
    /// The master is a program that neap does not run, and that attaches to the job.
    Outside,
}

/// What the built-in master does about an attempt that did not succeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Recovery {
    /// How often a task runs again after it failed.
    pub retries: u32,
    /// Whether a task runs again after an interruption that was not its fault. Such a run spends no retry.
    pub requeue: bool,
    /// Whether a task runs again however it ended.
    pub service: bool,
}

impl Default for Recovery {
    fn default() -> Self {
        Self { retries: 0, requeue: true, service: false }
    }
}

/// A request to run each of `tasks`. It holds until they have all finished.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Ask {
    #[serde(default = "Ask::default_tasks")]
    pub tasks: Indices,
    #[serde(default)]
    pub max_parallel: Option<NonZeroU32>,
    #[serde(default)]
    pub size: SizeRange,
    /// The only node that may run the tasks.
    #[serde(default)]
    pub node: Option<NodeName>,
    /// Labels that a node must have to run the tasks.
    #[serde(default)]
    pub node_labels: BTreeMap<Label, Label>,
    #[serde(flatten)]
    pub launch: Arc<Launch>,
}

impl Ask {
    /// One task of the default size.
    pub fn new(launch: Launch) -> Self {
        Self {
            tasks: Self::default_tasks(),
            max_parallel: None,
            size: SizeRange::default(),
            node: None,
            node_labels: BTreeMap::new(),
            launch: Arc::new(launch),
        }
    }

    fn default_tasks() -> Indices {
        Indices::single(TaskIndex(0))
    }

    pub fn validate(&self) -> Result<(), Refusal> {
        let bytes = codec::encode(self).len();
        if bytes > limits::JOB_BYTES {
            return Err(Code::TooLarge.because(format!(
                "the job's command, environment and task list take {}, and the limit is {}: pass large input in a file",
                Memory(bytes as u64),
                Memory(limits::JOB_BYTES as u64)
            )));
        }
        if self.tasks.is_empty() {
            return Err(Code::Invalid.because("the job has no tasks"));
        }
        if self.node_labels.len() > limits::LABELS {
            return Err(Code::TooLarge.because(format!("a job can ask for at most {} labels", limits::LABELS)));
        }
        self.size.validate()?;
        let mut files = [&self.launch.stdout, &self.launch.stderr].into_iter().flatten();
        if self.tasks.len() > 1
            && let Some(path) = files.find(|path| !path.contains("{index}") && !is_stream(path))
        {
            let path = shorten(path, QUOTED_PATH_BYTES);
            return Err(
                Code::Invalid.because(format!("every task would overwrite {path:?}: put {{index}} in its name"))
            );
        }
        self.launch.validate().map_err(|problem| Code::Invalid.because(problem))
    }
}

fn is_stream(path: &str) -> bool {
    ["/dev/null", "/dev/stdout", "/dev/stderr"].contains(&path)
}

/// How to start a task's process.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Launch {
    /// The program and its arguments. No shell is involved.
    #[serde(default)]
    pub command: Vec<String>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// The working directory. The default is the home of the account that runs the task.
    #[serde(default)]
    pub cwd: Option<String>,
    /// A file to write instead of the capped log. `{job}`, `{index}` and `{attempt}` expand.
    #[serde(default)]
    pub stdout: Option<String>,
    #[serde(default)]
    pub stderr: Option<String>,
    #[serde(default)]
    pub lines: Option<Lines>,
    /// The task runs in a folder of its own that holds these files, whatever `cwd` says.
    #[serde(default)]
    pub ship: Option<Shipment>,
    /// The task is told how to reach the cluster.
    #[serde(default)]
    pub login: Option<Login>,
    #[serde(default, rename = "time_limit_ms")]
    pub time_limit: Option<Millis>,
    /// The time between SIGTERM and SIGKILL.
    #[serde(default = "Launch::default_stop_timeout", rename = "stop_timeout_ms")]
    pub stop_timeout: Millis,
    /// Whether the CPU size is a ceiling as well as a share.
    #[serde(default)]
    pub cpu_cap: bool,
    /// A signal that the task is sent before it shrinks and after it has grown.
    #[serde(default)]
    pub on_resize: Option<ResizeSignal>,
    #[serde(default)]
    pub on_node_lost: OnNodeLost,
    /// Someone reads the output as it comes, so a task whose log is full waits for the reader, and loses no output.
    #[serde(default)]
    pub attached: bool,
}

impl Launch {
    pub fn new(command: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            command: command.into_iter().map(Into::into).collect(),
            env: BTreeMap::new(),
            cwd: None,
            stdout: None,
            stderr: None,
            lines: None,
            ship: None,
            login: None,
            time_limit: None,
            stop_timeout: Self::default_stop_timeout(),
            cpu_cap: false,
            on_resize: None,
            on_node_lost: OnNodeLost::Keep,
            attached: false,
        }
    }

    pub fn default_stop_timeout() -> Millis {
        Millis::secs(10)
    }

    fn validate(&self) -> Result<(), String> {
        let quoted = |text: &str| format!("{:?}", shorten(text, QUOTED_BYTES));
        if self.command.first().is_none_or(String::is_empty) {
            return Err("the job names no program to run".into());
        }
        let paths = || [&self.cwd, &self.stdout, &self.stderr].into_iter().flatten();
        let mut texts = self.command.iter().chain(self.env.keys()).chain(self.env.values()).chain(paths());
        if let Some(text) = texts.find(|text| text.contains('\0')) {
            return Err(format!("{} holds a NUL byte, which cannot be passed to a process", quoted(text)));
        }
        if let Some(key) = self.env.keys().find(|key| key.is_empty() || key.contains('=')) {
            return Err(format!("{} cannot be the name of an environment variable", quoted(key)));
        }
        if let Some(path) = paths().find(|path| !path.starts_with('/')) {
            return Err(format!("the path {} is not absolute", quoted(path)));
        }
        if self.ship.is_some_and(|ship| ship.pieces as usize > limits::SHIPMENT_BYTES / limits::PAGE_BYTES) {
            return Err(format!("shipped files are limited to {}", Memory(limits::SHIPMENT_BYTES as u64)));
        }
        if self.time_limit == Some(Millis(0)) {
            return Err("a time limit of 0 would stop the task as it starts: leave it out for no limit".into());
        }
        Ok(())
    }
}

/// What a node does with a task when it cannot reach the scheduler.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnNodeLost {
    /// The task runs on, and so may overlap with the attempt that replaces it.
    #[default]
    Keep,
    /// The task is killed when its [lease](crate::node::Lease) runs out, and is replaced only after that.
    Stop,
}

impl FromStr for OnNodeLost {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        match text {
            "keep" => Ok(Self::Keep),
            "stop" => Ok(Self::Stop),
            _ => Err(BadValue::new(text, "something to do on a lost node", "choose keep or stop")),
        }
    }
}

/// Refers to uploaded lines of text. Each task gets the line whose number is its index, as `NEAP_LINE`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Lines {
    pub upload: Token,
    /// The number of the first line on each page, rising.
    pub pages: Vec<TaskIndex>,
}

impl Lines {
    /// The first line of the page that holds `index`.
    pub fn page_of(&self, index: TaskIndex) -> Option<TaskIndex> {
        self.pages[..self.pages.partition_point(|first| *first <= index)].last().copied()
    }
}

/// Refers to an uploaded tar archive, whose pieces are numbered from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Shipment {
    pub upload: Token,
    pub pieces: u32,
}

/// Bytes of an archive.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Piece {
    #[serde(with = "serde_bytes")]
    #[schemars(with = "Vec<u8>")]
    pub bytes: Vec<u8>,
}

/// A task gets `NEAP_URL`, and `NEAP_CREDS` with the path of a file that holds these credentials.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Login {
    pub credentials: Option<String>,
}

/// A run of consecutive lines.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LinePage {
    pub first: TaskIndex,
    pub lines: Vec<String>,
}

impl LinePage {
    pub fn line(&self, index: TaskIndex) -> Option<&String> {
        self.lines.get(index.0.checked_sub(self.first.0)? as usize)
    }
}

/// The state of a job or of a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Pending,
    Running,
    Succeeded,
    Failed,
    Cancelled,
}

impl State {
    pub const ALL: [Self; 5] = [Self::Pending, Self::Running, Self::Succeeded, Self::Failed, Self::Cancelled];

    pub fn is_final(self) -> bool {
        match self {
            Self::Pending | Self::Running => false,
            Self::Succeeded | Self::Failed | Self::Cancelled => true,
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// How many of a job's tasks are in each state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Counts {
    pub pending: u64,
    pub running: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub cancelled: u64,
}

impl Counts {
    pub fn of(&self, state: State) -> u64 {
        match state {
            State::Pending => self.pending,
            State::Running => self.running,
            State::Succeeded => self.succeeded,
            State::Failed => self.failed,
            State::Cancelled => self.cancelled,
        }
    }

    #[must_use]
    pub fn plus(&self, other: &Self) -> Self {
        Self {
            pending: self.pending + other.pending,
            running: self.running + other.running,
            succeeded: self.succeeded + other.succeeded,
            failed: self.failed + other.failed,
            cancelled: self.cancelled + other.cancelled,
        }
    }

    pub fn finished(&self) -> u64 {
        self.succeeded + self.failed + self.cancelled
    }

    pub fn total(&self) -> u64 {
        self.pending + self.running + self.finished()
    }
}
