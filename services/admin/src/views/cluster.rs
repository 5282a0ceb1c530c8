//! Sums over the whole cluster.

use std::{cmp::Reverse, collections::BTreeMap};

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

/// What the nodes of one machine say about it.
#[derive(Default)]
struct Machine {
    physical: Resources,
    /// The use of all its programs, if a node measures that. To each node, the tasks of the others are foreign.
    all_use: Option<Resources>,
    tasks_use: Resources,
}

impl Views {
    pub fn overview(&self) -> ClusterView {
        let busiest = self.busiest_first().into_iter().take(BUSIEST_SHOWN).map(|node| self.node_view(node)).collect();
        ClusterView { busiest, ..self.totals() }
    }

    /// The overview without the busiest nodes.
    pub fn totals(&self) -> ClusterView {
        let mut view = ClusterView { levels: self.cluster_levels(), ..ClusterView::default() };
        for node in self.ledger().nodes().values() {
            *view.nodes.entry(shown_state(node)).or_default() += 1;
        }
        for job in self.ledger().jobs().values().filter(|job| job.ended.is_none()) {
            view.jobs += 1;
            view.tasks = view.tasks.plus(&job.counts());
        }
        view
    }

    /// The sum of the nodes' levels, in which a machine with several nodes has its size and its other programs counted once.
    pub fn cluster_levels(&self) -> Levels {
        let mut sum = Levels::default();
        let mut machines: BTreeMap<u64, Machine> = BTreeMap::new();
        for node in self.ledger().nodes().values().filter(|node| node.state == NodeState::Ready) {
            let levels = self.levels(node);
            let Some(identity) = self.machine_of(node) else {
                sum = sum.plus(&levels);
                continue;
            };
            let machine = machines.entry(identity).or_default();
            machine.physical = machine.physical.join(&levels.physical);
            machine.tasks_use += &levels.used;
            if self.last_heartbeat(node).is_some_and(|beat| beat.machine.is_some()) {
                let all_use = levels.foreign.plus(&levels.used);
                machine.all_use = Some(machine.all_use.as_ref().map_or(all_use.clone(), |other| other.meet(&all_use)));
            }
            sum = sum.plus(&Levels { physical: Resources::default(), foreign: Resources::default(), ..levels });
        }
        for machine in machines.into_values() {
            sum.physical += &machine.physical;
            sum.foreign += &machine.all_use.unwrap_or_default().minus(&machine.tasks_use);
        }
        sum
    }

    /// A number that is the same for the nodes of one machine. A load also tells apart the nodes that run in cgroups with
    /// memory limits of their own.
    fn machine_of(&self, node: &Node) -> Option<u64> {
        const UNKNOWN_BOOT: u64 = 0;
        let boot = node.profile.lives.machine;
        if boot == UNKNOWN_BOOT {
            return None;
        }
        let load = self.last_heartbeat(node).and_then(|beat| beat.load.as_ref());
        Some(load.map_or(boot, |load| load.machine))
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
