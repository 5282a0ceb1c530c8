//! What one container's [`Sizer`] must know of its node and of the other containers.

use neap_messages::{Class, Memory, node::Grant};
use neap_policy::sizes::{elastic::Pressure, limits};

use serde::{Deserialize, Serialize};

use super::Sizer;
use crate::protocol::NodeLimits;

/// The node's limits, and the totals of its containers' memory.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct NodeMemory {
    pub limits: NodeLimits,
    /// Memory use has reached the admit threshold, so there is no unused room for opportunistic containers.
    pub is_short: bool,
    /// The sum, over the guaranteed containers, of each one's size or its use, whichever is more.
    taken: u64,
    /// How many guaranteed containers are paused.
    paused: usize,
}

impl NodeMemory {
    pub(crate) fn add(&mut self, sizer: &Sizer) {
        if sizer.applied.class == Class::Guaranteed {
            self.taken += sizer.footprint().0;
            self.paused += usize::from(sizer.applied.pause.is_some());
        }
    }

    pub(super) fn remove(&mut self, sizer: &Sizer) {
        if sizer.applied.class == Class::Guaranteed {
            self.taken -= sizer.footprint().0;
            self.paused -= usize::from(sizer.applied.pause.is_some());
        }
    }

    pub(super) fn has_room_for(&self, memory: Memory, class: Class) -> bool {
        match class {
            Class::Guaranteed => self.taken + memory.0 <= self.limits.capacity.mem.0,
            Class::Opportunistic => !self.is_short,
        }
    }

    pub(crate) fn pressure(&self) -> Pressure {
        let squeeze = self.limits.squeeze;
        Pressure { node_wants_cpu: squeeze.cpu, node_wants_mem: squeeze.mem, neighbour_is_paused: self.paused > 0 }
    }

    /// The memory limit to give the kernel for a container with this grant.
    pub(super) fn kernel_limit(&self, grant: &Grant) -> Memory {
        limits::kernel_limit(&grant.range, grant.size.mem, self.limits.mem_offered)
    }
}
