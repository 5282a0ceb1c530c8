//! Passing on to the keeper what a container's owner has asked for while it runs.

use neap_keeper_core::protocol::{Controls, ToKeeper};
use neap_messages::{Code, ContainerId, Now, Refusal, control::SignalContainers, upgrade::Capability};

use super::Agent;
use crate::agent::{Effect, containers::Phase};

impl Agent {
    pub fn signal(&mut self, request: SignalContainers, now: Now) -> (Result<(), Refusal>, Vec<Effect>) {
        if let Err(refusal) = self.check_attached().and_then(|()| self.check_keeper(&Capability::JOB_CONTROL)) {
            return (Err(refusal), Vec::new());
        }
        (Ok(()), self.step(now, |agent| agent.tell_keeper(ToKeeper::Signal(request))))
    }

    pub(super) fn check_attached(&self) -> Result<(), Refusal> {
        if self.is_attached() { Ok(()) } else { Err(Code::Unavailable.because("the node's keeper is not running")) }
    }

    pub(super) fn keeper_takes_controls(&self) -> bool {
        self.keeper_build.capabilities.contains(&Capability::JOB_CONTROL)
    }

    /// The keeper is told even if nothing has changed, since this agent may not know what the last one told it.
    pub(super) fn control(&mut self, id: ContainerId, controls: Controls) {
        let is_with_keeper = self.containers.edit(id, |local| {
            local.priority = controls.priority;
            local.own_priority = controls.own_priority;
            let Phase::Waiting(order) = &mut local.phase else { return !local.is_over() };
            order.apply(controls);
            false
        });
        if is_with_keeper == Some(true) && self.keeper_takes_controls() {
            self.tell_keeper(ToKeeper::Control { id, controls });
        }
    }
}
