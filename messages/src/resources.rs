//! Amounts of CPU, memory and other counted things. All are integers.

use std::{
    fmt,
    ops::{AddAssign, SubAssign},
    str::FromStr,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BadValue, Code, Counted, Refusal, ResourceName, limits};

/// Thousandths of a CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Cpu(pub u64);

impl Cpu {
    pub const MAX: Self = Self::cores(1_000_000);

    pub const fn cores(cores: u64) -> Self {
        Self(cores * 1000)
    }
}

impl FromStr for Cpu {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let bad = |advice| BadValue::new(text, "an amount of CPU", advice);
        let (number, millis_per_unit) = match text.trim().strip_suffix('m') {
            Some(millis) => (millis, 1.0),
            None => (text.trim(), 1000.0),
        };
        let millis = number.parse::<f64>().map_err(|_| bad("write it like 2, 0.5 or 500m"))? * millis_per_unit;
        if millis != 0.0 && !(1.0..=Self::MAX.0 as f64).contains(&millis) {
            return Err(bad("it must be between 0.001 and a million"));
        }
        Ok(Self(millis.round() as u64))
    }
}

impl fmt::Display for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.0 as f64 / 1000.0).fmt(f)
    }
}

/// Bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Memory(pub u64);

impl Memory {
    pub const MAX: Self = Self(1 << 48);

    pub const fn mib(mib: u64) -> Self {
        Self(mib << 20)
    }

    pub const fn gib(gib: u64) -> Self {
        Self(gib << 30)
    }

    /// This amount plus a margin, rounded up to whole MiB. The margin is the amount divided by `divisor`, but at least
    /// `least`.
    #[must_use]
    pub fn plus_share(self, divisor: u64, least: Self) -> Self {
        let margin = (self.0 / divisor).max(least.0);
        let sum = self.0.saturating_add(margin).min(Self::MAX.0);
        Self(sum.next_multiple_of(Self::mib(1).0))
    }

    /// Like `Display`, but never rounded, so that it parses back to the same amount.
    pub fn exact(self) -> String {
        let rounded = self.to_string();
        if rounded.parse() == Ok(self) {
            rounded
        } else if self.0.is_multiple_of(Self::mib(1).0) {
            format!("{}M", self.0 / Self::mib(1).0)
        } else {
            format!("{}B", self.0)
        }
    }
}

impl FromStr for Memory {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let bad = |advice: &str| BadValue::new(text, "an amount of memory", advice);
        let trimmed = text.trim();
        let number = trimmed.trim_end_matches(char::is_alphabetic).trim_end();
        let is_plain_number = number.chars().all(|c| c.is_ascii_digit() || c == '.');
        let bytes = match parse_size::Config::new().with_binary().parse_size(trimmed) {
            Ok(bytes) if is_plain_number => bytes,
            _ => return Err(bad("write it like 512M or 1.5G")),
        };
        let has_unit = number != trimmed;
        if bytes > 0 && !has_unit {
            return Err(bad(&format!("add a unit, as in {number}M or {number}G")));
        }
        if bytes > Self::MAX.0 {
            return Err(bad(&format!("it must be at most {}", Self::MAX)));
        }
        Ok(Self(bytes))
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [("T", 1u64 << 40), ("G", 1 << 30), ("M", 1 << 20), ("K", 1 << 10), ("B", 1)];
        let Some((unit, unit_bytes)) = units.into_iter().find(|(_, unit_bytes)| self.0 >= *unit_bytes) else {
            return f.write_str("0");
        };
        let tenths = (self.0 as f64 / unit_bytes as f64 * 10.0).round();
        write!(f, "{}{unit}", tenths / 10.0)
    }
}

/// One axis of [`Resources`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    Cpu,
    Memory,
    Counted(ResourceName),
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Memory => f.write_str("memory"),
            Self::Counted(name) => name.fmt(f),
        }
    }
}

/// A vector of resources. Arithmetic is per axis, and stops at zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Resources {
    #[serde(rename = "cpu_millis")]
    pub cpu: Cpu,
    #[serde(rename = "mem_bytes")]
    pub mem: Memory,
    #[serde(rename = "resources")]
    pub counted: Counted,
}

impl Resources {
    pub const fn new(cpu: Cpu, mem: Memory) -> Self {
        Self { cpu, mem, counted: Counted::NONE }
    }

    pub fn count(&self, name: &ResourceName) -> u64 {
        self.counted.get(name).copied().unwrap_or(0)
    }

    /// The first resource of which this needs more than `room` has.
    pub fn exceeds(&self, room: &Self) -> Option<Resource> {
        if self.cpu > room.cpu {
            Some(Resource::Cpu)
        } else if self.mem > room.mem {
            Some(Resource::Memory)
        } else {
            let (name, _) = self.counted.iter().find(|(name, need)| **need > room.count(name))?;
            Some(Resource::Counted(name.clone()))
        }
    }

    pub fn fits_in(&self, room: &Self) -> bool {
        self.exceeds(room).is_none()
    }

    /// The largest part that this amount is of any axis of `whole`. An axis that `whole` lacks does not count.
    pub fn dominant_share(&self, whole: &Self) -> f64 {
        let counted = self.counted.iter().map(|(name, count)| (*count, whole.count(name)));
        let axes = [(self.cpu.0, whole.cpu.0), (self.mem.0, whole.mem.0)].into_iter().chain(counted);
        axes.filter(|(_, whole)| *whole > 0).map(|(part, whole)| part as f64 / whole as f64).fold(0.0, f64::max)
    }

    #[must_use]
    pub fn plus(&self, other: &Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    #[must_use]
    pub fn minus(&self, other: &Self) -> Self {
        self.combine(other, u64::saturating_sub)
    }

    #[must_use]
    pub fn times(&self, count: u64) -> Self {
        self.combine(self, |amount, _| amount.saturating_mul(count))
    }

    /// The larger amount on each axis.
    #[must_use]
    pub fn join(&self, other: &Self) -> Self {
        self.combine(other, u64::max)
    }

    /// The smaller amount on each axis.
    #[must_use]
    pub fn meet(&self, other: &Self) -> Self {
        self.combine(other, u64::min)
    }

    fn combine(&self, other: &Self, op: impl Fn(u64, u64) -> u64) -> Self {
        let cpu = Cpu(op(self.cpu.0, other.cpu.0));
        let mem = Memory(op(self.mem.0, other.mem.0));
        if self.counted.is_empty() && other.counted.is_empty() {
            return Self::new(cpu, mem);
        }
        let names = self.counted.keys().chain(other.counted.keys());
        let counts = names.map(|name| (name.clone(), op(self.count(name), other.count(name))));
        Self { cpu, mem, counted: counts.filter(|(_, count)| *count > 0).collect() }
    }

    /// Refuses an amount from outside that is large enough for sums of it to overflow.
    pub fn validate(&self) -> Result<(), Refusal> {
        let counts_fit = self.counted.values().all(|count| u32::try_from(*count).is_ok());
        if self.cpu <= Cpu::MAX && self.mem <= Memory::MAX && counts_fit && self.counted.len() <= limits::RESOURCE_KINDS
        {
            return Ok(());
        }
        Err(Code::TooLarge.because(format!(
            "an amount is limited to {} CPUs, {} of memory, and {} other resources of up to {} each",
            Cpu::MAX,
            Memory::MAX,
            limits::RESOURCE_KINDS,
            u32::MAX
        )))
    }
}

impl AddAssign<&Self> for Resources {
    fn add_assign(&mut self, other: &Self) {
        *self = self.plus(other);
    }
}

impl SubAssign<&Self> for Resources {
    fn sub_assign(&mut self, other: &Self) {
        *self = self.minus(other);
    }
}

impl<'a> std::iter::Sum<&'a Self> for Resources {
    fn sum<I: Iterator<Item = &'a Self>>(amounts: I) -> Self {
        amounts.fold(Self::default(), |total, amount| total.plus(amount))
    }
}

/// The alternate form, `{:#}`, leaves out CPU or memory if there is only the other.
impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = if self.cpu == Cpu::cores(1) { "" } else { "s" };
        match (f.alternate(), self.cpu, self.mem) {
            (true, Cpu(0), mem) => write!(f, "{mem}")?,
            (true, cpu, Memory(0)) => write!(f, "{cpu} CPU{plural}")?,
            (_, cpu, mem) => write!(f, "{cpu} CPU{plural}, {mem}")?,
        }
        for (name, count) in self.counted.iter() {
            write!(f, ", {count} {name}")?;
        }
        Ok(())
    }
}
