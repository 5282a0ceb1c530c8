//! Reading the machine while there are containers, feeding the [`Guard`], and carrying out its evictions.

use std::{collections::BTreeMap, time::Duration};

use neap_messages::{Class, ContainerId, Memory, Reason, Resources, capacity::Tenant};
use neap_policy::victims;

use super::{Keeper, container::Container};
use crate::{
    Effect, Purpose,
    guard::{self, Evictable, Eviction, Guard},
    protection::memory,
    protocol::{Kept, Reading},
};

/// How soon the guard tries again when the machine cannot be read.
const READ_AGAIN_AFTER: Duration = Duration::from_secs(1);
/// A short guaranteed container on an empty node has ended after this long, and so costs no reading.
const FIRST_READING_AFTER: Duration = Duration::from_millis(20);

impl Keeper {
    /// Has the guard read the machine at the next tick.
    pub(super) fn wake_guard(&mut self) {
        self.guard_due = Some(self.now.mono);
    }

    pub(super) fn keep_guard_running(&mut self) {
        self.guard_due.get_or_insert(self.now.mono + FIRST_READING_AFTER);
    }

    pub(super) fn run_guard(&mut self) {
        if self.live.is_empty() {
            self.guard = Guard::default();
            self.guard_due = None;
        } else {
            self.guard_due = Some(self.now.mono + READ_AGAIN_AFTER);
            self.effects.push(Effect::ReadMachine(Purpose::Guard));
        }
    }

    pub(super) fn guard_observes(&mut self, reading: Option<Reading>) {
        self.update_leftover();
        let Some(reading) = reading else { return };
        self.protect_neighbours(&reading);

        let pace_for_idle = self.watch_idle(&reading);
        let limits = &self.node.limits;
        let mut pace = memory::pace(&reading, limits, self.next_memory_limit());
        pace = pace.min(pace_for_idle.unwrap_or(pace));
        pace = pace.min(self.yielding_pace().unwrap_or(pace));
        let mut may_have_to_evict = false;
        if self.live.values().any(Container::can_be_evicted) {
            pace = pace.min(guard::pace(&reading, limits));
            may_have_to_evict = self.guard.observe(&reading, limits, self.now.mono);
        } else {
            self.guard = Guard::default();
        }
        self.guard_due = Some(self.now.mono + pace.max(self.shortest_guard_interval));
        self.node.is_short = guard::is_short(&reading, limits);

        let any_may_be_killed = self.is_short_of_memory(&reading);
        if may_have_to_evict || any_may_be_killed {
            let is_candidate =
                |container: &Container| container.can_be_evicted() || (any_may_be_killed && !container.is_finishing());
            let candidates = self.live.iter().filter(|(_, container)| is_candidate(container));
            self.effects.push(Effect::MeasureCandidates(candidates.map(|(id, _)| id).collect()));
        }
    }

    pub(super) fn choose_victims(&mut self, memory: &BTreeMap<ContainerId, Memory>, reading: &Reading) {
        let mut leaving = Vec::new();
        let mut staying = Vec::new();
        for (&id, &mem) in memory {
            let Some(container) = self.live.get(id).filter(|container| container.can_be_evicted()) else { continue };
            let Kept { attempt, priority, .. } = self.kept[&id];
            let used = Resources::new(container.cpu_used(), mem);
            let tenant = Tenant { id, attempt, priority, size: used.clone(), least: used };
            if container.stop.is_some() {
                leaving.push(Evictable { tenant, is_leaving: true });
            } else {
                staying.push(tenant);
            }
        }
        victims::give_places(&mut staying, |id| self.kept[&id].priorities());
        let mut candidates = leaving;
        candidates.extend(staying.into_iter().map(|tenant| Evictable { tenant, is_leaving: false }));
        for eviction in self.guard.choose(candidates, reading, &self.node.limits) {
            self.evict(&eviction);
        }
        self.free_memory(memory, reading);
    }

    fn evict(&mut self, eviction: &Eviction) {
        let id = eviction.id;
        if eviction.at_once {
            self.kill(id, Reason::Evicted, Some(eviction.why));
        } else {
            self.stop(id, Reason::Evicted, Some(eviction.why));
        }
        if eviction.is_for_memory {
            self.hurry(id);
        }
        // A process frees its memory only when it runs, which in the idle class may be never.
        if eviction.is_for_memory
            && let Some(container) = self.live.get(id).filter(|container| !container.is_hurried)
        {
            self.effects.push(Effect::SetShare { id, cpu: container.share.size, class: Class::Guaranteed });
        }
    }
}
