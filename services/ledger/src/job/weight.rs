//! Roughly how much memory a job takes for what its owner has sent. The sum of that is limited for each user.

use neap_messages::{MasterKind, NodeName};

use super::{Job, PackedAsk};

/// A job has several sets of task indices, such as those that wait and those that have succeeded.
const COPIES_OF_INDICES: u64 = 6;

impl Job {
    /// To be called whenever the asks have changed.
    pub(crate) fn weigh(&mut self) {
        self.weight = weight_of(&self.spec.work);
        self.weight += self.options.annotation_bytes() as u64;
        self.weight += self.options.nodes.as_ref().map_or(0, |nodes| nodes.count() * size_of::<NodeName>()) as u64;
        self.weight += self.options.after_each.len() as u64 * self.spec.work.tasks.weight();
        // The built-in master asks only for what was submitted.
        if self.spec.master != MasterKind::Builtin {
            self.weight += self.asks.values().map(|open| weight_of(&open.ask)).sum::<u64>();
        }
    }
}

fn weight_of(ask: &PackedAsk) -> u64 {
    ask.launch.weight() as u64 + COPIES_OF_INDICES * ask.tasks.weight()
}
