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
        self.total.cpu_time = self.total.cpu_time.max(cpu_time.into());
        self.total.time = now.wall;
        self.used = used;
    }
}

/// The part of a millisecond of CPU time that has not been charged to any container yet.
///
/// Tasks of one kind all round the same way, and with thousands of very short ones that would add up to several percent.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct CpuRemainder(Duration);

impl CpuRemainder {
    /// The whole milliseconds to charge a container that has ended. The rest is carried over to the next.
    pub fn settle(&mut self, cpu_time: Duration) -> Millis {
        let due = cpu_time.saturating_add(self.0);
        let charged = Millis::from(due);
        self.0 = due - charged.duration();
        charged
    }
}
