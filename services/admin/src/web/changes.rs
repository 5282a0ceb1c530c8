//! The latest changes of capacity, which the charts mark.

use std::collections::VecDeque;

use neap_messages::{NodeName, Resources, Timestamp, event::What};
use serde::Serialize;

const CHANGES_KEPT: usize = 16;

#[derive(Clone, Serialize)]
pub struct Change {
    pub time: Timestamp,
    pub node: NodeName,
    pub cause: Cause,
    pub from: Resources,
    pub to: Resources,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Cause {
    #[serde(rename = "settings changed")]
    Settings,
    #[serde(rename = "hold taken")]
    HoldTaken,
    #[serde(rename = "hold ended")]
    HoldEnded,
    /// The node has measured another size of its machine, or other use by the machine's other programs.
    #[serde(rename = "measured anew")]
    Measured,
}

/// For an event that can change a node's capacity: the node, the cause, and the capacity afterwards.
pub fn capacity_after(what: &What) -> Option<(&NodeName, Cause, &Resources)> {
    match what {
        What::NodeChanged { node, capacity, .. } => Some((node, Cause::Settings, capacity)),
        What::HoldTaken { node, capacity, .. } => Some((node, Cause::HoldTaken, capacity)),
        What::HoldEnded { node, capacity, .. } => Some((node, Cause::HoldEnded, capacity)),
        What::CapacityChanged { node, capacity, .. } => Some((node, Cause::Measured, capacity)),
        _ => None,
    }
}

/// Oldest first.
#[derive(Default)]
pub struct Changes(VecDeque<Change>);

impl Changes {
    /// A node that follows its machine's use changes often, so what was measured gives way before what somebody did.
    pub fn push(&mut self, change: Change) {
        if self.0.len() == CHANGES_KEPT {
            let oldest_measured = self.0.iter().position(|kept| kept.cause == Cause::Measured);
            self.0.remove(oldest_measured.unwrap_or(0));
        }
        self.0.push_back(change);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Change> {
        self.0.iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn change(cause: Cause) -> Change {
        let node = "node-1".parse().unwrap();
        Change { time: Timestamp::default(), node, cause, from: Resources::default(), to: Resources::default() }
    }

    #[test]
    fn measurements_are_bounded_and_do_not_push_out_what_somebody_did() {
        let mut changes = Changes::default();
        changes.push(change(Cause::Settings));
        for _ in 0..100 {
            changes.push(change(Cause::Measured));
        }
        assert_eq!(changes.iter().count(), CHANGES_KEPT);
        assert_eq!(changes.iter().next().unwrap().cause, Cause::Settings);
    }
}
