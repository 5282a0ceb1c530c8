//! Carrying out the rules of [`crate::protection`] for memory and disks, and evicting for a neighbour's sake.

use std::{collections::BTreeMap, mem};

use neap_messages::{
    Class, ContainerId, Cpu, Memory, Reason, Resources,
    capacity::Tenant,
    node::Isolation,
    protection::{BackOff, Contended},
};
use neap_policy::victims;
use serde::{Deserialize, Serialize};

use super::{Keeper, container::Container};
use crate::{
    DiskLimit, Effect,
    protection::{
        feedback::{Feedback, Tenants},
        memory::{self, Demand},
    },
    protocol::{Device, Kept, Reading},
};

const MACHINE_IS_FULL: &str = "its machine's memory was nearly gone";
const NODE_IS_FULL: &str = "the tasks of its node together passed their memory limit";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Protection {
    pub feedback: Feedback,
    /// The limit that the kernel has for all containers together.
    memory_limit: Option<Memory>,
    /// Set while the kernel is lowering that limit.
    #[serde(skip)]
    pub is_lowering: bool,
    /// What the containers used, and had left behind, at the last reading.
    used: Memory,
    left_behind: Memory,
    /// What they used at the guard's last reading, and by how much they were then growing past their common limit.
    used_at_last_look: Memory,
    overrun: Memory,
    disk_limits: BTreeMap<Device, DiskLimit>,
}

/// When memory must be freed at once, containers are killed in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    Leaving,
    Opportunistic,
    PastItsSize,
    /// It is past its size, but within a top that was promised.
    Promised,
    Guaranteed,
}

impl Keeper {
    /// Acts on a reading of the machine, whoever asked for it.
    pub(super) fn protect_neighbours(&mut self, reading: &Reading) {
        self.protection.used = reading.containers.mem;
        self.protection.left_behind = reading.left_behind;
        let tenants = Tenants {
            floor: self.floor_in_force(),
            any_is_running: !self.live.is_empty(),
            any_can_be_evicted: self.live.values().any(is_staying_opportunistic),
        };
        if let Some(back_off) = self.protection.feedback.observe(reading, &self.node.limits, tenants) {
            self.evict_one(&back_off);
        }
        self.update_memory_limit(true);
        self.update_disk_limits();
        self.observe_cpu(reading);
    }

    fn evict_one(&mut self, back_off: &BackOff) {
        let candidates = self.live.iter().filter(|(_, container)| is_staying_opportunistic(container));
        let priorities: Vec<_> = candidates.map(|(id, _)| self.kept[&id].priorities()).collect();
        if let Some(first) = victims::leaving_places(&priorities).iter().position(|place| *place == 0) {
            let id = priorities[first].id;
            self.stop(id, Reason::Evicted, Some(&back_off.to_string()));
            if back_off.resource == Contended::Memory {
                self.hurry(id);
            }
        }
    }

    pub(super) fn update_disk_limits(&mut self) {
        let wanted = self.protection.feedback.disk_limits(&self.node.limits, self.now.mono);
        for (device, limit) in &wanted {
            if self.protection.disk_limits.get(device).copied().unwrap_or_default() != *limit {
                self.effects.push(Effect::SetDiskLimit { device: *device, limit: *limit });
            }
        }
        self.protection.disk_limits = wanted;
    }

    fn demand(&self) -> Demand {
        let mut demand = Demand { left_behind: self.protection.left_behind, ..Demand::default() };
        for container in self.live.values() {
            let size = container.sizer.applied().size.mem;
            demand.expected.0 += size.0;
            if container.share.class == Class::Guaranteed {
                demand.guaranteed.0 += size.0;
            }
        }
        demand.expected = demand.expected.max(self.protection.used);
        demand
    }

    /// Lowering takes a thread, and may be possible only in part. So it is tried only when `may_lower` is set.
    pub(super) fn update_memory_limit(&mut self, may_lower: bool) {
        let has_heard_limits = self.node.limits.physical.mem > Memory(0);
        if self.isolation == Isolation::None || !has_heard_limits {
            return;
        }
        let wanted = memory::limit(&self.node.limits, self.demand(), self.protection.feedback.cache_share());
        let in_force = self.protection.memory_limit.unwrap_or(Memory::MAX);
        if wanted > in_force {
            self.protection.memory_limit = Some(wanted);
            self.effects.push(Effect::RaiseCommonLimit(wanted));
        } else if wanted < in_force && may_lower && !self.protection.is_lowering {
            self.protection.is_lowering = true;
            self.effects.push(Effect::LowerCommonLimit(wanted));
        }
    }

    /// The limit may have been raised meanwhile, and the lowering may have undone that.
    pub(super) fn common_limit_lowered(&mut self, limit: Option<Memory>) {
        self.protection.is_lowering = false;
        if limit.is_some() {
            self.protection.memory_limit = limit;
        }
        self.update_memory_limit(false);
    }

    /// The use at which the keeper must raise the common limit, or enforce it.
    pub(super) fn next_memory_limit(&self) -> Memory {
        // Containers of fixed sizes are each held by the kernel, and cannot pass the line together.
        let can_overrun = |container: &Container| {
            container.share.class == Class::Opportunistic
                || container.sizer.limit() > container.sizer.applied().size.mem
        };
        if self.live.values().any(can_overrun) {
            self.overrun_line().min(self.protection.memory_limit.unwrap_or(Memory::MAX))
        } else {
            Memory::MAX
        }
    }

    fn overrun_line(&self) -> Memory {
        memory::overrun_line(&self.node.limits, self.demand().guaranteed)
    }

    /// Takes the guard's reading, and says whether containers may have to be killed at once.
    pub(super) fn is_short_of_memory(&mut self, reading: &Reading) -> bool {
        let used = reading.containers.mem;
        let before = mem::replace(&mut self.protection.used_at_last_look, used);
        let line = self.overrun_line();
        // Without cgroups, a `vfork` makes memory count twice for a moment, so one reading is not enough.
        let is_certain = self.isolation != Isolation::None || before > line;
        let has_heard_limits = self.node.limits.physical.mem > Memory(0);
        // Without cgroups, nothing else brings back a use that has jumped past the ceiling and stays there.
        let ceiling = memory::ceiling(&self.node.limits, self.demand().guaranteed);
        let is_above_ceiling = self.isolation == Isolation::None && used > ceiling;
        let is_overrunning = has_heard_limits && is_certain && (used > before || is_above_ceiling);
        self.protection.overrun = Memory(if is_overrunning { used.0.saturating_sub(line.0) } else { 0 });
        self.protection.overrun > Memory(0) || memory::lacking(reading, &self.node.limits) > Memory(0)
    }

    /// Kills just enough containers, if memory is lacking. `used` was measured before `reading` was taken.
    pub(super) fn free_memory(&mut self, used: &BTreeMap<ContainerId, Memory>, reading: &Reading) {
        let on_machine = memory::lacking(reading, &self.node.limits);
        let is_machine_full = on_machine > Memory(0);
        let overrun = mem::take(&mut self.protection.overrun);
        let (mut lacking, why) = if is_machine_full { (on_machine, MACHINE_IS_FULL) } else { (overrun, NODE_IS_FULL) };
        let mut turns: BTreeMap<Turn, Vec<Tenant>> = BTreeMap::new();
        for (&id, &mem) in used {
            let Some(container) = self.live.get(id) else { continue };
            // A container that keeps to what it was promised is no cause of an overrun.
            let is_innocent = container.share.class == Class::Guaranteed && mem <= container.sizer.applied().size.mem;
            if is_innocent && !is_machine_full {
                continue;
            }
            let Kept { attempt, priority, promise, .. } = self.kept[&id];
            let size = Resources::new(Cpu(0), mem);
            let tenant = Tenant { id, attempt, priority, size: size.clone(), least: size };
            turns.entry(turn(container, promise.top, mem)).or_default().push(tenant);
        }
        for (turn, mut tenants) in turns {
            if lacking == Memory(0) {
                break;
            }
            victims::give_places(&mut tenants, |id| self.kept[&id].priorities());
            // All that are leaving lose the rest of their stop timeout.
            let chosen = if turn == Turn::Leaving {
                tenants
            } else {
                victims::to_evict(tenants, &Resources::default(), &Resources::new(Cpu(0), lacking))
            };
            for victim in chosen {
                lacking.0 = lacking.0.saturating_sub(victim.size.mem.0);
                if !self.live.get(victim.id).is_some_and(|container| container.is_killed) {
                    self.kill(victim.id, Reason::Evicted, Some(why));
                }
            }
        }
    }
}

fn is_staying_opportunistic(container: &Container) -> bool {
    container.can_be_evicted() && container.stop.is_none()
}

fn turn(container: &Container, promised: Option<Memory>, used: Memory) -> Turn {
    if container.stop.is_some() {
        Turn::Leaving
    } else if container.share.class == Class::Opportunistic {
        Turn::Opportunistic
    } else if used <= container.sizer.applied().size.mem {
        Turn::Guaranteed
    } else if promised.is_some_and(|top| used <= top) {
        Turn::Promised
    } else {
        Turn::PastItsSize
    }
}
