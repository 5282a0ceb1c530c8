//! How much memory a node's tasks count as using when opportunistic work is admitted beside them.
//!
//! Their last peak is a poor guide. It is too high after one burst, and too low after a lucky lull. So the next peak is
//! forecast from how far their use swings, and the forecast is raised while the node loses work to evictions.

use std::time::Duration;

use neap_messages::Memory;

/// A task's use is left out of the forecast for this long after its start, since a start says little about what follows.
pub const YOUNG_FOR: Duration = Duration::from_secs(600);
/// The forecast rests on the peaks of this many minutes.
pub const MINUTES_REMEMBERED: usize = 120;

/// The usual use is a moving average over about this many minutes.
const USUAL_MINUTES: f64 = 7.0;
/// The swing is a moving average over about this many minutes.
const SWING_MINUTES: f64 = 15.0;
/// On a node that loses no work, the next peak is expected this many swings above the usual use.
const SWINGS_TO_PEAK: f64 = 2.5;
/// The lost share of a node's work, times this, is the number of swings that are added.
const SWINGS_PER_LOST_SHARE: f64 = 35.0;
/// A level that was reached in every period of this many minutes is expected again.
const PERIOD_MINUTES: usize = 30;
/// Above this lost share the forecast has failed, and the highest use that is remembered is expected again.
const HIGH_LOST_SHARE: f64 = 0.2;

/// The room that is held back is the room divided by this, but at most [`MAX_SWINGS_HELD_BACK`].
const HELD_BACK_DIVISOR: u64 = 4;
const MAX_SWINGS_HELD_BACK: u64 = 4;

/// Outcomes fade to about a third in this time.
const OUTCOMES_FADE_IN: Duration = Duration::from_secs(24 * 3600);
/// Every node is credited with this much finished work. So a short attempt that is evicted counts for little, and the
/// lost share fades even on a node that runs nothing.
const CREDIT: Duration = Duration::from_secs(3600);

/// For how long a node's opportunistic attempts had run, in all, when they ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outcomes {
    pub finished: Duration,
    pub evicted: Duration,
}

impl Outcomes {
    /// What the outcomes still count for once `time` has passed.
    #[must_use]
    pub fn faded(self, time: Duration) -> Self {
        let factor = (-time.div_duration_f64(OUTCOMES_FADE_IN)).exp();
        Self { finished: self.finished.mul_f64(factor), evicted: self.evicted.mul_f64(factor) }
    }

    fn lost_share(self) -> f64 {
        self.evicted.div_duration_f64(self.evicted + self.finished + CREDIT)
    }
}

/// How much memory a node's tasks may use together before each threshold is reached.
#[derive(Clone, Copy, Debug)]
pub struct Lines {
    pub admit: Memory,
    pub reclaim: Memory,
}

/// What is expected of the memory that a node's tasks use together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Forecast {
    /// The next peak.
    peak: Memory,
    /// The highest use that is remembered.
    highest: Memory,
    /// How far use is below the usual, on average. Time above the usual counts as zero, so use that only grows has no
    /// swing.
    swing: Memory,
}

/// `minutes` has the tasks' peak in each of the last minutes, oldest first.
pub fn forecast(minutes: &[Memory], outcomes: Outcomes) -> Forecast {
    let Some(oldest) = minutes.first() else { return Forecast::default() };
    let mut usual = oldest.0 as f64;
    let mut swing = 0.0;
    for used in minutes {
        let used = used.0 as f64;
        let shortfall = (usual - used).max(0.0);
        swing += (shortfall - swing) / SWING_MINUTES;
        usual += (used - usual) / USUAL_MINUTES;
    }
    let lost_share = outcomes.lost_share();
    let swings = SWINGS_TO_PEAK + SWINGS_PER_LOST_SHARE * lost_share;
    let from_swings = Memory((usual + swings * swing) as u64);

    // A short burst hardly moves the averages, so it has to be allowed for separately.
    let highest = highest_of(minutes);
    let burst = if lost_share > HIGH_LOST_SHARE { highest } else { recurring_peak(minutes) };
    Forecast { peak: from_swings.max(burst), highest, swing: Memory(swing as u64) }
}

/// The highest level that use has reached in every whole period.
fn recurring_peak(minutes: &[Memory]) -> Memory {
    minutes.rchunks_exact(PERIOD_MINUTES).map(highest_of).min().unwrap_or_default()
}

fn highest_of(minutes: &[Memory]) -> Memory {
    minutes.iter().copied().max().unwrap_or_default()
}

/// What the tasks of `forecast` count as using. The caller raises this to their present use, if that is more.
pub fn counted_use(forecast: Forecast, lines: Lines) -> Memory {
    // A peak evicts nothing until it passes the reclaim line, so the memory between the lines is there to take it.
    let between_lines = lines.reclaim.0.saturating_sub(lines.admit.0);
    let expected = forecast.peak.0.saturating_sub(between_lines).min(forecast.highest.0);

    // Young tasks are not part of the forecast, so they can fill only part of this room, and the rest is offered as
    // they grow older. Starts are thus spread out in time. An eviction takes the newest tasks, and so finds some that
    // have little to lose.
    let room = lines.admit.0.saturating_sub(expected);
    let held_back = (room / HELD_BACK_DIVISOR).min(forecast.swing.0.saturating_mul(MAX_SWINGS_HELD_BACK));
    Memory(expected + held_back)
}
