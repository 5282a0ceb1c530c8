//! Sets of task indices, written like `1-100,200-300:10`.

use std::{fmt, str::FromStr};

use roaring::RoaringBitmap;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{BadValue, TaskIndex, limits, text};

/// A set of task indices. As long as they come in runs, it is small in memory and on the wire, however many they are.
#[derive(Clone, Default, PartialEq, JsonSchema)]
#[schemars(with = "String", description = r#"Task indices, like "1-100,200-300:10""#)]
pub struct Indices(RoaringBitmap);

impl Eq for Indices {}

impl Indices {
    pub fn single(index: TaskIndex) -> Self {
        [index].into_iter().collect()
    }

    pub fn len(&self) -> u64 {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, index: TaskIndex) -> bool {
        self.0.contains(index.0)
    }

    pub fn insert(&mut self, index: TaskIndex) -> bool {
        self.0.insert(index.0)
    }

    pub fn remove(&mut self, index: TaskIndex) -> bool {
        self.0.remove(index.0)
    }

    pub fn iter(&self) -> impl Iterator<Item = TaskIndex> + '_ {
        self.0.iter().map(TaskIndex)
    }

    pub fn iter_from(&self, first: TaskIndex) -> impl Iterator<Item = TaskIndex> + '_ {
        self.0.range(first.0..).map(TaskIndex)
    }

    pub fn add_all(&mut self, other: &Self) {
        self.0 |= &other.0;
    }

    pub fn remove_all(&mut self, other: &Self) {
        self.0 -= &other.0;
    }

    #[must_use]
    pub fn common(&self, other: &Self) -> Self {
        Self(&self.0 & &other.0)
    }

    pub fn is_subset(&self, other: &Self) -> bool {
        self.0.is_subset(&other.0)
    }
}

impl FromIterator<TaskIndex> for Indices {
    fn from_iter<I: IntoIterator<Item = TaskIndex>>(indices: I) -> Self {
        Self(indices.into_iter().map(|index| index.0).collect())
    }
}

impl FromStr for Indices {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let bad = |advice: &str| BadValue::new(text, "a set of task indices", advice);
        let number =
            |part: &str| part.trim().parse::<u32>().map_err(|_| bad("write it like 7, 1-100, 1,5,9 or 0-99:10"));
        let mut set = RoaringBitmap::new();
        let mut listed = 0;
        for part in text.split_terminator(',') {
            let (range, step) = part.split_once(':').unwrap_or((part, "1"));
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let first = number(first)?;
            let last = number(last)?;
            let step = number(step)?;
            if first > last || step == 0 {
                return Err(bad("a range runs upwards, in steps of 1 or more"));
            }
            listed += u64::from((last - first) / step) + 1;
            if listed > limits::TASKS_PER_JOB {
                return Err(bad(&format!("a job is limited to {} tasks", limits::TASKS_PER_JOB)));
            }
            if step == 1 {
                set.insert_range(first..=last);
            } else {
                set.extend((first..=last).step_by(step as usize));
            }
        }
        Ok(Self(set))
    }
}

impl fmt::Display for Indices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut indices = self.0.iter().peekable();
        let mut separator = "";
        while let Some(first) = indices.next() {
            // A run with a step other than 1 needs at least three indices.
            let mut ahead = indices.clone();
            let step = match (ahead.next(), ahead.next()) {
                (Some(second), Some(third)) if third - second == second - first => second - first,
                _ => 1,
            };
            let mut last = first;
            while let Some(next) = indices.next_if(|next| next - last == step) {
                last = next;
            }
            if last == first {
                write!(f, "{separator}{first}")?;
            } else if step == 1 {
                write!(f, "{separator}{first}-{last}")?;
            } else {
                write!(f, "{separator}{first}-{last}:{step}")?;
            }
            separator = ",";
        }
        Ok(())
    }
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
