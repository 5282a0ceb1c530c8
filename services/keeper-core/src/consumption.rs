//! Summing up what one container consumes, from its samples.

use std::time::Duration;

use neap_messages::{Memory, Millis, Moment, Now, Resources, usage::Consumed};
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Consumption {
    /// `None` until the container's process has started.
    began: Option<Moment>,
    /// The memory that it used at the last sample.
    used: Memory,
    total: Consumed,
}

impl Consumption {
    pub fn begin(&mut self, now: Moment) {
        self.began = Some(now);
    }

    pub fn total(&self) -> Consumed {
        self.total
    }

    /// Counts the time since the last sample, in which the container had `size`. `used` is its memory now, if that is known.
    pub fn advance(&mut self, size: &Resources, used: Option<Memory>, cpu_time: Duration, now: Now) {
        let began = *self.began.get_or_insert(now.mono);
        // Measured from the start, so that rounding to milliseconds does not add up.
        let stretch = Millis::from(now.mono.since(began).saturating_sub(self.total.run_time.duration()));
        let used = used.unwrap_or(self.used);
        self.total.add_stretch(stretch, size, Memory(self.used.0.midpoint(used.0)));
        self.total.cpu_time = self.total.cpu_time.max(nearest_millis(cpu_time));
        self.total.time = now.wall;
        self.used = used;
    }
}

/// Rounding down would lose a good part of the CPU time of many short tasks.
pub fn nearest_millis(time: Duration) -> Millis {
    time.saturating_add(Duration::from_micros(500)).into()
}
