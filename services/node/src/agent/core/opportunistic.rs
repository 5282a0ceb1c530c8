//! The node's load, and its last word on opportunistic containers.

use neap_messages::{
    Class, ContainerId, Generation, Memory, Reason, Resources,
    harvest::{Headroom, Load, Ratios},
    node::Status,
};
use neap_policy::admission::Lines;

use super::Agent;

impl Agent {
    /// The node's load, as of the assignments up to `generation`.
    ///
    /// `None` unless both the machine and the containers are measured.
    pub(super) fn load(&mut self, generation: Generation) -> Option<Load> {
        if !self.lender.switches().measure_containers {
            return None;
        }
        let machine = self.lender.machine_use()?;
        let mut foreign = self.usage.foreign(&machine.foreign, self.now.mono);
        let thresholds = self.lender.thresholds();
        let lines = Lines {
            admit: self.memory_line(thresholds.admit, &foreign),
            reclaim: self.memory_line(thresholds.reclaim, &foreign),
        };
        if self.lender.is_evicting() {
            // A machine that counts as full has no room for the next opportunistic container.
            foreign = foreign.join(&self.lender.published().physical);
        }
        Some(Load {
            serial: 0,
            generation,
            used: self.usage.used(lines),
            foreign,
            pending: self.usage.pending(&self.containers),
            machine: self.lender.machine(),
        })
    }

    /// How much memory the containers may use before `threshold` is reached, of the capacity or of the machine.
    fn memory_line(&self, threshold: Ratios, foreign: &Resources) -> Memory {
        let of_capacity = threshold.of(&self.lender.capacity());
        let of_machine = threshold.of(&self.lender.published().physical).minus(foreign);
        of_capacity.mem.min(of_machine.mem)
    }

    /// Whether the node has enough unused room for an opportunistic container of `size`.
    pub(super) fn has_unused(&mut self, size: &Resources) -> bool {
        let Some(load) = self.load(Generation(0)) else { return false };
        // Only the scheduler knows of other agents on this machine, and it has already allowed for them.
        let agents = 1;
        let admit = self.lender.thresholds().admit;
        let headroom = Headroom::new(admit, &self.lender.room(), &self.lender.published().physical, &load, agents);
        size.fits_in(&headroom.room)
    }

    /// Takes note that a container has ended.
    ///
    /// The room of an opportunistic container is offered again at once, so that the next one need not wait.
    pub(super) fn vacated(&mut self, id: ContainerId, status: &Status) {
        if self.containers.all().get(&id).is_some_and(|local| local.booked() == Class::Opportunistic) {
            self.pacer.send_load();
            let was_evicted = matches!(status, Status::Ended { exit, .. } if exit.reason == Reason::Evicted);
            self.usage.opportunistic_ended(id, was_evicted, self.now.mono);
        }
        self.usage.forget(id);
    }
}
