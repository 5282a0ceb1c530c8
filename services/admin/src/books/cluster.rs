//! Sums over the whole cluster.

use neap_ledger::Node;
use neap_messages::{
    Class, Resources,
    node::NodeState,
    view::{ClusterView, Levels},
};

use super::{Books, nodes::shown_state};

const BUSIEST: usize = 20;

impl Books {
    pub fn overview(&self) -> ClusterView {
        let busiest = self.by_use().into_iter().take(BUSIEST).map(|node| self.node_view(node)).collect();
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
            (view.jobs, view.tasks) = (view.jobs + 1, view.tasks.plus(&job.counts()));
        }
        view
    }

    /// A node that is away has nothing.
    pub fn levels(&self, node: &Node) -> Levels {
        if node.state != NodeState::Ready {
            return Levels::default();
        }
        let measured = self.measured(node);
        let used = measured.and_then(|beat| beat.used.clone()).unwrap_or_default();
        let guests = node.containers.values().filter(|id| {
            node.opportunistic != Resources::default()
                && self.ledger().containers()[id].sizes.applied().class == Class::Opportunistic
        });
        let harvested: Resources = guests.filter_map(|id| self.container_use.get(id)).map(|usage| &usage.used).sum();
        Levels {
            physical: node.supply.physical.clone(),
            capacity: node.capacity().clone(),
            foreign: measured.and_then(|beat| Some(beat.machine.as_ref()?.foreign.clone())).unwrap_or_default(),
            allocated: node.allocated.clone(),
            harvested: harvested.meet(&used),
            used,
        }
    }

    /// The busiest first, in steps of a tenth, so that the order holds still.
    pub fn by_use(&self) -> Vec<&Node> {
        let mut nodes: Vec<&Node> = self.ledger().nodes().values().collect();
        nodes.sort_by_cached_key(|node| {
            let used = self.measured(node).and_then(|beat| beat.used.as_ref());
            used.map_or(1, |used| (-10.0 * used.dominant_share(node.capacity()).min(1.0)) as i8)
        });
        nodes
    }
}
