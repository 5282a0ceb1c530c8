//! The node's load, and its last word on opportunistic containers.

use std::time::Duration;

use neap_keeper_core::protocol::ToKeeper;
use neap_messages::{
    Class, ContainerId, Cpu, Generation, Memory, Reason, Resources,
    capacity::Tenant,
    harvest::{Headroom, Load, Ratios},
    node::Status,
};
use neap_policy::{admission::Lines, victims};

use super::Agent;

const ROOM_IS_WANTED: &str = "a guaranteed task needed the memory that it was promised";
/// A process that hangs in the kernel cannot be killed, and must not keep a guaranteed task from starting.
const LONGEST_WAIT_FOR_LENT_MEMORY: Duration = Duration::from_secs(5);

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

    /// Takes lent memory back if a container that is kept whole is about to start. Returns whether that must wait.
    pub(super) fn awaits_lent_memory(&mut self) -> bool {
        let all = self.containers.all();
        let any_is_kept_whole = self.containers.waiting().iter().any(|id| self.usage.is_kept_whole(&all[id]));
        if !any_is_kept_whole || !self.take_back_lent_memory() {
            self.taking_back_since = None;
            return false;
        }
        let began = *self.taking_back_since.get_or_insert(self.now.mono);
        self.now.mono.since(began) < LONGEST_WAIT_FOR_LENT_MEMORY
    }

    /// Kills opportunistic containers until all that the others may yet take is free.
    /// Returns whether any has still to leave.
    fn take_back_lent_memory(&mut self) -> bool {
        let Some(load) = self.load(Generation(0)) else { return false };
        // The load's own figure is the whole machine while the node backs off.
        let foreign = self.lender.machine_use().map(|machine| machine.foreign.clone()).unwrap_or_default();
        let line = self.memory_line(self.lender.thresholds().reclaim, &foreign);
        let excess = Memory(load.used.plus(&load.pending).mem.0.saturating_sub(line.0));
        if excess == Memory(0) {
            return false;
        }
        let mut staying = Vec::new();
        let mut leaving = Vec::new();
        for (&id, local) in self.containers.all() {
            if local.booked() != Class::Opportunistic || local.is_over() {
                continue;
            }
            let size = Resources::new(Cpu(0), self.usage.memory_of(id, local));
            if local.stopping {
                leaving.push(size);
            } else if local.is_staying() {
                staying.push(Tenant {
                    id,
                    attempt: local.attempt,
                    priority: local.priority,
                    least: size.clone(),
                    size,
                });
            }
        }
        let any_is_left = !staying.is_empty() || !leaving.is_empty();
        victims::give_places(&mut staying, |id| self.containers.priorities(id));
        for victim in victims::to_evict(staying, &leaving.iter().sum(), &Resources::new(Cpu(0), excess)) {
            self.containers.edit(victim.id, |local| local.stopping = true);
            let note = Some(ROOM_IS_WANTED.into());
            self.tell_keeper(ToKeeper::Stop { id: victim.id, reason: Reason::Evicted, note, at_once: true });
        }
        any_is_left
    }

    /// Takes note that a container has ended.
    ///
    /// The room of an opportunistic container is offered again at once, so that the next one need not wait.
    pub(super) fn vacated(&mut self, id: ContainerId, status: &Status) {
        let was_evicted = matches!(status, Status::Ended { exit, .. } if exit.reason == Reason::Evicted);
        if let Some(local) = self.containers.all().get(&id) {
            if local.booked() == Class::Opportunistic {
                self.pacer.send_load();
                self.usage.opportunistic_ended(id, was_evicted, self.now.mono);
            } else if was_evicted {
                self.usage.guaranteed_evicted(local.attempt.job);
            }
        }
        self.usage.forget(id);
    }
}
