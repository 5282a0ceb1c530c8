//! The node's load, and its last word on opportunistic containers.

use neap_messages::{
    Class, ContainerId, Generation, Reason, Resources,
    harvest::{Headroom, Load},
    node::Status,
};

use super::Agent;

impl Agent {
    /// `None` unless both the machine and the containers are measured.
    pub(super) fn load(&mut self, generation: Generation) -> Option<Load> {
        let machine = self.lender.machine_use().filter(|_| self.lender.switches().measure_containers)?;
        Some(Load {
            serial: 0,
            generation,
            used: self.survey.used(),
            foreign: self.survey.foreign(&machine.foreign, self.now.mono),
            pending: self.survey.pending(&self.containers),
            machine: self.lender.machine(),
        })
    }

    pub(super) fn has_unused(&mut self, size: &Resources) -> bool {
        let load = self.load(Generation(0));
        let (admit, physical) = (self.lender.thresholds().admit, &self.lender.published().physical);
        load.is_some_and(|load| size.fits_in(&Headroom::new(admit, &self.lender.room(), physical, &load, 1).room))
    }

    /// The room of an opportunistic container is offered again at once, so that its successor need not wait.
    pub(super) fn vacated(&mut self, id: ContainerId, status: &Status) {
        self.survey.forget(id);
        if self.containers.all().get(&id).is_some_and(|local| local.booked() == Class::Opportunistic) {
            self.pulse.send_load();
            if matches!(status, Status::Ended { exit, .. } if exit.reason == Reason::Evicted) {
                self.survey.evicted(self.now.mono);
            }
        }
    }
}
