//! The highest of the recent samples.

use std::{collections::VecDeque, time::Duration};

use neap_messages::{Cpu, Memory, Moment, Resources};
use serde::{Deserialize, Serialize};

/// Callers round samples up to multiples of this, so that a [`Peak`] has few different ones to keep.
pub const RESOLUTION: Resources = Resources::new(Cpu(10), Memory::mib(1));

/// The samples that no later one has reached, oldest first. So the first is the highest.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Peak(VecDeque<(Moment, u64)>);

impl Peak {
    /// Adds a sample, and forgets those that are older than `window`.
    pub fn add(&mut self, sample: u64, now: Moment, window: Duration) {
        while self.0.back().is_some_and(|(_, earlier)| *earlier <= sample) {
            self.0.pop_back();
        }
        self.0.push_back((now, sample));
        while self.0.front().is_some_and(|(time, _)| now.since(*time) > window) {
            self.0.pop_front();
        }
    }

    pub fn highest(&self) -> u64 {
        self.0.front().map_or(0, |(_, sample)| *sample)
    }
}
