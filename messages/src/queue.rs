//! Queues, which share the cluster, and profiles, which name a size.

use std::{collections::BTreeMap, fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BadValue, Code, Cpu, Memory, Millis, PeerName, QueueName, Refusal, ResourceName, Resources};

/// A queue's claim beside its siblings', kept in thousandths. It travels as a plain number.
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
        let bad = || BadValue::new(&weight.to_string(), "a weight", "give a number from 0.001 to a million");
        (0.001..=1e6).contains(&weight).then(|| Self((weight * 1000.0).round() as u32)).ok_or_else(bad)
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

/// Figures for some resources, and none for the others.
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

impl Bounds {
    /// In a change, this count takes a maximum away, as an open top does for CPU and memory.
    pub const OPEN_COUNT: u64 = u32::MAX as u64;

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Each figure, with what `amount` has of that resource.
    fn beside<'a>(&'a self, amount: &'a Resources) -> impl Iterator<Item = (u64, u64)> + 'a {
        let (cpu, mem) = (self.cpu.map(|cpu| (cpu.0, amount.cpu.0)), self.mem.map(|mem| (mem.0, amount.mem.0)));
        cpu.into_iter().chain(mem).chain(self.counted.iter().map(|(name, bound)| (*bound, amount.count(name))))
    }

    /// Whether `more` can be added to `used`. A resource that it has none of does not keep it out.
    pub fn admit(&self, used: &Resources, more: &Resources) -> bool {
        self.beside(used).zip(self.beside(more)).all(|((bound, used), (_, more))| more == 0 || used + more <= bound)
    }

    /// Whether `amount` has any of a resource for which there is a figure.
    pub fn concern(&self, amount: &Resources) -> bool {
        self.beside(amount).any(|(_, has)| has > 0)
    }

    /// How far `amount` has come to the figure that it is nearest to. `None` if there are no figures.
    pub fn reached_by(&self, amount: &Resources) -> Option<f64> {
        self.beside(amount).map(|(bound, has)| has as f64 / bound as f64).reduce(f64::max)
    }

    /// With 0 where there is no figure.
    pub fn or_zero(&self) -> Resources {
        Resources {
            cpu: self.cpu.unwrap_or_default(),
            mem: self.mem.unwrap_or_default(),
            counted: self.counted.clone().into(),
        }
    }

    pub fn cap(&self, amount: &Resources) -> Resources {
        let mut counted = amount.counted.clone();
        counted.extend(self.counted.clone());
        amount.meet(&Resources { cpu: self.cpu.unwrap_or(amount.cpu), mem: self.mem.unwrap_or(amount.mem), counted })
    }

    /// Takes over the figures of `change`, and drops those that are what `none` has.
    fn edit(&mut self, change: &Self, none: (Cpu, Memory, u64)) {
        self.cpu = change.cpu.or(self.cpu).filter(|cpu| *cpu != none.0);
        self.mem = change.mem.or(self.mem).filter(|mem| *mem != none.1);
        self.counted.extend(change.counted.clone());
        self.counted.retain(|_, count| *count != none.2);
    }
}

impl fmt::Display for Bounds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpu = self.cpu.map(|cpu| format!("{cpu} CPU{}", if cpu == Cpu::cores(1) { "" } else { "s" }));
        let counted = self.counted.iter().map(|(name, count)| format!("{count} {name}"));
        f.write_str(
            &cpu.into_iter().chain(self.mem.map(|mem| mem.to_string())).chain(counted).collect::<Vec<_>>().join(", "),
        )
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Queue {
    pub weight: Weight,
    /// Below this it goes first, and takes room back from others.
    pub min: Bounds,
    /// For its guaranteed containers and reservations, and those of the queues below it.
    pub max: Bounds,
    /// How long it waits below its minimum before others are preempted.
    #[serde(rename = "grace_ms")]
    pub grace: Millis,
    /// The only planner that places its tasks. Without one, every planner may.
    pub planner: Option<PeerName>,
}

impl Default for Queue {
    fn default() -> Self {
        let (weight, min, max, planner) = Default::default();
        Self { weight, min, max, grace: Millis::secs(10), planner }
    }
}

/// What is left out stays as it is.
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
        (queue.weight, queue.grace) = (change.weight.unwrap_or(self.weight), change.grace.unwrap_or(self.grace));
        queue.planner = change.planner.clone().or(queue.planner).filter(|planner| *planner != PeerName::builtin());
        queue.min.edit(&change.min, (Cpu(0), Memory(0), 0));
        queue.max.edit(&change.max, (Cpu::MAX, Memory::MAX, Bounds::OPEN_COUNT));
        queue.min.or_zero().validate().and(queue.max.or_zero().validate())?;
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

/// Its figures include the queues below it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct QueueView {
    pub name: QueueName,
    #[serde(flatten)]
    pub settings: Queue,
    /// What it is due at the present demand, each resource reckoned by itself.
    pub share: Resources,
    /// The sizes of its guaranteed containers.
    pub allocated: Resources,
    pub opportunistic: Resources,
    /// What its containers of either class are measured to use.
    #[serde(rename = "use")]
    pub used: Resources,
    /// What is allocated, and the guaranteed room that its tasks wait for.
    pub demand: Resources,
    /// Unfinished ones.
    pub jobs: u64,
}
