//! The indices of an array, as in `0-99:10%4`.

use std::{num::NonZeroU32, str::FromStr};

use neap_messages::Indices;

use super::digits;

#[derive(Clone, Debug)]
pub struct Array {
    pub indices: Indices,
    /// How many of its tasks may run at once.
    pub limit: Option<NonZeroU32>,
}

impl FromStr for Array {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (indices, limit) = text.split_once('%').unwrap_or((text, "0"));
        let limit = digits(limit).ok_or("after %, write how many tasks may run at once")?;
        let indices = indices.trim_start_matches('[').trim_end_matches(']');
        let indices: Indices = indices.parse().map_err(|error| format!("{error}"))?;
        if indices.is_empty() {
            return Err("write it like 1-100, 1,5,9 or 0-99:10%4".into());
        }
        Ok(Self { indices, limit: NonZeroU32::new(limit) })
    }
}

impl Array {
    /// The lowest index, the highest, and the step between all of them, or 1 if that varies.
    pub fn bounds(&self) -> (u32, u32, u32) {
        let indices: Vec<u32> = self.indices.iter().map(|index| index.0).collect();
        let mut steps = indices.windows(2).map(|pair| pair[1] - pair[0]);
        let first_step = steps.next().unwrap_or(1);
        let step = if steps.all(|step| step == first_step) { first_step } else { 1 };
        (indices[0], indices[indices.len() - 1], step)
    }
}

/// Slurm writes a step only for a long and even series, and some tools can read no step.
pub fn show(indices: &Indices) -> String {
    const LONGEST_LIST: u64 = 5;
    let usual = indices.to_string();
    if !usual.contains(':') || (!usual.contains(',') && indices.len() > LONGEST_LIST) {
        return usual;
    }
    let indices: Vec<u32> = indices.iter().map(|index| index.0).collect();
    let mut runs = Vec::new();
    for run in indices.chunk_by(|a, b| b - a == 1) {
        runs.push(if run.len() == 1 { run[0].to_string() } else { format!("{}-{}", run[0], run[run.len() - 1]) });
    }
    runs.join(",")
}
