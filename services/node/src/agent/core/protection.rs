//! Taking requests about the node's protection, and reporting its state to the scheduler.

use std::time::Duration;

use neap_keeper_core::protocol::ToKeeper;
use neap_messages::{
    Code, ContainerId, Moment, Now, Reason, Refusal, UserName,
    capacity::Via,
    node::Session,
    protection::{Protection, ProtectionChange, ProtectionReport},
    upgrade::Capability,
};

use super::Agent;
use crate::agent::Effect;

/// Nothing confirms a report. So it is repeated soon after a change, and then less and less often.
const FIRST_REPEAT_AFTER: Duration = Duration::from_secs(1);
const LONGEST_REPEAT_AFTER: Duration = Duration::from_secs(10);

/// The last report.
pub(super) struct Reported {
    report: ProtectionReport,
    time: Moment,
    repeat_after: Duration,
}

impl Agent {
    /// Changes the node's protection. The caller carries out the effects before it gives the answer.
    pub fn protect(
        &mut self,
        change: &ProtectionChange,
        via: Via,
        by: UserName,
        now: Now,
    ) -> (Result<Protection, Refusal>, Vec<Effect>) {
        // Going back to the file asks nothing new of the keeper.
        let checked =
            if change.set == Protection::default() { Ok(()) } else { self.check_keeper(&Capability::PROTECTION) };
        (checked.and_then(|()| self.lender.protect(change, via, by)), self.tick(now))
    }

    /// Kills containers that have been cancelled.
    pub fn kill(&mut self, containers: &[ContainerId], now: Now) -> (Result<(), Refusal>, Vec<Effect>) {
        if let Err(refusal) = self.check_attached().and_then(|()| self.check_keeper(&Capability::PROTECTION)) {
            return (Err(refusal), Vec::new());
        }
        let effects = self.step(now, |agent| {
            for &id in containers {
                if agent.containers.all().get(&id).is_some_and(|local| !local.is_over()) {
                    agent.tell_keeper(ToKeeper::Stop { id, reason: Reason::Cancelled, note: None, at_once: true });
                    agent.stop(id, Reason::Cancelled, None);
                }
            }
        });
        (Ok(()), effects)
    }

    /// A keeper of 0.1.0 would ignore what it does not know.
    pub(super) fn check_keeper(&self, capability: &Capability) -> Result<(), Refusal> {
        if self.is_attached() && !self.keeper_build.capabilities.contains(capability) {
            return Err(Code::Conflict.because(
                "the node's keeper is of neap 0.1.0, which cannot do that. It is replaced once it has no tasks",
            ));
        }
        Ok(())
    }

    pub(super) fn report_protection_if_due(&mut self, session: Session) {
        let now = self.now.mono;
        let state = self.lender.protection_state();
        let last = self.reported.as_ref().filter(|last| last.report.session == session);
        let repeat_after = match last {
            Some(last) if last.report.state == state && now.since(last.time) < last.repeat_after => return,
            Some(last) if last.report.state == state => LONGEST_REPEAT_AFTER.min(2 * last.repeat_after),
            Some(_) | None => FIRST_REPEAT_AFTER,
        };
        let report = ProtectionReport::new(session, last.map_or(1, |last| last.report.serial + 1), state);
        self.reported = Some(Reported { report: report.clone(), time: now, repeat_after });
        self.effects.push(Effect::ReportProtection(report));
    }
}
