//! Reading and writing sets of task indices, like `1-100,200-300:10`.

use std::{cell::Cell, fmt, ops::RangeInclusive, str::FromStr};

use roaring::RoaringBitmap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{BLOCK, Indices, Set};
use crate::{BadValue, limits, text};

/// Making a block costs about as much memory as this many indices that are added one by one.
const COST_OF_A_BLOCK: u64 = 16;

thread_local! {
    /// What the sets of the message that this thread is decoding may still cost. serde has no way to pass that along.
    static BUDGET: Cell<Option<u64>> = const { Cell::new(None) };
}

/// Runs `decode` with one budget for all the sets that it reads. A dozen bytes can stand for megabytes, and a message can
/// hold thousands of sets. What is stored has no such budget, since a snapshot holds the sets of all jobs.
pub(crate) fn with_budget<T>(decode: impl FnOnce() -> T) -> T {
    let outer = BUDGET.replace(Some(limits::STEPPED_INDICES));
    let decoded = decode();
    BUDGET.set(outer);
    decoded
}

/// Returns whether the budget, if there is one, had that much left.
fn spend(cost: u64) -> bool {
    let Some(left) = BUDGET.get() else { return true };
    BUDGET.set(Some(left.saturating_sub(cost)));
    cost <= left
}

/// What stands between two commas.
struct Part {
    range: RangeInclusive<u32>,
    step: u32,
}

impl Part {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let number = |text: &str| text.trim().parse::<u32>().map_err(|_| "write it like 7, 1-100, 1,5,9 or 0-99:10");
        let (range, step) = text.split_once(':').unwrap_or((text, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let part = Self { range: number(first)?..=number(last)?, step: number(step)? };
        if part.range.is_empty() || part.step == 0 {
            return Err("a range runs upwards, in steps of 1 or more");
        }
        Ok(part)
    }

    fn len(&self) -> u64 {
        u64::from((self.range.end() - self.range.start()) / self.step) + 1
    }

    /// What it takes to build, beyond what is in proportion to its text.
    fn cost(&self) -> u64 {
        let further_blocks = u64::from(self.range.end() / BLOCK - self.range.start() / BLOCK).min(self.len() - 1);
        let one_by_one = if self.step == 1 { 0 } else { self.len() };
        one_by_one + further_blocks * COST_OF_A_BLOCK
    }
}

impl FromStr for Indices {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let bad = |advice: &str| BadValue::new(text, "a set of task indices", advice);
        let mut parts = text.split_terminator(',').map(Part::parse).collect::<Result<Vec<_>, _>>().map_err(bad)?;
        if parts.iter().map(Part::len).sum::<u64>() > limits::TASKS_PER_JOB {
            return Err(bad(&format!("a job is limited to {} tasks", limits::TASKS_PER_JOB)));
        }
        if !spend(parts.iter().map(Part::cost).sum()) {
            let limit = limits::STEPPED_INDICES;
            return Err(bad(&format!("the ranges of one message are limited to {limit} indices in steps: send fewer")));
        }

        // Both sets are built in rising order, because a block that goes in front moves all the others.
        parts.sort_unstable_by_key(|part| *part.range.start());
        let mut runs = RoaringBitmap::new();
        let mut stepped = Vec::new();
        for Part { range, step } in parts {
            if step == 1 {
                runs.insert_range(range);
            } else {
                stepped.extend(range.step_by(step as usize));
            }
        }
        if stepped.is_empty() {
            return Ok(Self::from_bitmap(runs));
        }
        stepped.sort_unstable();
        let stepped = RoaringBitmap::from_iter(stepped);
        Ok(Self::from_bitmap(if runs.is_empty() { stepped } else { &runs | &stepped }))
    }
}

/// This takes a run of consecutive indices in one step, however long it is.
impl fmt::Display for Indices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bitmap = match &self.0 {
            Set::Small(None) => return Ok(()),
            Set::Small(Some(index)) => return write!(f, "{index}"),
            Set::Large(bitmap) => bitmap,
        };
        let mut rest = bitmap.iter();
        let mut separator = "";
        while let Some(run) = rest.next_range() {
            let (first, last) = run.into_inner();
            if last > first {
                write!(f, "{separator}{first}-{last}")?;
            } else if let Some((step, further)) = even_steps(first, rest.clone()) {
                let last = rest.nth(further - 1).expect("they have just been counted");
                write!(f, "{separator}{first}-{last}:{step}")?;
            } else {
                write!(f, "{separator}{first}")?;
            }
            separator = ",";
        }
        Ok(())
    }
}

/// The step in which indices follow `first`, and how many do. A range with a step needs at least three indices.
fn even_steps(first: u32, mut rest: impl Iterator<Item = u32>) -> Option<(u32, usize)> {
    let mut last = rest.next()?;
    let step = last - first;
    let mut further = 1;
    for next in rest {
        if next - last != step {
            break;
        }
        last = next;
        further += 1;
    }
    (further > 1).then_some((step, further))
}

impl fmt::Debug for Indices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{self}]")
    }
}

impl Serialize for Indices {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        text::serialize(self, serializer)
    }
}

impl<'de> Deserialize<'de> for Indices {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        text::deserialize(deserializer)
    }
}
