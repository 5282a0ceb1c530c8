//! The node's side of its capacity: its settings, holds and foreign use, and taking room back.
//!
//! The node, not the scheduler, picks victims and times their deadlines. A database that needs its memory back must get
//! it also while the bus is down.

mod cache;
mod demands;
mod foreign;
mod holds;
mod protection;

use std::collections::BTreeMap;

use neap_keeper_core::protocol::{GivingWay, NodeLimits, Reading};
use neap_messages::{
    Code, ContainerId, Cpu, Memory, Now, Refusal, Resources,
    capacity::{Author, Bandwidth, Change, Drain, Impact, Lending, Supply, Tenant, Terms, Via, Yielding},
    harvest::Thresholds,
    limits,
    node::{Directions, MachineUse},
    protection::Protection,
    shorten,
};
use neap_policy::victims;
use serde::{Deserialize, Serialize};

pub use self::{
    demands::Deadline,
    demands::Preemption,
    holds::{Holder, Peer},
};
use self::{
    demands::{Cause, Demands},
    foreign::Foreign,
    holds::{SavedHold, Until},
    protection::{Measured, SavedProtection},
};

/// What the agent finds when it looks at its machine and its file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Facts {
    pub physical: Resources,
    /// The same for all agents that draw on the same memory.
    pub machine: u64,
    /// Identifies this boot of the machine.
    pub life: u64,
    pub bandwidth: Bandwidth,
    /// The settings from the last version of the file that could be read.
    pub configured: Lending,
    pub protection: Protection,
    pub file_problem: Option<String>,
    pub switches: Switches,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Switches {
    pub measure_machine: bool,
    pub measure_containers: bool,
    /// Whether the socket and edits of the file may change what is lent.
    pub local_changes: bool,
}

impl Default for Switches {
    fn default() -> Self {
        Self { measure_machine: true, measure_containers: true, local_changes: true }
    }
}

/// What must outlive the agent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Saved {
    /// The boot of the machine in which the deadlines were timed.
    life: u64,
    terms: Terms,
    /// The file as it was last seen. Only what differs from this is an edit, so a restart undoes nothing.
    configured: Lending,
    /// The last change on the node that lost to one from the scheduler.
    overridden: Option<Terms>,
    drain: Option<Drain>,
    holds: Vec<SavedHold>,
    /// What other programs used when the first of the present holds was taken.
    foreign_before_holds: Option<Resources>,
    demands: Demands,
    #[serde(default, skip_serializing_if = "SavedProtection::is_default")]
    protection: SavedProtection,
}

pub struct Lender {
    saved: Saved,
    /// What was last given out to be stored.
    on_disk: Option<Saved>,
    switches: Switches,
    machine: u64,
    foreign: Foreign,
    measured: Measured,
    giving_way: GivingWay,
    reading: Option<Reading>,
    supply: Supply,
    /// The supply as of the last [`Self::advance`], which is what the scheduler is told.
    published: Supply,
}

impl Lender {
    pub fn new(on_disk: Option<Saved>, facts: Facts, now: Now) -> Self {
        let first = || {
            let terms = Terms { lending: facts.configured.clone(), ..Terms::default() };
            let protection = SavedProtection::new(&facts.protection);
            Saved { terms, configured: facts.configured.clone(), protection, ..Saved::default() }
        };
        let mut saved = on_disk.clone().unwrap_or_else(first);
        let has_rebooted = saved.life != facts.life;
        if has_rebooted {
            saved.life = facts.life;
            saved.demands.revive(now);
            for hold in &mut saved.holds {
                if let Until::Time(deadline) = &mut hold.until {
                    deadline.revive(now);
                }
            }
        }
        let mut lender = Self {
            saved,
            on_disk,
            switches: Switches::default(),
            machine: 0,
            foreign: Foreign::default(),
            measured: Measured::default(),
            giving_way: GivingWay::default(),
            reading: None,
            supply: Supply::default(),
            published: Supply::default(),
        };
        lender.observe(facts);
        lender
    }

    pub fn published(&self) -> &Supply {
        &self.published
    }

    pub fn switches(&self) -> Switches {
        self.switches
    }

    pub fn machine(&self) -> u64 {
        self.machine
    }

    pub fn thresholds(&self) -> Thresholds {
        self.lending().thresholds()
    }

    pub fn capacity(&self) -> Resources {
        self.supply.capacity(self.lending())
    }

    /// What new containers must fit in, together with the others.
    pub fn room(&self) -> Resources {
        if self.saved.drain.is_some() { Resources::default() } else { self.capacity() }
    }

    fn lending(&self) -> &Lending {
        &self.saved.terms.lending
    }

    pub fn offered(&self) -> Resources {
        self.lending().offered(&self.supply.physical)
    }

    /// What one cause alone leaves for containers. Foreign use takes only memory back: CPU is shared out instead.
    fn allowed(&self, cause: &Cause) -> Resources {
        let lending = self.lending();
        let unlimited = Resources { cpu: Cpu::MAX, mem: Memory::MAX, ..self.offered() };
        match cause {
            Cause::Lending => self.supply.lent(lending),
            Cause::Hold(name) => self.room_beside(name).unwrap_or(unlimited),
            // Holds are left out, since each has a grace of its own.
            Cause::Foreign => match self.left_by_others() {
                Some(left) if lending.follows() => Resources { mem: left, ..unlimited },
                Some(_) | None => unlimited,
            },
            Cause::Drain if self.saved.drain.is_some() => Resources::default(),
            Cause::Drain => unlimited,
        }
    }

    /// The memory that the machine's other programs, their hot files and the margin leave, but at least the floor.
    fn left_by_others(&self) -> Option<Memory> {
        let physical = &self.supply.physical;
        let left = physical.minus(&self.with_cache(self.foreign.peak()?)).minus(&self.lending().margin(physical));
        Some(left.join(&self.lending().floor(physical)).mem)
    }

    /// As [`Self::left_by_others`], less the holds. A node that follows has that in its supply.
    fn left_beside_holds(&self) -> Option<Memory> {
        match self.supply.left(self.lending()) {
            Some(left) => Some(left.mem),
            None => Some(Memory(self.left_by_others()?.0.saturating_sub(self.supply.held().mem.0))),
        }
    }

    pub fn observe(&mut self, facts: Facts) {
        let Facts { physical, machine, bandwidth, configured, protection, file_problem, switches, .. } = facts;
        self.saved.protection.observe_file(protection, switches.local_changes);
        let edited = self.lending().edited(&self.saved.configured, &configured);
        if switches.local_changes && edited != *self.lending() {
            self.saved.terms = self.saved.terms.next(edited, None, Author::default());
        }
        if !switches.measure_machine {
            self.foreign = Foreign::default();
            self.measured = Measured::default();
            self.reading = None;
        }
        self.saved.configured = configured;
        self.switches = switches;
        self.machine = machine;
        self.supply.physical = physical;
        self.supply.bandwidth = bandwidth;
        self.supply.file_problem = file_problem.map(|problem| shorten(&problem, limits::NOTE_BYTES));
        self.refresh();
    }

    pub fn measured(&mut self, reading: Option<Reading>, yielding: Yielding, giving_way: GivingWay, now: Now) {
        self.supply.yielding = yielding;
        self.giving_way = giving_way;
        if self.switches.measure_machine
            && let Some(reading) = reading
        {
            let swapped = Resources::new(Cpu(0), reading.neighbours.swapped);
            self.foreign.add(
                reading.machine.minus(&reading.containers).plus(&swapped),
                &self.supply.physical,
                now.mono,
            );
            self.measured.add(&reading, &self.saved.protection.settings, &self.supply.physical, now.mono);
            self.reading = Some(reading);
        }
    }

    pub fn machine_use(&self) -> Option<MachineUse> {
        let reading = self.reading.as_ref()?;
        let foreign = self.foreign.peak()?;
        Some(MachineUse { used: reading.machine.clone(), foreign: foreign.clone(), bandwidth: reading.bandwidth })
    }

    /// The limits that the keeper is to hold all the containers to, while they have `taken` this much.
    pub fn limits(&self, taken: &Resources, is_cut_off: bool) -> NodeLimits {
        let physical = &self.supply.physical;
        let left =
            physical.minus(self.foreign.peak().unwrap_or(&Resources::default())).join(&self.lending().floor(physical));
        NodeLimits {
            physical: physical.clone(),
            capacity: self.capacity(),
            mem_offered: self.offered().mem,
            yields: self.lending().yields(),
            cpu_left: left.cpu,
            squeeze: self.saved.demands.squeeze(taken),
            thresholds: self.thresholds(),
            is_cut_off,
            protection: self.protection().clone(),
            mem_left: self.left_beside_holds(),
            floor_cpu: self.floor_cpu(),
            wants_room: self.wants_room(taken),
        }
    }

    /// Other programs take only memory back, so CPU counts only against the owner's offer and the holds.
    fn wants_room(&self, taken: &Resources) -> bool {
        self.saved.drain.is_some()
            || taken.mem > self.capacity().mem
            || !taken.fits_in(&self.supply.lent(self.lending()))
    }

    /// Takes the scheduler's settings and drain. The settings with the higher generation win, and on a tie the
    /// scheduler's.
    pub fn direct(&mut self, Directions { terms, drain }: Directions, now: Now) {
        let ours = &self.saved.terms;
        if terms.generation >= ours.generation && terms != *ours {
            if terms.overlook(ours) {
                self.saved.overridden = Some(ours.clone());
            }
            self.adopt(terms, now);
        }
        if drain != self.saved.drain {
            self.saved.drain = drain;
            if let Some(drain) = drain {
                self.saved.demands.replace(Cause::Drain, Resources::default(), drain.grace, now);
            }
        }
    }

    /// Takes a change of the settings from the node's socket.
    pub fn set(&mut self, change: &Change, peer: &Peer, tenants: Vec<Tenant>, now: Now) -> Result<Impact, Refusal> {
        self.check_local_changes()?;
        let terms = self.saved.terms.changed(change, &self.saved.configured, Via::Socket, Some(peer.user.clone()))?;
        let foreign = self.foreign.peak().map(|foreign| self.with_cache(foreign));
        let impact = victims::impact(&self.supply, foreign.as_ref(), &terms.lending, change.grace, tenants);
        if !change.dry_run {
            self.adopt(terms, now);
        }
        Ok(impact)
    }

    fn check_local_changes(&self) -> Result<(), Refusal> {
        if !self.switches.local_changes {
            return Err(
                Code::Denied.because("this node's file has local-changes = false: ask an operator to change it")
            );
        }
        Ok(())
    }

    fn adopt(&mut self, terms: Terms, now: Now) {
        // A grace runs from when the node first hears of it, so one that it has heard of must not start again.
        let grace = if has_unheard_grace(&terms, &self.saved.terms) { terms.grace } else { None };
        self.saved.terms = terms;
        self.refresh();
        if let Some(grace) = grace {
            self.saved.demands.replace(Cause::Lending, self.allowed(&Cause::Lending), grace, now);
        }
    }

    /// Brings the supply up to date with all that it is made from.
    fn refresh(&mut self) {
        let Self { saved, supply, foreign, .. } = self;
        supply.terms.clone_from(&saved.terms);
        supply.configured.clone_from(&saved.configured);
        supply.overridden.clone_from(&saved.overridden);
        supply.holds = saved.holds.iter().map(SavedHold::public).collect();
        let claimed = match foreign.peak() {
            Some(foreign) if saved.terms.lending.follows() => {
                // Holds come on top of what other programs used before them. What the holders then use shows as foreign
                // use, so the larger of the two figures counts, and not their sum.
                let before_holds = match &saved.foreign_before_holds {
                    Some(before) if !saved.holds.is_empty() => before,
                    Some(_) | None => foreign,
                };
                Some(foreign.join(&before_holds.plus(&supply.held())))
            }
            Some(_) | None => None,
        };
        self.supply.claimed = claimed.map(|claimed| self.with_cache(&claimed));
        // This comes last, because what is left behind is part of foreign use already.
        self.supply.holds.extend(self.left_behind_hold());
    }

    /// Ends the holds that have expired, and says whether the supply has changed since the last call.
    pub fn advance(&mut self, now: Now) -> bool {
        self.expire_holds(now);
        self.refresh();
        let changed = self.supply != self.published;
        if changed {
            self.supply.serial += 1;
            self.published = self.supply.clone();
        }
        changed
    }

    /// The containers that must leave.
    ///
    /// `containers` gives the guaranteed and the opportunistic ones. It is called only if room is wanted back.
    pub fn victims(
        &mut self,
        occupied: &Resources,
        containers: impl FnOnce() -> (Vec<Tenant>, Vec<ContainerId>),
        now: Now,
    ) -> BTreeMap<ContainerId, Preemption> {
        let left = self.allowed(&Cause::Foreign);
        if occupied.mem > left.mem && !self.saved.demands.covers(&Cause::Foreign, &left) {
            self.saved.demands.add(Cause::Foreign, left, self.saved.terms.lending.default_grace(), now);
        }
        if self.saved.demands.is_empty() {
            return BTreeMap::new();
        }
        let mut demands = std::mem::take(&mut self.saved.demands);
        let (guaranteed, opportunistic) = containers();
        let victims = demands.victims(guaranteed, &opportunistic, |cause| self.allowed(cause));
        self.saved.demands = demands;
        victims
    }

    /// What to write to disk, if the copy there is out of date. It then counts as written.
    pub fn take_unsaved(&mut self) -> Option<Saved> {
        if self.on_disk.as_ref() == Some(&self.saved) {
            return None;
        }
        self.on_disk = Some(self.saved.clone());
        self.on_disk.clone()
    }
}

/// Whether the grace in `new` was set by a change that a node with the terms `ours` has not seen.
fn has_unheard_grace(new: &Terms, ours: &Terms) -> bool {
    if new.graced > ours.generation {
        return true;
    }
    // When node and scheduler make changes at the same time, they give the same generations to different changes. The
    // node has then seen only the changes up to the last that both sides build on.
    let last_in_common = ours.last_remote.max(new.last_local);
    new.overlook(ours) && new.graced > last_in_common
}
