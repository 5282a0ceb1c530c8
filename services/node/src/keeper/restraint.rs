//! Limits on all the containers together: their CPU quota, and giving way to the machine's other programs.

use neap_messages::{Cpu, capacity::Yielding, node::Isolation};
use tracing::warn;

use crate::{isolation::Isolator, protocol::Restraint};

#[derive(Default)]
pub struct Reins {
    wanted: Restraint,
    pub yielding: Yielding,
    quota: Option<Cpu>,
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

    /// `sizes` has each container's CPU, and whether it is capped at that.
    pub fn apply(&mut self, sizes: impl Iterator<Item = (Cpu, bool)> + Clone, isolator: &dyn Isolator) {
        let allocated = || Cpu(sizes.clone().map(|(cpu, _)| cpu.0).sum());
        let promised = self.wanted.capacity.map(|capacity| capacity.max(allocated()));
        let left = self.wanted.left.filter(|_| self.yielding == Yielding::Quota);
        // cgroup v1 refuses a quota below that of any group inside.
        let largest_cap = || sizes.clone().filter(|(_, capped)| *capped).map(|(cpu, _)| cpu).max().unwrap_or_default();
        let quota = promised.into_iter().chain(left).min().map(|quota| quota.max(largest_cap()));
        if quota != self.quota {
            self.quota = quota;
            if let Err(fault) = isolator.set_quota(quota).or_else(|_| isolator.set_quota(None)) {
                warn!("{fault}");
            }
        }
    }
}
