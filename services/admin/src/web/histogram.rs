//! A histogram of durations, as Prometheus wants it.

use std::time::Duration;

#[derive(Clone)]
pub struct Histogram {
    /// The upper bound of each bucket in seconds, rising.
    bounds: &'static [f64],
    /// For each bound, how many durations were no longer than it.
    counts: Vec<u64>,
    pub count: u64,
    pub sum: Duration,
}

impl Histogram {
    pub fn new(bounds: &'static [f64]) -> Self {
        Self { bounds, counts: vec![0; bounds.len()], count: 0, sum: Duration::ZERO }
    }

    pub fn observe(&mut self, duration: Duration) {
        for (bound, count) in self.bounds.iter().zip(&mut self.counts) {
            if duration.as_secs_f64() <= *bound {
                *count += 1;
            }
        }
        self.count += 1;
        self.sum = self.sum.saturating_add(duration);
    }

    /// Each bound with its count.
    pub fn buckets(&self) -> impl Iterator<Item = (f64, u64)> {
        self.bounds.iter().copied().zip(self.counts.iter().copied())
    }
}
