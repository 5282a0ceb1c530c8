//! What the latest peaks of a kind's tasks say about its next task.
//!
//! A guess that is too low costs little here, since the task can grow. So the rule need not aim above every peak. It
//! books what nearly all tasks have used, and leaves room for what most have.

use neap_messages::Memory;

use super::{ABOVE_PAST_PEAK, LEAST_GUESS, Margin};

/// With fewer peaks than this, little is known of their spread, and the largest counts.
const ENOUGH_PEAKS: usize = 6;
/// A peak this much above all before it shows that the work has changed, so those no longer count.
const JUMP: Margin = Margin { divisor: 2, at_least: Memory::mib(16) };
/// The percentiles of the peaks that [`Estimate::sure`] and [`Estimate::usual`] are.
const SURE_PERCENTILE: usize = 10;
const USUAL_PERCENTILE: usize = 60;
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
    /// Nearly every task has used this much.
    pub sure: Memory,
    /// Most tasks have used no more than this.
    pub usual: Memory,
    pub largest: Memory,
}

impl Estimate {
    pub fn start_size(&self) -> Memory {
        ABOVE_PAST_PEAK.added_to(self.sure).max(LEAST_GUESS)
    }

    pub fn expected_size(&self) -> Memory {
        ABOVE_PAST_PEAK.added_to(self.usual).max(LEAST_GUESS)
    }
}

/// `peaks` come oldest first. `None` if there are none.
pub fn estimate(peaks: impl Iterator<Item = Peak>) -> Option<Estimate> {
    let mut largest: Option<Memory> = None;
    let mut finals = Vec::new();
    for peak in peaks {
        if largest.is_some_and(|largest| peak.memory > JUMP.added_to(largest)) {
            finals.clear();
        }
        largest = largest.max(Some(peak.memory));
        if peak.is_final {
            finals.push(peak.memory);
        }
    }
    let largest = largest?;
    if finals.len() < ENOUGH_PEAKS {
        return Some(Estimate { sure: largest, usual: largest, largest });
    }
    finals.sort();
    let percentile = |percent: usize| finals[finals.len() * percent / 100];
    Some(Estimate { sure: percentile(SURE_PERCENTILE), usual: percentile(USUAL_PERCENTILE), largest })
}

/// Whether the peak of a task that still runs tells its siblings anything. `known` is the most that they expect so far.
pub fn is_news(peak: Memory, known: Memory) -> bool {
    peak > WORTH_NOTING.added_to(known)
}
