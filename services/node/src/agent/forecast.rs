//! The node's history of memory peaks and evictions, from which [`admission`] forecasts the next peak.
//!
//! Peaks are kept for each container, so one that ends takes its peaks with it, and its room is offered at once.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use neap_messages::{ContainerId, Memory, Moment};
use neap_policy::admission::{self, Forecast, MINUTES_REMEMBERED, Outcomes};

#[derive(Default)]
pub struct Forecaster {
    peaks: BTreeMap<ContainerId, Peaks>,
    outcomes: Outcomes,
    /// When the current minute began.
    minute_began: Moment,
    /// The result of [`Self::forecast`]. `None` when it has to be worked out again.
    forecast: Option<Forecast>,
}

/// The most memory that one container used in each minute.
#[derive(Default)]
struct Peaks {
    /// `None` until the container has been measured in the current minute.
    current: Option<Memory>,
    /// The minutes that are over, newest first.
    past: VecDeque<Memory>,
}

impl Forecaster {
    /// Ends the current minute, if the clock has passed into another. Call this before [`Self::add`].
    pub fn advance(&mut self, now: Moment) {
        let minute_began = Moment(Duration::from_mins(now.0.as_secs() / 60));
        if minute_began <= self.minute_began {
            return;
        }
        for peaks in self.peaks.values_mut() {
            if let Some(peak) = peaks.current.take() {
                peaks.past.push_front(peak);
                peaks.past.truncate(MINUTES_REMEMBERED);
            }
        }
        self.outcomes = self.outcomes.faded(minute_began.since(self.minute_began));
        self.minute_began = minute_began;
        self.forecast = None;
    }

    pub fn add(&mut self, id: ContainerId, used: Memory) {
        let peaks = self.peaks.entry(id).or_default();
        peaks.current = peaks.current.max(Some(used));
    }

    /// Whether the container's use is part of the forecast.
    pub fn covers(&self, id: ContainerId) -> bool {
        self.peaks.get(&id).is_some_and(|peaks| !peaks.past.is_empty())
    }

    pub fn forget(&mut self, id: ContainerId) {
        if self.peaks.remove(&id).is_some() {
            self.forecast = None;
        }
    }

    /// Takes note of an opportunistic attempt that has ended after running for `time`.
    ///
    /// The forecast is not worked out again for this, since a node can end hundreds of attempts a second.
    pub fn attempt_ended(&mut self, time: Duration, was_evicted: bool) {
        if was_evicted {
            self.outcomes.evicted += time;
        } else {
            self.outcomes.finished += time;
        }
    }

    pub fn forecast(&mut self) -> Forecast {
        *self.forecast.get_or_insert_with(|| admission::forecast(&sums_by_minute(&self.peaks), self.outcomes))
    }
}

/// The sum of the containers' peaks in each minute, oldest first.
fn sums_by_minute(containers: &BTreeMap<ContainerId, Peaks>) -> Vec<Memory> {
    let minutes = containers.values().map(|peaks| peaks.past.len()).max().unwrap_or(0);
    let mut sums = vec![Memory(0); minutes];
    for peaks in containers.values() {
        // A container counts with its oldest peak in the minutes before that, or its arrival would look like a rise.
        let Some(oldest) = peaks.past.back() else { continue };
        let (before, since) = sums.split_at_mut(minutes - peaks.past.len());
        for sum in before {
            sum.0 = sum.0.saturating_add(oldest.0);
        }
        for (sum, peak) in since.iter_mut().rev().zip(&peaks.past) {
            sum.0 = sum.0.saturating_add(peak.0);
        }
    }
    sums
}
