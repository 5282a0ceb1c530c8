//! When a container whose job has `--warn` is sent that signal.

use std::time::Duration;

use neap_messages::{Moment, Reason, Signal, control::Warn};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(super) struct Warning {
    pub signal: Signal,
    #[serde(default)]
    pub skips_requeue: bool,
    /// How long before the end it is sent.
    lead: Duration,
    has_warned_of_time_limit: bool,
    /// When the agent means to preempt the container.
    preempt_at: Option<Moment>,
    /// When the signal was sent for a preemption.
    warned_of_preemption: Option<Moment>,
}

impl Warning {
    pub fn new(Warn { signal, before, skips_requeue, .. }: Warn) -> Self {
        let lead = before.duration();
        Self {
            signal,
            skips_requeue,
            lead,
            has_warned_of_time_limit: false,
            preempt_at: None,
            warned_of_preemption: None,
        }
    }

    /// When the signal is next to be sent.
    pub fn due(&self, time_limit_ends: Option<Moment>) -> Option<Moment> {
        [self.due_for_time_limit(time_limit_ends), self.due_for_preemption()].into_iter().flatten().min()
    }

    fn due_for_time_limit(&self, time_limit_ends: Option<Moment>) -> Option<Moment> {
        if self.has_warned_of_time_limit {
            return None;
        }
        Some(self.ahead_of(time_limit_ends?))
    }

    fn due_for_preemption(&self) -> Option<Moment> {
        if self.warned_of_preemption.is_some() {
            return None;
        }
        Some(self.ahead_of(self.preempt_at?))
    }

    fn ahead_of(&self, end: Moment) -> Moment {
        Moment(end.0.saturating_sub(self.lead))
    }

    /// Returns whether the signal is to be sent now, and takes it as sent.
    pub fn take_if_due(&mut self, time_limit_ends: Option<Moment>, now: Moment) -> bool {
        let is_for_time_limit = self.due_for_time_limit(time_limit_ends).is_some_and(|due| due <= now);
        let is_for_preemption = self.due_for_preemption().is_some_and(|due| due <= now);
        self.has_warned_of_time_limit |= is_for_time_limit;
        if is_for_preemption {
            self.warned_of_preemption = Some(now);
        }
        is_for_time_limit || is_for_preemption
    }

    /// `left` is what remains of a time limit that has been changed, if it still has one.
    pub fn note_time_limit(&mut self, left: Option<Duration>) {
        if left.is_none_or(|left| left > self.lead) {
            self.has_warned_of_time_limit = false;
        }
    }

    /// A preemption that is called off and planned again gets a new signal, unless the last one still serves.
    pub fn expect_preemption(&mut self, time: Option<Moment>, now: Moment) {
        if time.is_some_and(|time| self.ahead_of(time) > now || !self.is_acting_on_preemption(now)) {
            self.warned_of_preemption = None;
        }
        self.preempt_at = time;
    }

    /// Whether the task has been warned of a preemption that is still planned, or may not have had its full time since.
    fn is_acting_on_preemption(&self, now: Moment) -> bool {
        self.warned_of_preemption.is_some_and(|sent| self.preempt_at.is_some() || now < sent + self.lead)
    }

    /// For a container that is being preempted now.
    pub fn notice_owed(&self, now: Moment) -> Notice {
        match self.warned_of_preemption {
            Some(sent) if self.is_acting_on_preemption(now) => {
                Notice { is_sent: true, time_left: (sent + self.lead).since(now) }
            }
            _ => Notice { is_sent: false, time_left: self.lead },
        }
    }

    /// Why a task that has ended by itself after its warning has most likely done so.
    ///
    /// Many programs save their work and exit 0. Taking that for a success would pass half a result on, so after the
    /// warning of a preemption every end counts as that. To stop in time for its own limit is a task's own decision.
    pub fn cause_of_end(&self, has_succeeded: bool, now: Moment) -> Option<Reason> {
        if self.is_acting_on_preemption(now) {
            Some(Reason::Preempted)
        } else if self.has_warned_of_time_limit && !has_succeeded {
            Some(Reason::TimeLimit)
        } else {
            None
        }
    }
}

pub(super) struct Notice {
    pub is_sent: bool,
    /// How much is left of the time that the warning promises.
    pub time_left: Duration,
}
