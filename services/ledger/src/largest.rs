//! The most memory that a task could have on one node.
//!
//! A planner asks this for every waiting job in a round. So the largest node is remembered until the next record.

use std::sync::OnceLock;

use neap_messages::{Memory, NodeName};

use crate::{Ledger, Need, Node};

/// Mostly any node has enough, and the largest need not be found.
const NODES_TRIED_FIRST: usize = 8;

#[derive(Clone, Copy)]
pub(crate) enum Measure {
    Offered,
    /// What is free once every task has ended that will end by itself.
    BesideLasting,
}

impl Measure {
    fn of(self, node: &Node) -> Memory {
        match self {
            Self::Offered => node.offered().mem,
            Self::BesideLasting => node.beside_lasting(),
        }
    }
}

/// The largest node by each measure, once somebody has asked.
#[derive(Clone, Debug, Default)]
pub(crate) struct LargestNodes {
    offered: OnceLock<Option<NodeName>>,
    beside_lasting: OnceLock<Option<NodeName>>,
}

/// What has been asked is no part of a ledger's state.
impl PartialEq for LargestNodes {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Ledger {
    /// The most that any usable node has, or any amount from `enough` up. `None` if no node is usable.
    pub(crate) fn most_on_one_node(
        &self,
        need: &Need,
        measure: Measure,
        enough: Memory,
        is_usable: impl Fn(&Node) -> bool,
    ) -> Option<Memory> {
        let measured = |node: &Node| if is_usable(node) { Some(measure.of(node)) } else { None };
        if let Some(name) = need.node {
            return measured(self.nodes.get(name)?);
        }
        let first_few = self.nodes.values().take(NODES_TRIED_FIRST);
        if let Some(amount) = first_few.filter_map(measured).find(|amount| *amount >= enough) {
            return Some(amount);
        }
        let remembered = match measure {
            Measure::Offered => &self.index.largest.offered,
            Measure::BesideLasting => &self.index.largest.beside_lasting,
        };
        let find_largest = || self.nodes.values().max_by_key(|node| measure.of(node)).map(|node| node.name.clone());
        let largest = &self.nodes[remembered.get_or_init(find_largest).as_ref()?];
        measured(largest).or_else(|| self.nodes.values().filter_map(measured).max())
    }
}
