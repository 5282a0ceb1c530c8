//! Queues, which share the cluster, and profiles, which name a size.

use std::{collections::BTreeMap, fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    BadValue, Code, Cpu, Memory, Millis, PeerName, QueueName, Refusal, ResourceName, Resources, queue_rules::QueueRules,
};

const DEFAULT_GRACE: Millis = Millis::secs(10);

/// How large a share a queue gets, relative to its siblings. It is kept in thousandths, and travels as a plain number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "f64", into = "f64")]
pub struct Weight(u32);

impl Default for Weight {
    fn default() -> Self {
        Self(1000)
    }
}

impl TryFrom<f64> for Weight {
    type Error = BadValue;

    fn try_from(weight: f64) -> Result<Self, BadValue> {
        if !(0.001..=1e6).contains(&weight) {
            return Err(BadValue::new(&weight.to_string(), "a weight", "give a number from 0.001 to a million"));
        }
        Ok(Self((weight * 1000.0).round() as u32))
    }
}

impl From<Weight> for f64 {
    fn from(weight: Weight) -> Self {
        Self::from(weight.0) / 1000.0
    }
}

impl FromStr for Weight {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        text.trim().parse::<f64>().map_err(|_| BadValue::new(text, "a weight", "write it like 2 or 0.5"))?.try_into()
    }
}

impl fmt::Display for Weight {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f64::from(*self).fmt(f)
    }
}

/// A minimum or a maximum. It has figures for some resources, and leaves the others unbounded.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Bounds {
    #[serde(rename = "cpu_millis")]
    pub cpu: Option<Cpu>,
    #[serde(rename = "mem_bytes")]
    pub mem: Option<Memory>,
    #[serde(rename = "resources")]
    pub counted: BTreeMap<ResourceName, u64>,
}

/// The figures that take a bound away when a change gives them.
pub(crate) struct NoBound {
    cpu: Cpu,
    mem: Memory,
    count: u64,
}

const NO_MINIMUM: NoBound = NoBound { cpu: Cpu(0), mem: Memory(0), count: 0 };
pub(crate) const NO_MAXIMUM: NoBound = NoBound { cpu: Cpu::MAX, mem: Memory::MAX, count: Bounds::OPEN_COUNT };

impl Bounds {
    /// In a change, this count takes a maximum away, as an open top does for CPU and memory.
    pub const OPEN_COUNT: u64 = u32::MAX as u64;

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Each figure, with what `amount` has of that resource.
    fn beside<'a>(&'a self, amount: &'a Resources) -> impl Iterator<Item = (u64, u64)> + 'a {
        let cpu = self.cpu.map(|cpu| (cpu.0, amount.cpu.0));
        let mem = self.mem.map(|mem| (mem.0, amount.mem.0));
        cpu.into_iter().chain(mem).chain(self.counted.iter().map(|(name, bound)| (*bound, amount.count(name))))
    }

    /// Whether `more` can be added to `used` within these bounds. Only the resources that `more` has some of are
    /// checked.
    pub fn admit(&self, used: &Resources, more: &Resources) -> bool {
        self.beside(used).zip(self.beside(more)).all(|((bound, used), (_, more))| more == 0 || used + more <= bound)
    }

    /// Whether `amount` has any of a resource for which there is a figure.
    pub fn concern(&self, amount: &Resources) -> bool {
        self.beside(amount).any(|(_, has)| has > 0)
    }

    /// The largest part that `amount` is of any figure. `None` if there are no figures.
    pub fn reached_by(&self, amount: &Resources) -> Option<f64> {
        self.beside(amount).map(|(bound, has)| has as f64 / bound as f64).reduce(f64::max)
    }

    /// The figures as an amount, with 0 for a resource that has no figure.
    pub fn or_zero(&self) -> Resources {
        Resources {
            cpu: self.cpu.unwrap_or_default(),
            mem: self.mem.unwrap_or_default(),
            counted: self.counted.clone().into(),
        }
    }

    /// `amount`, with each resource lowered to its figure if it has one.
    pub fn cap(&self, amount: &Resources) -> Resources {
        let mut counted = amount.counted.clone();
        counted.extend(self.counted.clone());
        amount.meet(&Resources { cpu: self.cpu.unwrap_or(amount.cpu), mem: self.mem.unwrap_or(amount.mem), counted })
    }

    /// Takes over the figures of `change`, and drops those that stand for no bound.
    pub(crate) fn edit(&mut self, change: &Self, no_bound: NoBound) {
        self.cpu = change.cpu.or(self.cpu).filter(|cpu| *cpu != no_bound.cpu);
        self.mem = change.mem.or(self.mem).filter(|mem| *mem != no_bound.mem);
        self.counted.extend(change.counted.clone());
        self.counted.retain(|_, count| *count != no_bound.count);
    }
}

impl fmt::Display for Bounds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts = Vec::new();
        if let Some(cpu) = self.cpu {
            let plural = if cpu == Cpu::cores(1) { "" } else { "s" };
            parts.push(format!("{cpu} CPU{plural}"));
        }
        if let Some(mem) = self.mem {
            parts.push(mem.to_string());
        }
        for (name, count) in &self.counted {
            parts.push(format!("{count} {name}"));
        }
        f.write_str(&parts.join(", "))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Queue {
    pub weight: Weight,
    /// A queue that has less than this goes first, and takes room back from others.
    pub min: Bounds,
    /// The limit on the queue's guaranteed tasks and reservations, together with those of the queues below it.
    pub max: Bounds,
    /// How long the queue waits below its minimum before other queues' tasks are preempted.
    #[serde(rename = "grace_ms")]
    pub grace: Millis,
    /// The only planner that places the queue's tasks. Without one, every planner may.
    pub planner: Option<PeerName>,
}

impl Default for Queue {
    fn default() -> Self {
        Self {
            weight: Weight::default(),
            min: Bounds::default(),
            max: Bounds::default(),
            grace: DEFAULT_GRACE,
            planner: None,
        }
    }
}

/// New settings for a queue. A setting that is left out stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct QueueChange {
    pub weight: Option<Weight>,
    pub min: Bounds,
    pub max: Bounds,
    #[serde(rename = "grace_ms")]
    pub grace: Option<Millis>,
    /// `builtin` gives the queue back to every planner.
    pub planner: Option<PeerName>,
}

impl Queue {
    pub fn changed(&self, change: &QueueChange) -> Result<Self, Refusal> {
        let mut queue = self.clone();
        queue.weight = change.weight.unwrap_or(self.weight);
        queue.grace = change.grace.unwrap_or(self.grace);
        queue.planner = change.planner.clone().or(queue.planner).filter(|planner| *planner != PeerName::builtin());
        queue.min.edit(&change.min, NO_MINIMUM);
        queue.max.edit(&change.max, NO_MAXIMUM);
        queue.min.or_zero().validate()?;
        queue.max.or_zero().validate()?;
        if !queue.max.admit(&Resources::default(), &queue.min.or_zero()) {
            return Err(
                Code::Invalid.because(format!("the minimum ({}) is above the maximum ({})", queue.min, queue.max))
            );
        }
        Ok(queue)
    }

    pub fn is_below_min(&self, used: &Resources) -> bool {
        self.min.reached_by(used).is_some_and(|reached| reached < 1.0)
    }
}

/// A queue's settings and state. The figures include the queues below it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct QueueView {
    pub name: QueueName,
    #[serde(flatten)]
    pub settings: Queue,
    /// What the planner would give the queue at the present demand, if all tasks had to be placed anew.
    pub share: Resources,
    /// The sizes of the queue's guaranteed tasks.
    pub allocated: Resources,
    pub opportunistic: Resources,
    /// What the queue's tasks of either class are measured to use.
    #[serde(rename = "use")]
    pub used: Resources,
    /// What is allocated, and the guaranteed room that the queue's tasks wait for.
    pub demand: Resources,
    /// The number of unfinished jobs.
    pub jobs: u64,
    /// The largest part of any resource of the cluster that its guaranteed tasks have had lately, on average.
    #[serde(default)]
    pub recent: Fraction,
    /// The rules that it names itself.
    #[serde(default, skip_serializing_if = "QueueRules::is_empty")]
    pub rules: QueueRules,
}

/// A part of a whole. It is kept in millionths, and travels as a plain number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(from = "f64", into = "f64")]
pub struct Fraction(u32);

impl From<f64> for Fraction {
    fn from(part: f64) -> Self {
        Self((part * 1e6).round() as u32)
    }
}

impl From<Fraction> for f64 {
    fn from(fraction: Fraction) -> Self {
        Self::from(fraction.0) / 1e6
    }
}
