//! Feeding the [`Guard`] while there are opportunistic containers, and carrying out its evictions.

use std::{collections::BTreeMap, time::Duration};

use neap_messages::{Class, ContainerId, Memory, Reason, Resources, capacity::Tenant};

use super::{Keeper, container::Container};
use crate::{
    Effect, Purpose,
    guard::{self, Evictable, Eviction, Guard},
    protocol::{Kept, Reading},
};

/// How soon the guard tries again when the machine cannot be read.
const READ_AGAIN_AFTER: Duration = Duration::from_secs(1);

impl Keeper {
    /// Has the guard read the machine at the next tick.
    pub(super) fn wake_guard(&mut self) {
        self.guard_due = Some(self.now.mono);
    }

    pub(super) fn run_guard(&mut self) {
        if self.live.values().any(Container::can_be_evicted) {
            self.guard_due = Some(self.now.mono + READ_AGAIN_AFTER);
            self.effects.push(Effect::ReadMachine(Purpose::Guard));
        } else {
            self.guard = Guard::default();
            self.guard_due = None;
        }
    }

    pub(super) fn guard_observes(&mut self, reading: Option<Reading>) {
        self.update_leftover();
        let Some(reading) = reading else { return };
        let limits = &self.node.limits;
        self.guard_due = Some(self.now.mono + guard::pace(&reading, limits).max(self.shortest_guard_interval));
        let may_have_to_evict = self.guard.observe(&reading, limits, self.now.mono);
        self.node.is_short = guard::is_short(&reading, limits);
        if may_have_to_evict {
            let candidates = self.live.iter().filter(|(_, container)| container.can_be_evicted());
            self.effects.push(Effect::MeasureCandidates(candidates.map(|(id, _)| id).collect()));
        }
    }

    pub(super) fn choose_victims(&mut self, memory: &BTreeMap<ContainerId, Memory>, reading: &Reading) {
        let mut candidates = Vec::new();
        for (&id, &mem) in memory {
            let Some(container) = self.live.get(id) else { continue };
            let Kept { attempt, priority, .. } = self.kept[&id];
            let used = Resources::new(container.cpu_used(), mem);
            let tenant = Tenant { id, attempt, priority, size: used.clone(), least: used };
            candidates.push(Evictable { tenant, is_leaving: container.stop.is_some() });
        }
        for eviction in self.guard.choose(candidates, reading, &self.node.limits) {
            self.evict(&eviction);
        }
    }

    fn evict(&mut self, eviction: &Eviction) {
        let id = eviction.id;
        if eviction.at_once {
            self.kill(id, Reason::Evicted, Some(eviction.why));
        } else {
            self.stop(id, Reason::Evicted, Some(eviction.why));
        }
        // A process frees its memory only when it runs, which in the idle class may be never.
        if eviction.is_for_memory
            && let Some(container) = self.live.get(id)
        {
            self.effects.push(Effect::SetShare { id, cpu: container.share.size, class: Class::Guaranteed });
        }
    }
}
