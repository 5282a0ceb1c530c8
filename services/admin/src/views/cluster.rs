//! Sums over the whole cluster.

use std::cmp::Reverse;

use neap_ledger::Node;
use neap_messages::{
    Class, Resources,
    node::NodeState,
    view::{ClusterView, Levels},
};

use super::{Views, nodes::shown_state};

const BUSIEST_SHOWN: usize = 20;
/// Nodes are ordered by their use in this many steps, so that small changes do not shuffle the list.
const USE_STEPS: f64 = 10.0;

impl Views {
    pub fn overview(&self) -> ClusterView {
        let busiest = self.busiest_first().into_iter().take(BUSIEST_SHOWN).map(|node| self.node_view(node)).collect();
        ClusterView { busiest, ..self.totals() }
    }

    /// The overview without the busiest nodes.
    pub fn totals(&self) -> ClusterView {
        let mut view = ClusterView::default();
        for node in self.ledger().nodes().values() {
            *view.nodes.entry(shown_state(node)).or_default() += 1;
            view.levels = view.levels.plus(&self.levels(node));
        }
        for job in self.ledger().jobs().values().filter(|job| job.ended.is_none()) {
            view.jobs += 1;
            view.tasks = view.tasks.plus(&job.counts());
        }
        view
    }

    /// How a node's CPU and memory are divided. Every level is zero for a node that is stopped or lost.
    pub fn levels(&self, node: &Node) -> Levels {
        if node.state != NodeState::Ready {
            return Levels::default();
        }
        let heartbeat = self.last_heartbeat(node);
        let used = heartbeat.and_then(|beat| beat.used.clone()).unwrap_or_default();
        Levels {
            physical: node.supply.physical.clone(),
            capacity: node.capacity().clone(),
            foreign: heartbeat.and_then(|beat| Some(beat.machine.as_ref()?.foreign.clone())).unwrap_or_default(),
            allocated: node.allocated.clone(),
            harvested: self.opportunistic_use(node).meet(&used),
            used,
        }
    }

    fn opportunistic_use(&self, node: &Node) -> Resources {
        // Most nodes have no opportunistic work, and their containers need not be looked at.
        if node.opportunistic == Resources::default() {
            return Resources::default();
        }
        node.containers
            .values()
            .filter(|id| self.ledger().containers()[id].sizes.applied().class == Class::Opportunistic)
            .filter_map(|id| self.container_use.get(id))
            .map(|usage| &usage.used)
            .sum()
    }

    /// All nodes, the busiest first. Nodes whose use is unknown come last.
    pub fn busiest_first(&self) -> Vec<&Node> {
        let mut nodes: Vec<&Node> = self.ledger().nodes().values().collect();
        nodes.sort_by_cached_key(|node| {
            let used = self.last_heartbeat(node).and_then(|beat| beat.used.as_ref());
            let step = used.map(|used| (USE_STEPS * used.dominant_share(node.capacity()).min(1.0)) as u8);
            Reverse(step)
        });
        nodes
    }
}
