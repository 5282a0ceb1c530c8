//! Running opportunistic work on room that is promised but unused. Node, planner and scheduler all use these formulas.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BadValue, Code, Cpu, Generation, Memory, Millis, Refusal, Resources};

/// A lack of CPU only slows opportunistic tasks down, so the thresholds for CPU need no margin.
const DEFAULT_ADMIT: Ratios = Ratios { cpu: Ratio::ONE, mem: Ratio(800) };
const DEFAULT_RECLAIM: Ratios = Ratios { cpu: Ratio::ONE, mem: Ratio(900) };
const DEFAULT_WARMUP: Millis = Millis::secs(10);

/// A factor, kept in thousandths. It travels as a plain number, like 0.8.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "f64", into = "f64")]
pub struct Ratio(u32);

impl Ratio {
    pub const ONE: Self = Self(1000);

    pub fn of(self, amount: u64) -> u64 {
        (u128::from(amount) * u128::from(self.0) / 1000).try_into().unwrap_or(u64::MAX)
    }
}

impl TryFrom<f64> for Ratio {
    type Error = BadValue;

    fn try_from(factor: f64) -> Result<Self, BadValue> {
        if !(0.0..=10.0).contains(&factor) {
            return Err(BadValue::new(&factor.to_string(), "a ratio", "write it like 0.8 or 80%, and at most 10"));
        }
        Ok(Self((factor * 1000.0).round() as u32))
    }
}

impl From<Ratio> for f64 {
    fn from(ratio: Ratio) -> Self {
        Self::from(ratio.0) / 1000.0
    }
}

impl FromStr for Ratio {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let (number, scale) = match text.trim().strip_suffix('%') {
            Some(percent) => (percent, 100.0),
            None => (text, 1.0),
        };
        let number: f64 =
            number.trim().parse().map_err(|_| BadValue::new(text, "a ratio", "write it like 0.8 or 80%"))?;
        (number / scale).try_into()
    }
}

impl fmt::Display for Ratio {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f64::from(*self).fmt(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Ratios {
    pub cpu: Ratio,
    pub mem: Ratio,
}

impl Ratios {
    pub fn of(self, amount: &Resources) -> Resources {
        Resources::new(Cpu(self.cpu.of(amount.cpu.0)), Memory(self.mem.of(amount.mem.0)))
    }
}

/// The thresholds as a node's owner has chosen them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Oversubscription {
    pub admit_cpu: Option<Ratio>,
    pub admit_mem: Option<Ratio>,
    pub reclaim_cpu: Option<Ratio>,
    pub reclaim_mem: Option<Ratio>,
    #[serde(rename = "warmup_ms")]
    pub warmup: Option<Millis>,
}

/// The thresholds that are in force.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Thresholds {
    /// Opportunistic work is started while use stays below this share.
    pub admit: Ratios,
    /// Opportunistic work is evicted when use passes this share.
    pub reclaim: Ratios,
    /// How long a new or grown container counts with its whole size.
    #[serde(rename = "warmup_ms")]
    pub warmup: Millis,
}

impl Default for Thresholds {
    fn default() -> Self {
        Oversubscription::default().thresholds()
    }
}

impl Oversubscription {
    /// Admit is never above reclaim, or work would be started only to be evicted.
    pub fn thresholds(&self) -> Thresholds {
        let admit = Ratios {
            cpu: self.admit_cpu.unwrap_or(DEFAULT_ADMIT.cpu),
            mem: self.admit_mem.unwrap_or(DEFAULT_ADMIT.mem),
        };
        // A reclaim threshold that was not set rises with admit. One that was set holds admit down.
        let reclaim = Ratios {
            cpu: self.reclaim_cpu.unwrap_or(DEFAULT_RECLAIM.cpu.max(admit.cpu)),
            mem: self.reclaim_mem.unwrap_or(DEFAULT_RECLAIM.mem.max(admit.mem)),
        };
        Thresholds {
            admit: Ratios { cpu: admit.cpu.min(reclaim.cpu), mem: admit.mem.min(reclaim.mem) },
            reclaim,
            warmup: self.warmup.unwrap_or(DEFAULT_WARMUP),
        }
    }

    /// Checks thresholds that are given in one change.
    pub fn validate(&self) -> Result<(), Refusal> {
        if let Some(ratio) = self.admit_mem.max(self.reclaim_mem).filter(|ratio| *ratio > Ratio::ONE) {
            return Err(Code::Invalid.because(format!("a threshold for memory is at most 1, not {ratio}")));
        }
        let pairs = [self.admit_cpu.zip(self.reclaim_cpu), self.admit_mem.zip(self.reclaim_mem)];
        match pairs.into_iter().flatten().find(|(admit, reclaim)| admit > reclaim) {
            Some((admit, reclaim)) => Err(Code::Invalid.because(format!(
                "admit ({admit}) is above reclaim ({reclaim}), so work would be evicted as it starts"
            ))),
            None => Ok(()),
        }
    }
}

/// What a node has measured, as far as admission goes. It is soft state, and travels in heartbeats.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Load {
    /// Rises with each load that is sent in a session.
    pub serial: u64,
    /// The load includes every container that was assigned up to this generation.
    pub generation: Generation,
    /// What the node's containers use together, as a recent peak. Memory counts with a forecast, if that is higher.
    #[serde(rename = "use")]
    pub used: Resources,
    /// What the machine's other programs use.
    pub foreign: Resources,
    /// What new and grown containers are still to take: their size less their use, until they have warmed up.
    pub pending: Resources,
    /// The same for all agents that draw on the same memory.
    pub machine: u64,
}

impl Load {
    pub fn validate(&self) -> Result<(), Refusal> {
        [&self.used, &self.foreign, &self.pending].into_iter().try_for_each(Resources::validate)
    }
}

/// The room for opportunistic containers on a node, with each term of its formula.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Headroom {
    pub room: Resources,
    /// admit × capacity.
    pub capacity_line: Resources,
    #[serde(rename = "use")]
    pub used: Resources,
    /// admit × physical.
    pub machine_line: Resources,
    pub machine_use: Resources,
    /// The number of agents on the machine. They split its unused room evenly.
    pub agents: u32,
    pub pending: Resources,
}

impl Headroom {
    pub fn new(admit: Ratios, capacity: &Resources, physical: &Resources, load: &Load, agents: u32) -> Self {
        let capacity_line = admit.of(capacity);
        let machine_line = admit.of(physical);
        let machine_use = load.used.plus(&load.foreign);

        let unused_on_machine = machine_line.minus(&machine_use);
        let sharers = u64::from(agents.max(1));
        let own_part =
            Resources::new(Cpu(unused_on_machine.cpu.0 / sharers), Memory(unused_on_machine.mem.0 / sharers));
        let room = capacity_line.minus(&load.used).meet(&own_part).minus(&load.pending);
        Self {
            room,
            capacity_line,
            used: load.used.clone(),
            machine_line,
            machine_use,
            agents,
            pending: load.pending.clone(),
        }
    }
}

impl fmt::Display for Headroom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { room, capacity_line, used, machine_line, machine_use, agents, pending } = self;
        write!(f, "{room}: tasks use [{used}] of the [{capacity_line}] admitted, ")?;
        write!(f, "the machine [{machine_use}] of [{machine_line}], ")?;
        if *agents > 1 {
            write!(f, "which {agents} nodes share, ")?;
        }
        write!(f, "and [{pending}] are pending launch")
    }
}

/// The totals of a node's opportunistic work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Harvest {
    /// Attempts that ran to their end.
    pub harvested: Work,
    /// Attempts that were evicted, or otherwise interrupted.
    pub lost: Work,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Work {
    pub attempts: u64,
    #[serde(rename = "cpu_ms")]
    pub cpu_time: Millis,
}

impl Work {
    pub fn add(&mut self, other: Self) {
        self.attempts += other.attempts;
        self.cpu_time.0 = self.cpu_time.0.saturating_add(other.cpu_time.0);
    }
}
