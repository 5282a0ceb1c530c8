//! Describing how far an upgrade has got, from the ledger and the schedulers' rosters.

use std::collections::BTreeMap;

use neap_ledger::Node;
use neap_messages::{
    NodeName, PeerName, limits,
    subject::Role,
    upgrade::{Announce, Build, Capability, Level, NodeVersions, Roster, ServiceVersion, UpgradeReport},
};

use super::{Views, nodes::shown_state, page};

/// A step names at most this many of the nodes that it is for.
const NAMES_PER_STEP: usize = 8;

/// What the schedulers answered when they were all asked for their rosters.
#[derive(Debug, Default)]
pub struct Rosters {
    pub answers: Vec<Roster>,
    /// How many refused the question, and so are of 0.1.0.
    pub old_schedulers: usize,
}

/// What is left to do on one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum NodeStep {
    UpgradeAgent,
    AwaitAnnouncement,
    AwaitEmptyNode,
    UpgradeKeeper,
}

impl Views {
    /// The names of one page of nodes, and the first of the next page.
    pub fn node_names(&self, from: Option<&NodeName>) -> (Vec<NodeName>, Option<NodeName>) {
        page(self.ledger().nodes().listed_from(from).map(|node| node.name.clone()), limits::PAGE_ITEMS)
    }

    /// `me` is this admin's name.
    pub fn upgrade_report(&self, me: &PeerName, rosters: &Rosters, nodes: &[NodeName]) -> UpgradeReport {
        let mut report = UpgradeReport::default();
        report.level = self.ledger().level();
        report.highest = Level::HIGHEST;
        report.services = self.service_versions(me, rosters);
        if report.level < report.highest {
            report.blockers = blockers(&report.services);
        }

        // The leader's answer goes in last, and so counts, because it is the one that the ledger follows.
        let mut answers: Vec<&Roster> = rosters.answers.iter().collect();
        answers.sort_by_key(|answer| answer.scheduler.leads);
        let announcements = answers.iter().flat_map(|answer| &answer.nodes);
        let announcements: BTreeMap<&NodeName, &Announce> = announcements.map(|(name, what)| (name, what)).collect();

        let mut steps: BTreeMap<NodeStep, Vec<&str>> = BTreeMap::new();
        for node in nodes.iter().filter_map(|name| self.ledger().nodes().get(name)) {
            let (versions, step) = node_versions(node, announcements.get(&node.name).copied());
            if versions.state.is_present()
                && let Some(step) = step
            {
                steps.entry(step).or_default().push(node.name.as_str());
            }
            report.nodes.push(versions);
        }
        report.node_steps = steps.into_iter().map(|(step, names)| describe(step, &names)).collect();
        report
    }

    fn service_versions(&self, me: &PeerName, rosters: &Rosters) -> Vec<ServiceVersion> {
        let mut named: BTreeMap<(Role, Option<PeerName>), ServiceVersion> = BTreeMap::new();
        for answer in &rosters.answers {
            for service in answer.services.iter().chain([&answer.scheduler]) {
                // A scheduler that has only just started may have heard a service speak, but not yet announce itself.
                let known = named.entry((service.role, service.name.clone())).or_insert_with(|| service.clone());
                if service.level > known.level {
                    *known = service.clone();
                }
            }
        }
        named.insert(
            (Role::Admin, Some(me.clone())),
            ServiceVersion::new(Role::Admin, Some(me.clone()), &Build::current()),
        );

        let mut services: Vec<ServiceVersion> =
            named.into_values().filter(|service| !self.is_own_planner(service)).collect();
        for _ in 0..rosters.old_schedulers {
            services.push(ServiceVersion::new(Role::Scheduler, None, &Build::unstated()));
        }
        services.sort_by_key(|service| service.role);
        services
    }

    /// A planner that somebody else wrote announces nothing. It does not read the journal, so no level is too high for it.
    fn is_own_planner(&self, service: &ServiceVersion) -> bool {
        if service.role != Role::Planner || service.level > Level::ONE {
            return false;
        }
        let ledger = self.ledger();
        // At a higher level, a built-in planner of 0.1.0 would have exited.
        ledger.level() > Level::ONE
            || ledger.queue_names().iter().any(|name| ledger.queue(name).planner == service.name)
    }
}

/// What must be done before the level can be raised.
fn blockers(services: &[ServiceVersion]) -> Vec<String> {
    let mut blockers = Vec::new();
    for service in services.iter().filter(|service| service.level < Level::HIGHEST) {
        blockers.push(match &service.name {
            Some(name) => format!("upgrade the {} {name}, which runs {}", service.role, service.version),
            None => format!("upgrade a {} that runs {}", service.role, service.version),
        });
    }
    // Only an upgraded scheduler hears the other services' announcements.
    let mut schedulers = services.iter().filter(|service| service.role == Role::Scheduler);
    if schedulers.any(|scheduler| scheduler.name.is_some()) {
        for role in [Role::Planner, Role::Master] {
            if !services.iter().any(|service| service.role == role) {
                blockers.push(format!("upgrade or start the {role}: none has stated its version"));
            }
        }
    }
    if blockers.is_empty() && !services.iter().any(|service| service.leads) {
        blockers.push("wait for a scheduler to lead, or start one".into());
    }
    blockers
}

fn node_versions(node: &Node, announce: Option<&Announce>) -> (NodeVersions, Option<NodeStep>) {
    let agent = node.profile.version.clone();
    let mut versions = NodeVersions::new(node.name.clone(), shown_state(node), agent, node.containers.len());
    let agent_is_behind = is_behind(&node.profile.version);
    let Some((announce, announced)) = announce
        .and_then(|announce| Some((announce, announce.node.as_ref()?)))
        .filter(|(_, announced)| announced.lives == node.profile.lives)
    else {
        versions.capabilities = node.capabilities.clone();
        return (versions, Some(if agent_is_behind { NodeStep::UpgradeAgent } else { NodeStep::AwaitAnnouncement }));
    };
    versions.keeper = Some(announced.keeper.version.clone());
    versions.capabilities = announce.node_capabilities();
    let step = if agent_is_behind {
        Some(NodeStep::UpgradeAgent)
    } else if !is_behind(&announced.keeper.version) {
        None
    } else if announced.keeper.capabilities.contains(&Capability::KEEPER_HANDOVER) {
        Some(NodeStep::UpgradeKeeper)
    } else {
        Some(NodeStep::AwaitEmptyNode)
    };
    (versions, step)
}

/// Whether `version` is older than this program's.
fn is_behind(version: &str) -> bool {
    let numbers = |version: &str| -> Vec<u64> { version.split('.').map_while(|part| part.parse().ok()).collect() };
    numbers(version) < numbers(&Build::current().version)
}

fn describe(step: NodeStep, names: &[&str]) -> String {
    let mut nodes = names[..names.len().min(NAMES_PER_STEP)].join(", ");
    if names.len() > NAMES_PER_STEP {
        nodes += &format!(" and {} more", names.len() - NAMES_PER_STEP);
    }
    match step {
        NodeStep::UpgradeAgent => format!("upgrade the agent on {nodes}"),
        NodeStep::AwaitAnnouncement => {
            format!("wait to hear of the keeper on {nodes}: no scheduler knows its version yet")
        }
        NodeStep::AwaitEmptyNode => {
            format!(
                "wait for the tasks on {nodes} to end, or drain: a keeper of 0.1.0 is replaced when its node is empty"
            )
        }
        NodeStep::UpgradeKeeper => {
            format!("upgrade the keeper on {nodes}: install neap where the keeper was started from")
        }
    }
}
