//! What must hold at every moment of every run.

use std::collections::{BTreeMap, BTreeSet};

use neap_ledger::Ledger;
use neap_messages::{Attempt, ContainerId, NodeName, Resources};

#[derive(Default)]
pub(crate) struct Watchdog {
    started: BTreeSet<ContainerId>,
    /// What each node had allocated at the last check.
    allocated: BTreeMap<NodeName, Resources>,
    pub starts: Vec<Attempt>,
}

impl Watchdog {
    pub fn saw_start(&mut self, id: ContainerId, attempt: Attempt) {
        assert!(self.started.insert(id), "container {id} was started twice");
        self.starts.push(attempt);
    }

    /// A reboot takes with it a start that was never reported, and nobody can know that there was one.
    pub fn pardon_unreported(&mut self, ledger: &Ledger, node: &NodeName) {
        let unreported =
            ledger.containers().values().filter(|container| container.node == *node && container.start.is_none());
        unreported.for_each(|container| _ = self.started.remove(&container.id));
    }

    pub fn check(&mut self, ledger: &Ledger) {
        for node in ledger.nodes().values() {
            let before = self.allocated.insert(node.name.clone(), node.allocated.clone()).unwrap_or_default();
            let allowed = node.capacity().join(&before);
            assert!(node.allocated.fits_in(&allowed), "a commit overbooked {}: {}", node.name, node.allocated);
        }
        for standing in ledger.jobs().values().flat_map(|job| job.asks.values()) {
            assert!(
                standing.ask.max_parallel.is_none_or(|limit| standing.placed <= limit.get()),
                "too many in parallel"
            );
        }
    }
}
