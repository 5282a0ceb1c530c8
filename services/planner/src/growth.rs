//! Increases and promotions of running containers.

use neap_ledger::Container;
use neap_messages::{
    Class, Resources,
    planner::{Grow, Proposal},
};

use crate::{reserve::is_deadlocked, round::Round};

/// How much CPU an increase may be given.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CpuGrant {
    /// Only what the container's range requires.
    Needed,
    /// Also what its use calls for.
    Wanted,
}

impl Round<'_> {
    /// Proposes a larger size for `container`, or its promotion to `class`. Returns the room that this takes.
    ///
    /// If nothing can be granted, room may be reserved for the container instead.
    pub fn grow(&mut self, container: &Container, class: Class, cpu: CpuGrant) -> Option<Resources> {
        if self.claims.is_full() || self.claims.is_growing(container.id) {
            return None;
        }
        let size = if self.can_grant(container, &container.needed(), class) {
            self.largest_grant(container, class, cpu)?
        } else if let Some(size) = self.grant_on_one_axis(container, class) {
            size
        } else {
            self.reserve_for_increase(container, class);
            return None;
        };
        let more = self.ledger.increase(container, &size, class).size;
        let grow = Grow { container: container.id, version: container.sizes.version(), size, class };
        self.claim(Proposal::Grow(grow), container.attempt.job, &container.node, class, more.clone());
        Some(more)
    }

    /// Whether both the container's node and its queues have room for it at `size`.
    fn can_grant(&self, container: &Container, size: &Resources, class: Class) -> bool {
        let need = self.ledger.increase(container, size, class);
        self.room.fits(self.ledger, &need, &self.ledger.nodes()[&container.node]) && self.is_within_limits(&need)
    }

    /// For a container whose needs can be met: as much of what it wants as there is room for. `None` if it has that.
    fn largest_grant(&self, container: &Container, class: Class, cpu: CpuGrant) -> Option<Resources> {
        let sizes = &container.sizes;
        let node = &self.ledger.nodes()[&container.node];
        let needed = container.needed();
        let need = self.ledger.increase(container, &needed, class);
        let free = need.room(self.ledger, &self.room.loads, node)?.minus(self.room.claimed_on(&node.name, class));

        let mut size = sizes.wanted().meet(&need.has.plus(&free));
        if cpu == CpuGrant::Needed {
            size.cpu = needed.cpu;
        }
        if !self.can_grant(container, &size, class) {
            size = needed;
        }
        let is_unchanged = size == *sizes.granted() && class == sizes.class();
        if is_unchanged { None } else { Some(size) }
    }

    /// For a container whose needs cannot all be met: the CPU alone, or else the memory alone.
    fn grant_on_one_axis(&self, container: &Container, class: Class) -> Option<Resources> {
        let sizes = &container.sizes;
        if class != sizes.class() {
            // A promotion is granted whole or not at all.
            return None;
        }
        let needed = container.needed();
        let granted = sizes.granted();
        let cpu_alone = Resources { cpu: needed.cpu, ..granted.clone() };
        let mem_alone = Resources { mem: needed.mem, ..granted.clone() };
        [cpu_alone, mem_alone].into_iter().find(|size| size != granted && self.can_grant(container, size, class))
    }

    fn reserve_for_increase(&mut self, container: &Container, class: Class) {
        // Only guaranteed room can be reserved, and only for a container that has to be guaranteed.
        if class != Class::Guaranteed || container.sizes.needed_class() != Class::Guaranteed {
            return;
        }
        let ledger = self.ledger;
        let node = &ledger.nodes()[&container.node];
        let need = ledger.increase(container, &container.needed(), class);
        // Proposals in flight are not counted here. They may be rejected, or be this very reservation.
        let node_is_short = need.fit(ledger, &self.room.loads, node, &Resources::default()).is_err();
        if node_is_short && !is_deadlocked(ledger, &need, node) {
            self.reserve(&need, container.attempt.job, node);
        }
    }
}
