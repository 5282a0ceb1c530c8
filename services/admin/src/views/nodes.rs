//! Describing nodes.

use std::collections::{BTreeMap, BTreeSet};

use neap_ledger::{Job, Node};
use neap_messages::{
    ContainerId, Indices, NodeName, Refusal, TaskIndex,
    admin::{NodePage, Nodes},
    capacity::{Change, Impact, Via},
    limits,
    node::{Heartbeat, NodeState},
    protection::{HeldBack, ProtectionState},
    upgrade::Capability,
    view::{NodeView, ReservationView},
};
use neap_policy::victims;

use super::{Views, page};

/// A page holds fewer nodes than it would jobs or tasks, because each node comes with its holds.
const NODES_PER_PAGE: usize = 64;

impl Views {
    pub fn nodes(&self, request: &Nodes) -> NodePage {
        let (nodes, next) = page(self.ledger().nodes().listed_from(request.from.as_ref()), NODES_PER_PAGE);
        let nodes = nodes.into_iter().map(|node| self.node_view(node)).collect();
        NodePage { nodes, next: next.map(|node| node.name.clone()) }
    }

    /// The last heartbeat of the node's present session. A node that is stopped or lost has none.
    pub(super) fn last_heartbeat(&self, node: &Node) -> Option<&Heartbeat> {
        if node.state != NodeState::Ready {
            return None;
        }
        self.heartbeats.get(&node.name).filter(|beat| node.is_in(beat.session))
    }

    pub fn node_view(&self, node: &Node) -> NodeView {
        let heartbeat = self.last_heartbeat(node);
        let machine = heartbeat.and_then(|beat| beat.machine.clone());
        let supply = &node.supply;
        let lending = &node.terms.lending;
        NodeView {
            capabilities: node.capabilities.clone(),
            protection: protection_of(node).cloned(),
            address: node.address.clone(),
            images: node.images.cached.len(),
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
            used: heartbeat.and_then(|beat| beat.used.clone()),
            foreign: machine.as_ref().map(|machine| machine.foreign.clone()),
            containers: node.containers.len(),
            machine,
            bandwidth: supply.bandwidth,
            holds: supply.holds.clone(),
            follow: lending.follows(),
            claimed: if lending.follows() { supply.claimed.clone() } else { None },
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
        let tenants =
            self.ledger().victim_candidates(node, |id| self.container_use.get(&id).map(|usage| usage.used.mem));
        let view = self.node_view(node);
        let mut impact = victims::impact(&node.supply, view.foreign.as_ref(), &terms.lending, change.grace, tenants);
        for victim in &mut impact.victims {
            victim.priority = self.ledger().priorities_of(&self.ledger().containers()[&victim.id]).own;
        }

        let used = view.used.unwrap_or_default().mem;
        let line = terms.lending.thresholds().reclaim.of(&impact.capacity).mem;
        if used > line && node.opportunistic.mem.0 > 0 {
            impact.warnings.push(format!(
                "tasks use {used}, which is above the reclaim line of {line}: opportunistic ones get no grace, and are evicted"
            ));
        }
        if node.state != NodeState::Ready {
            impact.warnings.push(format!("{} is {}, and will hear of this when it is back", node.name, node.state));
        }
        Ok(impact)
    }

    pub fn host_of(&self, job: &Job, index: TaskIndex) -> Option<&NodeName> {
        Some(&self.ledger().containers().get(&job.container_of(index)?)?.node)
    }

    pub fn hosts_of(&self, job: &Job) -> BTreeSet<&NodeName> {
        job.progress.tasks.keys().filter_map(|index| self.host_of(job, *index)).collect()
    }

    /// The containers of these tasks, or with `None` of the whole job.
    pub fn containers_by_node(&self, job: &Job, tasks: Option<&Indices>) -> BTreeMap<NodeName, Vec<ContainerId>> {
        let mut by_node: BTreeMap<NodeName, Vec<ContainerId>> = BTreeMap::new();
        for id in job.containers_among(tasks) {
            by_node.entry(self.ledger().containers()[&id].node.clone()).or_default().push(id);
        }
        by_node
    }

    /// Why one of the job's nodes slows its tasks, if one does. Of a large job, only the first tasks are looked at.
    pub(super) fn held_back(&self, job: &Job) -> Option<HeldBack> {
        job.containers(None).take(limits::PAGE_ITEMS).find_map(|id| {
            let container = &self.ledger().containers()[&id];
            if job.is_suspended(container.attempt.index) {
                return None;
            }
            let node = &self.ledger().nodes()[&container.node];
            HeldBack::on(&node.name, protection_of(node)?)
        })
    }
}

/// A node that has been rolled back to 0.1.0 no longer does what it last reported.
fn protection_of(node: &Node) -> Option<&ProtectionState> {
    if node.capabilities.contains(&Capability::PROTECTION) { node.protection.as_deref() } else { None }
}

/// The state that users see. The ledger keeps a node's drain apart from its state, and this combines the two.
pub(super) fn shown_state(node: &Node) -> NodeState {
    match (node.state, node.drain) {
        (NodeState::Ready, Some(_)) if node.containers.is_empty() => NodeState::Drained,
        (NodeState::Ready, Some(_)) => NodeState::Draining,
        (state, _) => state,
    }
}
