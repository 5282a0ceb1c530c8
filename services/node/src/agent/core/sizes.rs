//! Passing the scheduler's grants on to the keeper, and the keeper's word back.

use std::mem;

use neap_messages::{
    Attempt, Class, Code, ContainerId, Reason, Refusal, Resources,
    node::{Grant, Status},
    resize::Applied,
};

use super::Agent;
use crate::{
    agent::containers::{Local, Phase},
    protocol::{Order, ToKeeper},
};

impl Agent {
    /// The attempt whose first process is one of `pids`.
    pub fn attempt_of(&self, pids: &[u32]) -> Result<Attempt, Refusal> {
        let mut locals = self.containers.all().values();
        let leads =
            |local: &&Local| matches!(local.status(), Some(Status::Running { start }) if pids.contains(&start.pid));
        match locals.clone().find(leads) {
            Some(local) => Ok(local.attempt),
            None if !self.is_attached() || locals.any(|local| matches!(local.phase, Phase::Starting)) => {
                Err(Code::Unavailable.because("the node does not know yet which task this is"))
            }
            None => Err(Code::NotFound.because("only a task's own processes can say `self`: name a job instead")),
        }
    }

    pub(super) fn regrant(&mut self, id: ContainerId, grant: Grant) {
        let local = &self.containers.all()[&id];
        match &local.phase {
            _ if grant.version <= local.grant.version || local.is_over() => {}
            Phase::Held(order) => {
                let order = Order { grant, ..order.clone() };
                self.containers.edit(id, |local| *local = Local::held(order));
            }
            Phase::Starting | Phase::Known(_) => _ = self.grants.insert(id, grant),
        }
    }

    /// The node has the last word on an increase or a promotion too. It waits while stale containers hold its room, and
    /// it is cut off if the node has shrunk: the report of that version then shows what the container had before.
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
                (grant.size, grant.class) = (grant.size.meet(&local.charge), local.booked());
                grant.range = grant.range.where_reached(&grant.size, &local.grant.range);
            } else if !more.fits_in(&capacity.minus(self.containers.occupied())) {
                self.grants.insert(id, grant);
                continue;
            }
            self.containers
                .edit(id, |local| (local.charge, local.grant) = (local.charge.join(&grant.size), grant.clone()));
            self.order(ToKeeper::Resize { id, grant });
        }
    }

    pub(super) fn sized(&mut self, id: ContainerId, applied: Applied) {
        self.jam.note(id, &applied, self.now);
        self.containers.edit(id, |local| {
            if applied.version == local.grant.version {
                local.charge.clone_from(&applied.size);
            }
            local.applied = applied;
        });
        self.reports.changed(id);
    }

    pub(super) fn break_jam(&mut self) {
        for class in Class::ALL {
            while let Some(id) = self.jam.victim(&self.containers, class, self.lender.capacity().mem, self.now) {
                self.stop(id, Reason::Preempted, None);
            }
        }
    }
}
