//! What must hold at every moment of every run.

use std::collections::{BTreeMap, BTreeSet};

use neap_keeper_core::protocol::Kept;
use neap_ledger::{Container, Ledger};
use neap_messages::{
    Attempt, Class, ContainerId, NodeName, QueueName, Resources, State,
    event::{Event, What},
};

/// Room is lent only once it is really free.
pub(crate) fn check_charge(ledger: &Ledger, kept: &Kept) {
    if let Some(Container { sizes, .. }) = ledger.containers().get(&kept.id) {
        let is_covered = kept.applied.size.fits_in(sizes.charge()) && kept.applied.class >= sizes.booked();
        assert!(is_covered, "{kept:?} is charged only {sizes:?}");
    }
}

#[derive(Default)]
pub(crate) struct Watchdog {
    started: BTreeSet<ContainerId>,
    /// What each node had allocated, and its capacity, at the last check.
    allocated: BTreeMap<NodeName, (Resources, Resources)>,
    committed: BTreeMap<QueueName, [Resources; 2]>,
    /// The store has been rolled back, which voids the promises.
    pub is_restored: bool,
    pub starts: Vec<Attempt>,
}

impl Watchdog {
    /// `running` is all that runs on any machine, this container included.
    pub fn saw_start<'a>(&mut self, ledger: &Ledger, kept: &Kept, running: impl Iterator<Item = &'a Kept>) {
        let Kept { id, attempt: Attempt { job, index, .. }, .. } = *kept;
        self.starts.push(kept.attempt);
        if self.is_restored {
            return;
        }
        assert!(self.started.insert(id), "container {id} was started twice");
        assert!(
            ledger.includes(kept.mark) && id <= ledger.last_container(),
            "container {id} was told of before it was stored"
        );
        let has_succeeded = ledger.jobs().get(&job).is_some_and(|job| job.state_of(index) == State::Succeeded);
        assert!(!has_succeeded, "task {job}/{index} was run again after it had succeeded");
        let mut others = running.filter(|other| other.id != id);
        assert!(
            !kept.leased || !others.any(|other| (other.attempt.job, other.attempt.index) == (job, index)),
            "two attempts of {job}/{index} overlap"
        );
    }

    /// A reboot takes with it a start that was never reported, and nobody can know that there was one.
    pub fn pardon_unreported(&mut self, ledger: &Ledger, node: &NodeName) {
        let unreported =
            ledger.containers().values().filter(|container| container.node == *node && container.start.is_none());
        for container in unreported {
            self.started.remove(&container.id);
        }
    }

    /// A queue is above its maximum only because that was lowered.
    fn check_queues(&mut self, ledger: &Ledger, events: &[Event]) {
        let has_changed = events.iter().any(|event| matches!(event.what, What::QueueChanged { .. }));
        for name in ledger.queue_names().into_iter().filter(|name| has_changed || !ledger.queue(name).max.is_empty()) {
            // A reservation may count on the room of those who were preempted for it.
            let now = [
                ledger.charged(&name, Class::Guaranteed),
                ledger.committed(&name, None).minus(&ledger.leaving(&name, &[])),
            ];
            let before = self.committed.insert(name.clone(), now.clone()).unwrap_or_default();
            if has_changed {
                continue;
            }
            for (before, now) in before.iter().zip(&now) {
                assert!(
                    ledger.queue(&name).max.admit(before, &now.minus(before)),
                    "a commit took {name} past its maximum, to {now}"
                );
            }
        }
    }

    pub fn check(&mut self, ledger: &Ledger, events: &[Event]) {
        self.check_queues(ledger, events);
        for node in ledger.nodes().values() {
            let now = (node.allocated.clone(), node.capacity().clone());
            let (allocated, capacity) = self.allocated.insert(node.name.clone(), now).unwrap_or_default();
            // Within one batch, a placement may come before a fall in capacity, or between a rise and a fall.
            let changed = events.iter().filter_map(|event| match &event.what {
                What::NodeChanged { node: name, capacity, .. }
                | What::HoldEnded { node: name, capacity, .. }
                | What::CapacityChanged { node: name, capacity, .. }
                | What::NodeJoined { node: name, capacity, .. }
                    if *name == node.name =>
                {
                    Some(capacity)
                }
                _ => None,
            });
            let allowed =
                changed.fold(node.capacity().join(&allocated).join(&capacity), |most, capacity| most.join(capacity));
            assert!(node.allocated.fits_in(&allowed), "a commit overbooked {}: {}", node.name, node.allocated);
        }
        for open in ledger.jobs().values().flat_map(|job| job.asks.values()) {
            assert!(open.ask.max_parallel.is_none_or(|limit| open.placed <= limit.get()), "too many in parallel");
        }
    }
}
