//! Passing the scheduler's grants on to the keeper, and the sizes that the keeper has applied back.

use std::mem;

use neap_keeper_core::protocol::{StartOrder, ToKeeper};
use neap_messages::{
    Attempt, Class, Code, ContainerId, Reason, Refusal, Resources,
    node::{Grant, Status},
    resize::Applied,
};

use super::Agent;
use crate::agent::containers::{Local, Phase};

impl Agent {
    /// The attempt whose first process is one of `pids`.
    pub fn attempt_of(&self, pids: &[u32]) -> Result<Attempt, Refusal> {
        let all = self.containers.all();
        for local in all.values() {
            if matches!(local.status(), Some(Status::Running { start }) if pids.contains(&start.pid)) {
                return Ok(local.attempt);
            }
        }
        if !self.is_attached() || all.values().any(|local| matches!(local.phase, Phase::Starting)) {
            return Err(Code::Unavailable.because("the node does not know yet which task this is"));
        }
        Err(Code::NotFound.because("only a task's own processes can say `self`: name a job instead"))
    }

    /// Takes the scheduler's grant for a container that the node already has.
    pub(super) fn regrant(&mut self, id: ContainerId, grant: Grant) {
        let local = &self.containers.all()[&id];
        if grant.version <= local.grant.version || local.is_over() {
            return;
        }
        if let Phase::Waiting(order) = &local.phase {
            let order = StartOrder { grant, ..*order.clone() };
            self.containers.edit(id, |local| *local = Local::waiting(order));
        } else {
            self.grants.insert(id, grant);
        }
    }

    /// Passes each new grant on to the keeper. The node has the last word on an increase or a promotion too.
    pub(super) fn pass_grants_on(&mut self) {
        for (id, mut grant) in mem::take(&mut self.grants) {
            let Some(local) = self.containers.all().get(&id).filter(|local| !local.is_over()) else { continue };
            let more = match (local.booked(), grant.class) {
                (Class::Guaranteed, Class::Guaranteed) => grant.size.minus(&local.charge),
                (Class::Opportunistic, Class::Guaranteed) => grant.size.join(&local.charge),
                (_, Class::Opportunistic) => Resources::default(),
            };
            let capacity = self.lender.capacity();
            if !more.fits_in(&capacity.minus(self.containers.promised())) {
                // The node has shrunk, so the grant is cut down to what the container has. The scheduler learns of that
                // from the report of this version.
                grant.size = grant.size.meet(&local.charge);
                grant.class = local.booked();
                grant.range = grant.range.where_reached(&grant.size, &local.grant.range);
            } else if !more.fits_in(&capacity.minus(self.containers.occupied())) {
                // Stale containers still hold the room, so the grant waits.
                self.grants.insert(id, grant);
                continue;
            }
            self.containers.edit(id, |local| {
                local.charge = local.charge.join(&grant.size);
                local.grant = grant.clone();
            });
            self.tell_keeper(ToKeeper::Resize { id, grant });
        }
    }

    /// Takes the keeper's word on which size is in force.
    pub(super) fn sized(&mut self, id: ContainerId, applied: Applied) {
        self.pauses.note(id, &applied, self.now);
        self.containers.edit(id, |local| {
            if applied.version == local.grant.version {
                local.charge.clone_from(&applied.size);
            }
            if applied.class == Class::Opportunistic {
                local.promise.top = None;
            }
            local.applied = applied;
        });
        self.reports.changed(id);
    }

    /// Stops the paused containers that must leave so that the other paused ones can go on.
    pub(super) fn break_deadlocks(&mut self) {
        let capacity = self.lender.capacity().mem;
        let reaches_scheduler = self.reaches_scheduler();
        for class in Class::ALL {
            loop {
                let is_hopeless =
                    self.standstill.is_hopeless(&self.containers, &self.lender, reaches_scheduler, self.now.mono);
                let Some(id) = self.pauses.victim(&self.containers, class, capacity, is_hopeless, self.now) else {
                    break;
                };
                self.stop(id, Reason::Preempted, None);
            }
        }
    }
}
