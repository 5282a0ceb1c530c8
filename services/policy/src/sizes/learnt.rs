//! What the latest peaks of a kind's tasks say about its next task.
//!
//! A guess that is too low costs little here, since the task can grow. So the rule need not aim above every peak. It
//! books what every task has used, and leaves room for what they have used on average.

use std::time::Duration;

use neap_messages::Memory;

use super::{ABOVE_PAST_PEAK, LEAST_GUESS, Margin, YOUNG};

/// With fewer peaks than this, little is known of their spread, and the largest counts.
const ENOUGH_PEAKS: usize = 4;
/// A peak this much above all before it shows that the work has changed, so those no longer count.
const JUMP: Margin = Margin { divisor: 2, at_least: Memory::mib(16) };
/// Short tasks are seldom at their peaks together, so only this much of their growth is allowed for.
const SHORT_TASKS_GROWTH_PERCENT: u64 = 40;
/// A task that still runs is worth a record each time its peak has risen by this much.
const WORTH_NOTING: Margin = Margin { divisor: 10, at_least: Memory::mib(8) };

#[derive(Clone, Copy, Debug)]
pub struct Peak {
    pub memory: Memory,
    /// The task has succeeded. Otherwise it may yet come to use more.
    pub is_final: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Estimate {
    /// Every task has used this much.
    pub least: Memory,
    pub mean: Memory,
    /// Other tasks leave room for a running one to reach this.
    pub expected: Memory,
    pub largest: Memory,
}

impl Estimate {
    pub fn start_size(&self) -> Memory {
        ABOVE_PAST_PEAK.added_to(self.least).max(LEAST_GUESS)
    }

    pub fn expected_size(&self) -> Memory {
        ABOVE_PAST_PEAK.added_to(self.expected).max(LEAST_GUESS)
    }
}

/// `peaks` come oldest first, and `run_time` is how long the kind's tasks take. `None` if there is no peak.
pub fn estimate(peaks: impl Iterator<Item = Peak>, run_time: Duration) -> Option<Estimate> {
    let mut finals: Vec<u64> = Vec::new();
    let mut largest_unfinished = None;
    let mut largest = None;
    for peak in peaks {
        if largest.is_some_and(|largest| peak.memory > JUMP.added_to(largest)) {
            finals.clear();
        }
        if peak.is_final {
            finals.push(peak.memory.0);
            drop_those_before_a_fall(&mut finals);
        } else {
            largest_unfinished = largest_unfinished.max(Some(peak.memory));
        }
        largest = finals.iter().max().copied().map(Memory).max(largest_unfinished);
    }
    let largest = largest?;
    if finals.len() < ENOUGH_PEAKS {
        return Some(Estimate { least: largest, mean: largest, expected: largest, largest });
    }
    let least = *finals.iter().min()?;
    let mean = finals.iter().sum::<u64>() / finals.len() as u64;
    let expected = if run_time < YOUNG { least + (mean - least) * SHORT_TASKS_GROWTH_PERCENT / 100 } else { mean };
    Some(Estimate { least: Memory(least), mean: Memory(mean), expected: Memory(expected), largest })
}

/// If the latest few peaks are all far below all before them, the work has changed too.
fn drop_those_before_a_fall(peaks: &mut Vec<u64>) {
    let (earlier, latest) = peaks.split_at(peaks.len().saturating_sub(ENOUGH_PEAKS));
    if let (Some(least_earlier), Some(largest_latest)) = (earlier.iter().min(), latest.iter().max())
        && Memory(*least_earlier) > JUMP.added_to(Memory(*largest_latest))
    {
        peaks.drain(..earlier.len());
    }
}

/// Whether the peak of a task that still runs tells its siblings anything. `known` is the most that they expect so far.
pub fn is_news(peak: Memory, known: Memory) -> bool {
    peak > WORTH_NOTING.added_to(known)
}
