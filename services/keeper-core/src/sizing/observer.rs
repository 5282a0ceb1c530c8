//! Turning samples of a container's use into the figures that its elastic size is based on: peaks, and the rate of rise.

use std::time::Duration;

use neap_messages::{Cpu, Memory, Moment, Resources, node::Grant};
use neap_policy::sizes::elastic::{self, LOOK_AHEAD, Observed, Pressure};
use serde::{Deserialize, Serialize};

use crate::peak::{Peak, RESOLUTION};

/// The rate at which memory rises is measured over at least this long.
const RATE_INTERVAL: Duration = Duration::from_millis(20);
/// Memory is rising when it will add at least this much within [`LOOK_AHEAD`].
const SMALLEST_RISE: Memory = Memory::mib(1);
/// Memory still counts as rising for this long after it last rose.
const RISING_FOR: Duration = Duration::from_millis(200);

#[derive(Clone, Serialize, Deserialize)]
pub struct Observer {
    began: Moment,
    latest: Resources,
    cpu_peak: Peak,
    mem_peak: Peak,
    /// The sample from which the rate of rise is being measured: its time, and the memory in use then.
    rate_since: Moment,
    rate_from: Memory,
    /// The memory that the container will add within [`LOOK_AHEAD`] at its present rate.
    mem_ahead: Memory,
    last_rose: Moment,
    /// The use that the first size leads one to expect. It is zero once that is no longer waited for.
    mem_expected: Memory,
}

impl Observer {
    pub fn new(Grant { size, range, .. }: &Grant, now: Moment) -> Self {
        // The first size counts as a peak, so that CPU is not trimmed before the task has had time to use it.
        let mut cpu_peak = Peak::default();
        cpu_peak.add(size.cpu.0, now, elastic::cpu_window(Duration::ZERO));
        Self {
            began: now,
            latest: Resources::default(),
            cpu_peak,
            mem_peak: Peak::default(),
            rate_since: now,
            rate_from: Memory(0),
            mem_ahead: Memory(0),
            last_rose: now,
            mem_expected: elastic::expected_use(size.mem, range),
        }
    }

    pub fn add(&mut self, used: &Resources, now: Moment) {
        let age = now.since(self.began);
        self.cpu_peak.add(used.cpu.0.next_multiple_of(RESOLUTION.cpu.0), now, elastic::cpu_window(age));
        self.mem_peak.add(used.mem.0.next_multiple_of(RESOLUTION.mem.0), now, elastic::memory_window(age));
        if now.since(self.rate_since) >= RATE_INTERVAL {
            self.measure_rise(used.mem, now);
        }
        if elastic::ends_expectation(self.mem_expected, self.latest.mem, used.mem) {
            self.mem_expected = Memory(0);
        }
        self.latest.clone_from(used);
    }

    fn measure_rise(&mut self, used: Memory, now: Moment) {
        let rise = used.0.saturating_sub(self.rate_from.0);
        let ahead = rise as f64 * LOOK_AHEAD.div_duration_f64(now.since(self.rate_since));
        // However steep the rise, use is not expected to more than double.
        self.mem_ahead = Memory(ahead as u64).min(used);
        if self.mem_ahead >= SMALLEST_RISE {
            self.last_rose = now;
        }
        self.rate_since = now;
        self.rate_from = used;
    }

    pub fn note_steady_until(&mut self, time: Moment) {
        self.rate_since = self.rate_since.max(time);
    }

    pub fn is_rising(&self, now: Moment) -> bool {
        now.since(self.last_rose) < RISING_FOR
    }

    pub fn observed(&self, pressure: Pressure, now: Moment) -> Observed {
        let is_expected =
            elastic::is_still_expected(self.mem_expected, self.latest.mem, now.since(self.began), pressure);
        Observed {
            cpu: self.latest.cpu,
            mem: self.latest.mem,
            cpu_peak: Cpu(self.cpu_peak.highest()),
            mem_peak: Memory(self.mem_peak.highest()),
            mem_ahead: self.mem_ahead,
            expects_more_mem: is_expected || self.is_rising(now),
        }
    }
}
