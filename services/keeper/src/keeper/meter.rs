//! A container's use, and its peak, from samples.

use std::time::Duration;

use neap_messages::{Cpu, Memory, Resources};
use tokio::time::Instant;

use super::reaper::Remains;
use crate::isolation::Sample;

/// CPU time is counted in coarse ticks, so a rate over less than this would be noise.
const SHORTEST_SPAN: Duration = Duration::from_millis(400);

pub struct Meter {
    began: Instant,
    /// What its group had counted before it came.
    inherited: Duration,
    last: (Instant, Duration),
    pub used: Resources,
    pub peak: Resources,
}

impl Meter {
    pub fn new(inherited: Duration) -> Self {
        let began = Instant::now();
        Self { began, inherited, last: (began, inherited), used: Resources::default(), peak: Resources::default() }
    }

    pub fn add(&mut self, sample: Sample) {
        let (then, cpu_time) = self.last;
        if then.elapsed() >= SHORTEST_SPAN {
            self.used.cpu = rate(sample.cpu_time.saturating_sub(cpu_time), then.elapsed());
            self.last = (Instant::now(), sample.cpu_time);
        }
        self.used.mem = sample.mem;
        self.peak = self.peak.join(&self.used);
    }

    /// As of the last sample.
    pub fn cpu_time(&self) -> Duration {
        self.last.1.saturating_sub(self.inherited)
    }

    /// Samples miss a short spike. The kernel's figures do not, but each counts too much: one includes shared libraries
    /// and the other page cache. The smaller is the better guess, unless that is only the keeper's size.
    pub fn conclude(&self, remains: &Remains, high_water: Option<Memory>) -> Resources {
        let spike = match high_water {
            Some(high_water) if high_water < remains.largest_process => high_water,
            _ if remains.outgrew_keeper || self.peak.mem == Memory(0) => remains.largest_process,
            _ => self.peak.mem,
        };
        self.peak.join(&Resources::new(rate(remains.cpu_time, self.began.elapsed()), spike))
    }
}

fn rate(cpu_time: Duration, span: Duration) -> Cpu {
    Cpu((cpu_time.div_duration_f64(span) * 1000.0) as u64)
}
