//! Protecting a node's *neighbours*, which are the other programs on its machine, from its tasks.
//!
//! The node alone owns these settings, so that they work without the cluster. It reports them, together with what it has
//! measured and what it is doing, and the scheduler journals that report for the views and the events.

use std::{fmt, num::NonZeroU32, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    BadValue, Code, Cpu, Memory, Millis, NodeName, Refusal, UserName, capacity::Author, limits, node::Session, text,
};

const DEFAULT_MAX_STOP_TIMEOUT: Millis = Millis::secs(30);
const LONGEST_NEIGHBOUR_NAME: usize = 200;
const MOST_NEIGHBOURS: usize = 16;
/// Under a lower limit a task could not even load its program.
const SMALLEST_DISK_LIMIT: Memory = Memory(256 << 10);

/// The name of the hold under which a node books the memory that ended tasks have left in tmpfs.
pub const LEFT_BEHIND: &str = "left-behind";

/// A systemd unit or slice, like `postgresql`, or the path of a cgroup, like `/system.slice/redis.service`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(!try_from, with = "String")]
pub struct NeighbourName(String);

impl NeighbourName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for NeighbourName {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let name = text.trim().trim_end_matches('/');
        let has_odd_character = name.chars().any(|character| character.is_control() || character.is_whitespace());
        let leaves_the_tree = name.split('/').any(|part| part == ".." || part == ".");
        if name.is_empty() || name.len() > LONGEST_NEIGHBOUR_NAME || has_odd_character || leaves_the_tree {
            let advice = "name one systemd unit or slice, like postgresql, or give a cgroup's path, like /system.slice/db.service";
            return Err(BadValue::new(text, "a neighbour", advice));
        }
        Ok(Self(name.into()))
    }
}

impl TryFrom<String> for NeighbourName {
    type Error = BadValue;

    fn try_from(text: String) -> Result<Self, BadValue> {
        text.parse()
    }
}

impl fmt::Display for NeighbourName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// How much memory is kept free for the neighbours' cached files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, JsonSchema)]
#[schemars(with = "String", description = r#"An amount of memory like "4G", or "auto""#)]
#[non_exhaustive]
pub enum CacheReserve {
    #[default]
    Measured,
    Fixed(Memory),
}

impl FromStr for CacheReserve {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        if text.trim().eq_ignore_ascii_case("auto") {
            return Ok(Self::Measured);
        }
        text.parse().map(Self::Fixed).map_err(|_| BadValue::new(text, "a reserve", "write it like 4G, 0 or auto"))
    }
}

impl fmt::Display for CacheReserve {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Measured => f.write_str("auto"),
            Self::Fixed(memory) => f.write_str(&memory.exact()),
        }
    }
}

impl Serialize for CacheReserve {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        text::serialize(self, serializer)
    }
}

impl<'de> Deserialize<'de> for CacheReserve {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        text::deserialize(deserializer)
    }
}

/// What a task has to itself, and loses when it ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Private {
    /// An empty `/dev/shm`.
    pub shm: bool,
    /// An empty folder on the node's disk, which `NEAP_SCRATCH` and `TMPDIR` name.
    pub scratch: bool,
}

impl Private {
    pub fn new(shm: bool, scratch: bool) -> Self {
        Self { shm, scratch }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// All that either asks for.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        Self { shm: self.shm || other.shm, scratch: self.scratch || other.scratch }
    }
}

/// The settings, as the node's owner has chosen them. One that is left out has its default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Protection {
    /// The neighbours that matter. With none, all the machine's other programs count as one neighbour.
    pub protect: Option<Vec<NeighbourName>>,
    pub reserve_cache: Option<CacheReserve>,
    /// What the tasks together may read, and write, on each disk in a second. Zero means no limit.
    #[serde(rename = "disk_limit_bytes_per_s")]
    pub disk_limit: Option<Memory>,
    /// The longest stop timeout that a task gets when its room is wanted back.
    #[serde(rename = "max_stop_timeout_ms")]
    pub max_stop_timeout: Option<Millis>,
    /// How many processes and threads one task may have.
    pub max_processes: Option<NonZeroU32>,
    /// Whether every task gets a `/dev/shm` of its own.
    pub private_shm: Option<bool>,
    /// Whether every task gets a scratch folder.
    pub scratch: Option<bool>,
}

impl Protection {
    /// Takes over each setting in which `after` differs from `before`, and keeps the others.
    #[must_use]
    pub fn edited(&self, before: &Self, after: &Self) -> Self {
        let mut edited = self.clone();
        macro_rules! pick {
            ($($field:ident),*) => {$(
                if before.$field != after.$field {
                    edited.$field.clone_from(&after.$field);
                }
            )*};
        }
        pick!(protect, reserve_cache, disk_limit, max_stop_timeout, max_processes, private_shm, scratch);
        edited
    }

    pub fn neighbours(&self) -> &[NeighbourName] {
        self.protect.as_deref().unwrap_or_default()
    }

    pub fn reserve_cache(&self) -> CacheReserve {
        self.reserve_cache.unwrap_or_default()
    }

    pub fn disk_limit(&self) -> Option<Memory> {
        self.disk_limit.filter(|limit| limit.0 > 0)
    }

    pub fn max_stop_timeout(&self) -> Millis {
        self.max_stop_timeout.unwrap_or(DEFAULT_MAX_STOP_TIMEOUT)
    }

    pub fn private(&self) -> Private {
        Private { shm: self.private_shm.unwrap_or(false), scratch: self.scratch.unwrap_or(false) }
    }

    pub fn validate(&self) -> Result<(), Refusal> {
        if self.neighbours().len() > MOST_NEIGHBOURS {
            let problem = format!("a node can protect {MOST_NEIGHBOURS} neighbours: name a slice that holds several");
            return Err(Code::TooLarge.because(problem));
        }
        if let Some(limit) = self.disk_limit()
            && limit < SMALLEST_DISK_LIMIT
        {
            let problem = format!("the disk limit is {limit}: give at least {SMALLEST_DISK_LIMIT}, or 0 for none");
            return Err(Code::Invalid.because(problem));
        }
        Ok(())
    }
}

/// The settings that differ from their defaults, in the words of the node's file.
impl fmt::Display for Protection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts = Vec::new();
        for neighbour in self.neighbours() {
            parts.push(format!("protect {neighbour}"));
        }
        if let CacheReserve::Fixed(reserve) = self.reserve_cache() {
            parts.push(format!("reserve-cache {reserve}"));
        }
        if let Some(limit) = self.disk_limit() {
            parts.push(format!("disk-limit {limit}"));
        }
        if let Some(timeout) = self.max_stop_timeout {
            parts.push(format!("max-stop-timeout {timeout}"));
        }
        if let Some(processes) = self.max_processes {
            parts.push(format!("max-processes {processes}"));
        }
        if self.private().shm {
            parts.push("private-shm on".into());
        }
        if self.private().scratch {
            parts.push("scratch on".into());
        }
        if parts.is_empty() { f.write_str("the defaults") } else { f.write_str(&parts.join(", ")) }
    }
}

/// A request to change a node's [`Protection`]. A repeat changes nothing more.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct ProtectionChange {
    /// Go back to what the node's file says, before `set` is applied.
    pub reset: bool,
    pub set: Protection,
    pub why: Option<String>,
    /// Change nothing, and only check the change.
    pub dry_run: bool,
}

impl ProtectionChange {
    pub fn new(reset: bool, set: Protection, why: Option<String>, dry_run: bool) -> Self {
        Self { reset, set, why, dry_run }
    }
}

/// Asks admin to change a node's protection. The node must be present. The reply has the settings that result.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ProtectNode {
    pub node: NodeName,
    #[serde(flatten)]
    pub change: ProtectionChange,
}

impl ProtectNode {
    pub fn new(node: NodeName, change: ProtectionChange) -> Self {
        Self { node, change }
    }
}

/// Admin passes an operator's change on to the node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Protect {
    pub by: UserName,
    pub change: ProtectionChange,
}

impl Protect {
    pub fn new(by: UserName, change: ProtectionChange) -> Self {
        Self { by, change }
    }
}

/// What a neighbour can stall on, in the sense of the kernel's pressure stall information (PSI).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Contended {
    Cpu,
    Memory,
    Disk,
    #[serde(other)]
    Unknown,
}

impl fmt::Display for Contended {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cpu => "the CPU",
            Self::Memory => "memory",
            Self::Disk => "the disk",
            Self::Unknown => "a resource",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Slowing,
    /// Slowing has not been enough, so opportunistic tasks are evicted, and no new ones are started.
    Evicting,
    #[serde(other)]
    Unknown,
}

/// The node is giving way to a neighbour that has stalled.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct BackOff {
    pub resource: Contended,
    pub stage: Stage,
    /// `None` if the node's owner has named none.
    pub neighbour: Option<NeighbourName>,
    /// For how much of its time the neighbour stalled, when this stage began.
    pub stalled_percent: u8,
}

impl BackOff {
    pub fn new(resource: Contended, stage: Stage, neighbour: Option<NeighbourName>, stalled_percent: u8) -> Self {
        Self { resource, stage, neighbour, stalled_percent }
    }
}

impl fmt::Display for BackOff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { resource, stage, neighbour, stalled_percent } = self;
        let who = neighbour.as_ref().map_or("another program", NeighbourName::as_str);
        let action = if *stage == Stage::Evicting { "opportunistic tasks are evicted" } else { "tasks are slowed" };
        write!(f, "{who} waited for {resource} {stalled_percent}% of the time, so {action}")
    }
}

/// How far a node can make its tasks give way on the CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CpuControl {
    /// The node sets the class of a top-level cgroup that holds its tasks and nothing else of importance.
    TopLevelGroup,
    /// The tasks are inside a top-level cgroup that somebody else has put in the idle class.
    ForeignIdleGroup,
    /// The tasks' cgroup is below an ordinary one, so only a quota reaches the programs outside that.
    NestedGroup,
    /// There is no CPU cgroup, so each process gets a priority.
    Processes,
    /// As `processes`, but inside a CPU cgroup that is not the root. Priorities do not count against other cgroups.
    ProcessesInGroup,
    #[default]
    #[serde(other)]
    Unknown,
}

/// What the kernel lets a node do for its neighbours.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Means {
    pub cpu: CpuControl,
    /// What its guaranteed tasks keep together while they yield.
    #[serde(rename = "floor_cpu_millis")]
    pub floor_cpu: Cpu,
    /// Whether the neighbours' pressure figures can be read.
    pub pressure: bool,
    /// Whether the kernel can limit the tasks' buffered writes, and not only their reads.
    pub limits_writes: bool,
    /// The limit on each task's processes and threads, if one is in force.
    pub process_limit: Option<u32>,
}

/// What a node is doing for its neighbours.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct ProtectionState {
    pub settings: Protection,
    /// Who last changed the settings.
    pub author: Author,
    pub means: Means,
    /// The named neighbours that have no cgroup at present.
    pub missing: Vec<NeighbourName>,
    /// The memory that is kept for the neighbours' hot files. `None` if they cannot be measured.
    #[serde(rename = "cache_bytes")]
    pub cache: Option<Memory>,
    /// What tasks that have ended still hold in tmpfs.
    #[serde(rename = "left_behind_bytes")]
    pub left_behind: Memory,
    pub back_offs: Vec<BackOff>,
    /// Tasks are waiting for CPUs that the machine's other programs keep busy.
    pub held_back: bool,
    /// Tasks' writes are slowed, to keep a named neighbour's commits fast.
    pub writes_slowed: bool,
}

impl ProtectionState {
    /// Whether it is small enough to be journaled.
    pub fn is_within_limits(&self) -> bool {
        self.settings.validate().is_ok()
            && self.missing.len() <= MOST_NEIGHBOURS
            && self.back_offs.len() <= MOST_NEIGHBOURS
            && self.author.why.as_ref().is_none_or(|why| why.len() <= limits::NOTE_BYTES)
    }
}

/// A node tells the scheduler its [`ProtectionState`] when that changes, and again from time to time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ProtectionReport {
    pub session: Session,
    /// Rises with each report in a session.
    pub serial: u64,
    pub state: ProtectionState,
}

impl ProtectionReport {
    pub fn new(session: Session, serial: u64, state: ProtectionState) -> Self {
        Self { session, serial, state }
    }
}

/// Why a job's tasks on one node run more slowly than they could.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct HeldBack {
    pub node: NodeName,
    /// `None` if the cause is that the machine's other programs keep its CPUs busy.
    pub back_off: Option<BackOff>,
    /// What the node's guaranteed tasks keep together.
    #[serde(rename = "floor_cpu_millis")]
    pub floor_cpu: Cpu,
}

impl HeldBack {
    /// `None` if the node holds nothing back.
    pub fn on(node: &NodeName, state: &ProtectionState) -> Option<Self> {
        let floor_cpu = state.means.floor_cpu;
        if state.held_back {
            return Some(Self { node: node.clone(), back_off: None, floor_cpu });
        }
        let back_off = state.back_offs.first()?;
        Some(Self { node: node.clone(), back_off: Some(back_off.clone()), floor_cpu })
    }
}

/// A few words. The alternate form, `{:#}`, adds the cause, and what to do.
impl fmt::Display for HeldBack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { node, back_off, floor_cpu } = self;
        match (back_off, f.alternate()) {
            (None, false) => write!(f, "held back on {node}, whose CPUs are busy"),
            (Some(back_off), false) => write!(f, "held back on {node}, where {} is contended", back_off.resource),
            (None, true) => write!(
                f,
                "held back on {node}: other programs keep its CPUs busy, so guaranteed tasks share its floor of \
                 {floor_cpu} CPU and opportunistic ones wait. Use another node, or have its owner run \
                 `neap node set {node} --floor-cpu C` or `--yield off`"
            ),
            (Some(back_off), true) => write!(
                f,
                "held back on {node}: {back_off}. They speed up again once it no longer waits; until then, another \
                 node may be faster"
            ),
        }
    }
}
