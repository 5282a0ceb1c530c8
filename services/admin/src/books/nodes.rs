//! Describing nodes.

use std::{collections::BTreeSet, ops::Bound};

use neap_ledger::{Job, Node};
use neap_messages::{
    NodeName, Resources, TaskIndex,
    admin::{NodePage, Nodes},
    limits,
    node::NodeState,
    view::NodeView,
};

use super::{Books, page};

impl Books {
    pub fn nodes(&self, request: &Nodes) -> NodePage {
        let from = request.from.as_ref().map_or(Bound::Unbounded, Bound::Included);
        let listed = self.ledger().nodes().range::<NodeName, _>((from, Bound::Unbounded)).map(|(_, node)| node);
        let (nodes, next) = page(listed, limits::PAGE_ITEMS);
        let nodes = nodes.into_iter().map(|node| self.node_view(node)).collect();
        NodePage { nodes, next: next.map(|node| node.name.clone()) }
    }

    fn node_view(&self, node: &Node) -> NodeView {
        let is_current = |session| node.state == NodeState::Ready && node.is_in(session);
        let used = self.node_use.get(&node.name).filter(|(session, _)| is_current(*session));
        NodeView {
            name: node.name.clone(),
            state: node.state,
            version: node.profile.version.clone(),
            isolation: node.profile.isolation,
            physical: node.profile.physical.clone(),
            offered: node.profile.offered.clone(),
            held: Resources::default(),
            capacity: node.capacity().clone(),
            allocated: node.allocated.clone(),
            reserved: Resources::default(),
            opportunistic: Resources::default(),
            used: used.map(|(_, used)| used.clone()),
            foreign: None,
            containers: node.containers.len(),
        }
    }

    fn host_of(&self, job: &Job, index: TaskIndex) -> Option<&NodeName> {
        Some(&self.ledger().containers().get(&job.container_of(index)?)?.node)
    }

    pub fn hosts_of(&self, job: &Job) -> BTreeSet<&NodeName> {
        job.tasks.keys().filter_map(|index| self.host_of(job, *index)).collect()
    }
}
