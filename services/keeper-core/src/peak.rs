//! The highest of the recent samples.

use std::{collections::VecDeque, time::Duration};

use neap_messages::Moment;

/// It keeps only the samples that no later one has reached.
#[derive(Default)]
pub struct Peak(VecDeque<(Moment, u64)>);

impl Peak {
    pub fn add(&mut self, sample: u64, now: Moment, span: Duration) {
        while self.0.back().is_some_and(|(_, earlier)| *earlier <= sample) {
            self.0.pop_back();
        }
        self.0.push_back((now, sample));
        while self.0.front().is_some_and(|(time, _)| now.since(*time) > span) {
            self.0.pop_front();
        }
    }

    pub fn highest(&self) -> u64 {
        self.0.front().map_or(0, |(_, sample)| *sample)
    }
}
