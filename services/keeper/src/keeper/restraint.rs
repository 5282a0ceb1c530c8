//! Limits on all the containers together: their CPU quota, and giving way to the machine's other programs.

use neap_messages::{Class, Cpu, capacity::Yielding, node::Isolation};
use tracing::warn;

use crate::{isolation::Isolator, protocol::Restraint};

/// What one container has of the CPU.
#[derive(Clone, Copy)]
pub struct Share {
    pub size: Cpu,
    pub class: Class,
    pub cap: Option<Cpu>,
}

#[derive(Default)]
pub struct Reins {
    wanted: Restraint,
    pub yielding: Yielding,
    quota: Option<Cpu>,
    written: Option<Cpu>,
    /// The last that was complained of.
    refused: Option<Option<Cpu>>,
    /// The part of the quota that guaranteed containers leave, and the sizes of the others together.
    rations: Option<(Cpu, Cpu)>,
}

impl Reins {
    pub fn set(&mut self, wanted: Restraint, isolator: &dyn Isolator) {
        if wanted.yields != self.wanted.yields {
            let is_idle = isolator.set_idle(wanted.yields);
            self.yielding = match isolator.kind() {
                _ if !wanted.yields => Yielding::Off,
                _ if is_idle => Yielding::IdleGroup,
                Isolation::Cgroup2 | Isolation::Cgroup1 => Yielding::Quota,
                Isolation::None | Isolation::Unknown => Yielding::IdleTasks,
            };
        }
        self.wanted = wanted;
    }

    pub fn apply(&mut self, shares: impl Iterator<Item = Share> + Clone, isolator: &dyn Isolator) {
        let Restraint { physical, capacity, cpu_left, .. } = &self.wanted;
        let guaranteed = shares.clone().filter(|share| share.class == Class::Guaranteed);
        let allocated = || Cpu(guaranteed.map(|share| share.size.0).sum());
        let promised = (capacity.cpu < physical.cpu).then(|| capacity.cpu.max(allocated()));
        let left = Some(*cpu_left).filter(|left| *left < physical.cpu && self.yielding == Yielding::Quota);
        // cgroup v1 refuses a quota below that of any group inside.
        let largest_cap = || shares.filter_map(|share| share.cap).max().unwrap_or_default();
        let quota = promised.into_iter().chain(left).min();
        let lenient = quota.map(|quota| quota.max(largest_cap()));
        if lenient != self.written {
            // That goes for a group that has just been removed too, so this is tried again with each measurement.
            let written = isolator.set_quota(lenient).map(|()| lenient).or_else(|fault| {
                if self.refused.replace(lenient) != Some(lenient) {
                    warn!("{fault}");
                }
                isolator.set_quota(None).map(|()| None)
            });
            self.written = written.unwrap_or(self.written);
        }
        self.quota = quota;
    }

    /// A quota that is spent stops every container, whatever its class. So the opportunistic ones get only what the
    /// others leave of it. `uses` has each container's measured CPU.
    pub fn share_out(&mut self, uses: impl Iterator<Item = (Share, Cpu)>) {
        let (mut needed, mut sizes) = (0, 0);
        for (share, used) in uses {
            match share.class {
                Class::Guaranteed => needed += used.0 * 5 / 4,
                Class::Opportunistic => sizes += share.size.0,
            }
        }
        self.rations = self.quota.map(|quota| (Cpu(quota.0.saturating_sub(needed.next_multiple_of(50))), Cpu(sizes)));
    }

    /// The cap for an opportunistic container of `size`.
    pub fn ration(&self, size: Cpu) -> Option<Cpu> {
        self.rations.map(|(spare, sizes)| Cpu(spare.0 * size.0 / sizes.max(size).0.max(1)))
    }
}
