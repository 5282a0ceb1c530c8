//! Running different versions of neap side by side.
//!
//! Each service states its [`Build`]. One that states nothing is taken to be 0.1.0, which could not. The cluster has a
//! [`Level`], which says what may be written to the journal, and only an operator raises it.
//!
//! A service ignores a field that it does not know. So whatever it must not ignore travels under a verb of its own,
//! which an older service refuses.

use std::{collections::BTreeSet, fmt, str::FromStr, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

pub use crate::job_options::{JobOptions, NodeChoice};
use crate::{
    Address, BadValue, JobId, JobSpec, KindName, NodeName, PeerName, QueueName, Token, UserName,
    command::Caller,
    control::Control,
    node::{Lives, NodeState},
    queue::QueueChange,
    queue_rules::RulesChange,
    resize::SizeChange,
    subject::Role,
};

/// Which formats a cluster writes, and so which features it offers. A service can work in a cluster whose level is
/// no higher than its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Level(pub u16);

impl Level {
    /// The only level of neap 0.1.0.
    pub const ONE: Self = Self(1);
    /// Records state their outcomes, and jobs can require capabilities.
    pub const TWO: Self = Self(2);
    /// The highest level that this version knows.
    pub const HIGHEST: Self = Self::TWO;
}

impl Default for Level {
    fn default() -> Self {
        Self::ONE
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Something that a node can do for a task, and that a node of 0.1.0 cannot. A newer node may state one that this
/// version does not know.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(with = "String")]
pub struct Capability(SmolStr);

pub type Capabilities = BTreeSet<Capability>;

impl Capability {
    /// The keeper can be upgraded while the task runs.
    pub const KEEPER_HANDOVER: Self = Self(SmolStr::new_static("keeper-handover"));
    /// The node protects its neighbours, takes settings for that, and can kill a task at once.
    pub const PROTECTION: Self = Self(SmolStr::new_static("protection"));
    /// The node can give a task a private `/dev/shm` and a scratch folder.
    pub const PRIVATE_FOLDERS: Self = Self(SmolStr::new_static("private-folders"));
    /// The node can give a task a shipped file as its standard input.
    pub const STANDARD_INPUT: Self = Self(SmolStr::new_static("standard-input"));
    /// The node can suspend, signal, warn and requeue a task, and change its time limit.
    pub const JOB_CONTROL: Self = Self(SmolStr::new_static("job-control"));
    /// The node can stream a task's standard input, give it a terminal, and run a further command in it.
    pub const STREAMS: Self = Self(SmolStr::new_static("streams"));
    /// The node gives a task a login of its own, so the job need not carry its owner's password.
    pub const TASK_LOGIN: Self = Self(SmolStr::new_static("task-login"));
    /// The node has an address, finds ports for tasks, and starts a gang's members only when all have been accepted.
    pub const GANGS: Self = Self(SmolStr::new_static("gangs"));
    /// The node can run a task in an OCI image.
    pub const IMAGES: Self = Self(SmolStr::new_static("images"));

    /// All that this version knows. Its agent and its keeper have each of them.
    pub fn known() -> Capabilities {
        Capabilities::from([
            Self::GANGS,
            Self::IMAGES,
            Self::JOB_CONTROL,
            Self::KEEPER_HANDOVER,
            Self::PRIVATE_FOLDERS,
            Self::PROTECTION,
            Self::STANDARD_INPUT,
            Self::STREAMS,
            Self::TASK_LOGIN,
        ])
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Takes only the capabilities that this version knows.
impl FromStr for Capability {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let known = Self::known();
        if let Some(capability) = known.iter().find(|capability| capability.as_str() == text) {
            return Ok(capability.clone());
        }
        let names: Vec<&str> = known.iter().map(Self::as_str).collect();
        Err(BadValue::new(text, "a capability", format!("choose from {}", names.join(", "))))
    }
}

impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// What a running service, agent or keeper says about its own program.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Build {
    pub version: String,
    /// The highest level at which it can work.
    pub level: Level,
    #[serde(default)]
    pub capabilities: Capabilities,
}

impl Build {
    const MAX_CAPABILITIES: usize = 64;
    const MAX_NAME_BYTES: usize = 64;

    /// The build of this program.
    pub fn current() -> Self {
        Self { version: env!("CARGO_PKG_VERSION").into(), level: Level::HIGHEST, capabilities: Capability::known() }
    }

    /// The build of a program that states none.
    pub fn unstated() -> Self {
        Self { version: "0.1.0".into(), level: Level::ONE, capabilities: Capabilities::new() }
    }

    /// Whether it is small enough to be kept and journaled.
    pub fn is_within_limits(&self) -> bool {
        self.version.len() <= Self::MAX_NAME_BYTES
            && self.capabilities.len() <= Self::MAX_CAPABILITIES
            && self.capabilities.iter().all(|capability| capability.0.len() <= Self::MAX_NAME_BYTES)
    }
}

/// A service tells the schedulers which build it runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Announce {
    pub build: Build,
    /// Only a node's agent sends this.
    #[serde(default)]
    pub node: Option<NodeAnnouncement>,
}

/// The part of an [`Announce`] that only a node has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct NodeAnnouncement {
    /// The announcement holds only for the agent and keeper that registered with these. So it does not pass to an
    /// older agent that takes their place.
    pub lives: Lives,
    pub keeper: Build,
    /// Where its tasks are reached. `None` until the agent has found that out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<Address>,
}

impl Announce {
    /// How often a planner, master or admin repeats its announcement.
    pub const SERVICE_INTERVAL: Duration = Duration::from_secs(2);
    /// How often a node repeats its announcement. It also sends one before each registration, when its keeper's
    /// build changes, and when it hears from a new leader.
    pub const NODE_INTERVAL: Duration = Duration::from_secs(30);

    pub fn of_service(build: Build) -> Self {
        Self { build, node: None }
    }

    pub fn of_node(agent: Build, keeper: Build, lives: Lives) -> Self {
        Self { build: agent, node: Some(NodeAnnouncement { lives, keeper, address: None }) }
    }

    /// A node has a capability only if its agent and its keeper both have it.
    pub fn node_capabilities(&self) -> Capabilities {
        match &self.node {
            Some(node) => self.build.capabilities.intersection(&node.keeper.capabilities).cloned().collect(),
            None => Capabilities::new(),
        }
    }
}

/// Admin asks every scheduler, standbys too, which announcements it has heard.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct AskRoster {
    /// The nodes whose announcements are wanted: at most a page of them.
    pub nodes: Vec<NodeName>,
}

impl AskRoster {
    pub fn new(nodes: Vec<NodeName>) -> Self {
        Self { nodes }
    }
}

/// One scheduler's answer to [`AskRoster`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Roster {
    /// The scheduler that answers.
    pub scheduler: ServiceVersion,
    /// The planners, masters and admins that it has heard from lately.
    pub services: Vec<ServiceVersion>,
    pub nodes: Vec<(NodeName, Announce)>,
}

impl Roster {
    pub fn new(scheduler: ServiceVersion, services: Vec<ServiceVersion>, nodes: Vec<(NodeName, Announce)>) -> Self {
        Self { scheduler, services, nodes }
    }
}

/// The version that one control service runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ServiceVersion {
    pub role: Role,
    /// A scheduler of 0.1.0 does not say its name.
    pub name: Option<PeerName>,
    pub version: String,
    /// The highest level at which it can work.
    pub level: Level,
    /// Whether it is the leading scheduler, as far as it says.
    pub leads: bool,
}

impl ServiceVersion {
    pub fn new(role: Role, name: Option<PeerName>, build: &Build) -> Self {
        Self { role, name, version: build.version.clone(), level: build.level, leads: false }
    }
}

/// The versions that one node runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct NodeVersions {
    pub name: NodeName,
    pub state: NodeState,
    pub agent: String,
    /// `None` if its agent has not said. An agent of 0.1.0 never does.
    pub keeper: Option<String>,
    pub capabilities: Capabilities,
    /// How many tasks it has. A keeper of 0.1.0 is replaced when there are none.
    pub tasks: usize,
}

impl NodeVersions {
    /// For a node that has announced nothing.
    pub fn new(name: NodeName, state: NodeState, agent: String, tasks: usize) -> Self {
        Self { name, state, agent, keeper: None, capabilities: Capabilities::new(), tasks }
    }
}

/// Asks how far an upgrade has got.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct UpgradeStatus {
    /// The first node of the page.
    pub from: Option<NodeName>,
}

impl UpgradeStatus {
    pub fn new(from: Option<NodeName>) -> Self {
        Self { from }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct UpgradeReport {
    /// The cluster's level.
    pub level: Level,
    /// The level to which [`FinishUpgrade`] would raise it.
    pub highest: Level,
    pub services: Vec<ServiceVersion>,
    /// One page of the nodes.
    pub nodes: Vec<NodeVersions>,
    pub next: Option<NodeName>,
    /// What must be done before the level can be raised, in sentences. Every page has the same.
    pub blockers: Vec<String>,
    /// What is left to do on the nodes of this page, in sentences. None of it keeps the level from being raised.
    pub node_steps: Vec<String>,
}

/// Raises the cluster's level to the highest. That cannot be undone, and a repeat changes nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct FinishUpgrade {
    /// Raise it in spite of [`UpgradeReport::blockers`]. A service that is too old then exits.
    pub force: bool,
}

impl FinishUpgrade {
    pub fn new(force: bool) -> Self {
        Self { force }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Upgraded {
    pub before: Level,
    pub level: Level,
}

impl Upgraded {
    pub fn new(before: Level, level: Level) -> Self {
        Self { before, level }
    }
}

/// As [`Submit`](crate::admin::Submit), with options. Use that one for a job that has none, since every admin takes it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SubmitWithOptions {
    /// Give one to make the request safe to repeat.
    #[serde(default)]
    pub request: Option<Token>,
    pub options: JobOptions,
    #[serde(flatten)]
    pub job: JobSpec,
}

impl SubmitWithOptions {
    pub fn new(request: Option<Token>, job: JobSpec, options: JobOptions) -> Self {
        Self { request, options, job }
    }
}

/// As [`Command`](crate::command::Command), for the actions that a scheduler of 0.1.0 does not know.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ExtendedCommand {
    pub request: Token,
    pub caller: Caller,
    pub action: ExtendedAction,
}

impl ExtendedCommand {
    pub fn new(request: Token, caller: Caller, action: ExtendedAction) -> Self {
        Self { request, caller, action }
    }
}

/// A scheduler refuses a kind of action that it does not know.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
pub enum ExtendedAction {
    Submit { job: Box<JobSpec>, options: JobOptions },
    RaiseLevel { level: Level },
    ForgetNode { node: NodeName },
    ForgetKind { owner: UserName, name: KindName },
    Control { job: JobId, control: Control },
    Retry { job: JobId, size: SizeChange },
    SetQueue { queue: QueueName, change: Box<QueueChange>, rules: Box<RulesChange> },
}

impl ExtendedAction {
    /// As [`Action::kind`](crate::command::Action::kind).
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Submit { .. } => "submit",
            Self::RaiseLevel { .. } => "raise_level",
            Self::ForgetNode { .. } => "forget_node",
            Self::ForgetKind { .. } => "forget_kind",
            Self::Control { .. } => "control",
            Self::Retry { .. } => "retry",
            Self::SetQueue { .. } => "set_queue",
        }
    }
}
