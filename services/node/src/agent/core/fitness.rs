//! Telling the scheduler that the node can take no task, so that it is set aside.

use std::time::Duration;

use neap_messages::{
    Moment, Now,
    node::{Session, Unfit},
};

use super::Agent;
use crate::agent::Effect;

const TELL_EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Fitness {
    /// The node has a health check, which has not ended yet since the agent started.
    pub awaits_first_check: bool,
    /// Why the latest health check failed.
    failure: Option<String>,
    told: Option<Moment>,
}

impl Agent {
    /// No task starts until [`Self::health_checked`] has been called.
    pub fn await_health_check(&mut self) {
        self.fitness.awaits_first_check = true;
    }

    pub fn health_checked(&mut self, result: Result<(), String>, now: Now) -> Vec<Effect> {
        self.step(now, |agent| {
            agent.fitness.awaits_first_check = false;
            agent.fitness.failure = result.err();
        })
    }

    pub(super) fn why_unfit(&self) -> Option<String> {
        if self.is_keeper_silent() {
            return Some("its keeper does not answer".into());
        }
        self.fitness.failure.clone()
    }

    pub(super) fn report_unfit_if_due(&mut self, session: Session) {
        let now = self.now.mono;
        if let Some(why) = self.why_unfit()
            && self.fitness.told.is_none_or(|told| now.since(told) >= TELL_EVERY)
        {
            self.fitness.told = Some(now);
            self.effects.push(Effect::ReportUnfit(Unfit::new(session, why)));
        }
    }
}
