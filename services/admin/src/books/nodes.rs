//! Describing nodes.

use std::collections::BTreeSet;

use neap_ledger::{Job, Node};
use neap_messages::{
    NodeName, Refusal, TaskIndex,
    admin::{NodePage, Nodes},
    capacity::{Change, Impact, Via},
    node::{Heartbeat, NodeState},
    view::{NodeView, ReservationView},
};

use super::{Books, page};

/// Fewer than of other things, since a node comes with its holds.
const NODES_PER_PAGE: usize = 64;

impl Books {
    pub fn nodes(&self, request: &Nodes) -> NodePage {
        let (nodes, next) = page(self.ledger().nodes().listed_from(request.from.as_ref()), NODES_PER_PAGE);
        let nodes = nodes.into_iter().map(|node| self.node_view(node)).collect();
        NodePage { nodes, next: next.map(|node| node.name.clone()) }
    }

    pub(super) fn measured(&self, node: &Node) -> Option<&Heartbeat> {
        self.node_use.get(&node.name).filter(|beat| node.state == NodeState::Ready && node.is_in(beat.session))
    }

    pub fn node_view(&self, node: &Node) -> NodeView {
        let measured = self.measured(node);
        let machine = measured.and_then(|beat| beat.machine.clone());
        let (supply, lending) = (&node.supply, &node.terms.lending);
        NodeView {
            capabilities: Default::default(),
            name: node.name.clone(),
            state: shown_state(node),
            version: node.profile.version.clone(),
            isolation: node.profile.isolation,
            labels: lending.labels.iter().filter_map(|(key, value)| Some((key.clone(), value.clone()?))).collect(),
            physical: supply.physical.clone(),
            offered: node.offered(),
            held: supply.held(),
            capacity: node.capacity().clone(),
            allocated: node.allocated.clone(),
            reserved: node.kept(),
            reservation: node.reserved.as_ref().map(|reserved| ReservationView {
                job: reserved.job,
                index: reserved.index,
                wants: reserved.wants.clone(),
            }),
            opportunistic: node.opportunistic.clone(),
            thresholds: lending.thresholds(),
            headroom: self.loads.headroom(self.ledger(), node),
            harvest: node.harvest,
            used: measured.and_then(|beat| beat.used.clone()),
            foreign: machine.as_ref().map(|machine| machine.foreign.clone()),
            containers: node.containers.len(),
            machine,
            bandwidth: supply.bandwidth,
            holds: supply.holds.clone(),
            follow: lending.follows(),
            claimed: supply.claimed.clone().filter(|_| lending.follows()),
            margin: lending.margin(&supply.physical),
            floor: lending.floor(&supply.physical),
            yielding: supply.yielding,
            default_grace: lending.default_grace(),
            file_problem: supply.file_problem.clone(),
            set_aside: node.set_aside.clone(),
        }
    }

    /// What a change would do if it were made now.
    pub fn impact(&self, node: &NodeName, change: &Change) -> Result<Impact, Refusal> {
        let node = self.ledger().node(node)?;
        let terms = node.terms.changed(change, &node.supply.configured, Via::Scheduler, None)?;
        let tenants = self.ledger().tenants(node, |id| self.container_use.get(&id).map(|usage| usage.used.mem));
        let foreign = self.node_view(node).foreign;
        let mut impact = Impact::of(&node.supply, foreign.as_ref(), &terms.lending, change.grace, tenants);
        let (used, line) = (
            self.node_view(node).used.unwrap_or_default().mem,
            terms.lending.thresholds().reclaim.of(&impact.capacity).mem,
        );
        let evicts = used > line && node.opportunistic.mem.0 > 0;
        impact.warnings.extend(evicts.then(|| {
            format!("tasks use {used}, which is above the reclaim line of {line}: opportunistic ones get no grace, and are evicted")
        }));
        let away = node.state != NodeState::Ready;
        impact
            .warnings
            .extend(away.then(|| format!("{} is {}, and will hear of this when it is back", node.name, node.state)));
        Ok(impact)
    }

    pub fn host_of(&self, job: &Job, index: TaskIndex) -> Option<&NodeName> {
        Some(&self.ledger().containers().get(&job.container_of(index)?)?.node)
    }

    pub fn hosts_of(&self, job: &Job) -> BTreeSet<&NodeName> {
        job.tasks.keys().filter_map(|index| self.host_of(job, *index)).collect()
    }
}

pub(super) fn shown_state(node: &Node) -> NodeState {
    match (node.state, node.drain) {
        (NodeState::Ready, Some(_)) if node.containers.is_empty() => NodeState::Drained,
        (NodeState::Ready, Some(_)) => NodeState::Draining,
        (state, _) => state,
    }
}
