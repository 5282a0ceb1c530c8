//! Accounting: what nodes measure of each attempt, and what `neap usage` sums up.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BadValue, ContainerId, Cpu, Memory, Millis, Resources, Timestamp, node::Session};

/// What one attempt has consumed since its start. Every figure only rises, so a repeated or late reading does no harm.
///
/// It is stored as a row, so its fields must stay as they are, and in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Consumed {
    /// When it was measured, by the node's clock.
    pub time: Timestamp,
    /// For how long the attempt has had its room, which includes pauses.
    #[serde(rename = "run_ms")]
    pub run_time: Millis,
    #[serde(rename = "cpu_ms")]
    pub cpu_time: Millis,
    /// Its size in CPUs, summed over time.
    #[serde(rename = "cpu_booked_ms")]
    pub cpu_booked: Millis,
    /// Its size in memory, summed over time.
    pub mem_booked_mib_ms: u64,
    /// Its use of memory, summed over time.
    pub mem_used_mib_ms: u64,
}

impl Consumed {
    /// The larger value of each figure.
    #[must_use]
    pub fn join(&self, other: &Self) -> Self {
        Self {
            time: self.time.max(other.time),
            run_time: self.run_time.max(other.run_time),
            cpu_time: self.cpu_time.max(other.cpu_time),
            cpu_booked: self.cpu_booked.max(other.cpu_booked),
            mem_booked_mib_ms: self.mem_booked_mib_ms.max(other.mem_booked_mib_ms),
            mem_used_mib_ms: self.mem_used_mib_ms.max(other.mem_used_mib_ms),
        }
    }

    /// Adds a stretch of time in which the attempt had `size`, and used `used` of memory.
    pub fn add_stretch(&mut self, length: Millis, size: &Resources, used: Memory) {
        let over_time = |amount: u64, unit: u64| {
            let product = u128::from(amount) * u128::from(length.0) / u128::from(unit);
            u64::try_from(product).unwrap_or(u64::MAX)
        };
        let mib = Memory::mib(1).0;
        self.run_time.0 = self.run_time.0.saturating_add(length.0);
        self.cpu_booked.0 = self.cpu_booked.0.saturating_add(over_time(size.cpu.0, Cpu::cores(1).0));
        self.mem_booked_mib_ms = self.mem_booked_mib_ms.saturating_add(over_time(size.mem.0, mib));
        self.mem_used_mib_ms = self.mem_used_mib_ms.saturating_add(over_time(used.0, mib));
    }
}

/// A node tells the scheduler what its containers have consumed. It does so now and then while they run, and right
/// before each report of their ends.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct MeterReadings {
    pub session: Session,
    /// Whether these containers have ended, so that the figures will not rise again.
    pub are_final: bool,
    pub containers: Vec<(ContainerId, Consumed)>,
}

impl MeterReadings {
    pub fn new(session: Session, are_final: bool, containers: Vec<(ContainerId, Consumed)>) -> Self {
        Self { session, are_final, containers }
    }
}

/// What the rows of a [`UsagePage`] stand for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum UsageBy {
    #[default]
    User,
    Queue,
    Kind,
    Node,
}

impl FromStr for UsageBy {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        match text {
            "user" => Ok(Self::User),
            "queue" => Ok(Self::Queue),
            "kind" => Ok(Self::Kind),
            "node" => Ok(Self::Node),
            _ => Err(BadValue::new(text, "something to sum usage by", "choose user, queue, kind or node")),
        }
    }
}

impl fmt::Display for UsageBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Asks who used what from `since` up to, but not including, `until`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct AskUsage {
    pub by: UsageBy,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// The key of the page's first row.
    pub from: Option<String>,
}

impl AskUsage {
    pub fn new(by: UsageBy, since: Option<Timestamp>, until: Option<Timestamp>) -> Self {
        Self { by, since, until, from: None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UsagePage {
    pub rows: Vec<UsageRow>,
    pub next: Option<String>,
}

/// What one user, queue, kind or node comes to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UsageRow {
    pub key: String,
    /// The CPU time that the kernel has counted.
    pub cpu_seconds: f64,
    /// The tasks' sizes in CPUs, summed over time.
    pub cpu_booked_seconds: f64,
    pub mem_booked_byte_seconds: f64,
    pub mem_used_byte_seconds: f64,
    /// The tasks' GPUs, summed over time, whether or not they were busy.
    pub gpu_seconds: f64,
    /// The lengths of the attempts together.
    pub run_seconds: f64,
    /// The CPU time of the opportunistic attempts that ran to their end.
    pub harvested_cpu_seconds: f64,
    /// The CPU time of the attempts of either class that were evicted, preempted, requeued or lost with their node.
    pub lost_cpu_seconds: f64,
    /// How many attempts have ended.
    pub attempts: u64,
    /// How many jobs were submitted. The counts of jobs are `None` for a node, since a job belongs to none.
    pub jobs: Option<u64>,
    pub jobs_succeeded: Option<u64>,
    pub jobs_failed: Option<u64>,
    pub jobs_cancelled: Option<u64>,
}

impl UsageRow {
    /// The key of whatever has no row of its own: jobs without a kind, other users' kinds, and names past the limit.
    pub const OTHER: &str = "(other)";
}
