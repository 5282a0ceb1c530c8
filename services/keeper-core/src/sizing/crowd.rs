//! What one container's [`Sizer`] must know of its node and of the others.

use neap_messages::{Class, Memory, node::Grant};

use super::Sizer;
use crate::protocol::Restraint;

#[derive(Default)]
pub struct Crowd {
    pub restraint: Restraint,
    /// Memory is in use up to the line at which no more opportunistic work is admitted.
    pub is_short: bool,
    /// For each guaranteed container, its size or its use, whichever is more.
    taken: u64,
    paused: usize,
}

impl Crowd {
    pub(super) fn add(&mut self, sizer: &Sizer) {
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
            Class::Guaranteed => self.taken + memory.0 <= self.restraint.capacity.mem.0,
            Class::Opportunistic => !self.is_short,
        }
    }

    pub(super) fn has_paused(&self) -> bool {
        self.paused > 0
    }

    /// The kernel's limit for a container. One system call can take any amount before a pause takes hold, so an open top
    /// has a limit too, well above anything that the node would grant.
    pub(super) fn ceiling(&self, Grant { size, range, .. }: &Grant) -> Memory {
        range.mem().top().min(self.restraint.mem_offered.plus_share(4, Memory::mib(256))).max(size.mem)
    }
}
