//! Containers that the scheduler holds back: a gang's members, and tasks with ports. [`neap_messages::gang`] has the steps.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use neap_messages::{
    ContainerId, Moment, Now, PortName,
    gang::{Accept, Ports},
    limits,
    node::{Assignment, AssignmentsWithOptions, Session, Status},
};

use super::Agent;
use crate::agent::{Effect, containers::Phase};

const REPEAT_AFTER: Duration = Duration::from_millis(400);

/// How far a container that is held back has got.
enum Step {
    /// It cannot start yet. It will need ports with these names.
    Preparing(Vec<PortName>),
    FindingPorts,
    /// `told` is when the scheduler was last told.
    Accepted {
        ports: Ports,
        told: Option<Moment>,
    },
    /// The scheduler knows that, and waits for the nodes of the gang's other members.
    Confirmed,
}

#[derive(Default)]
pub(super) struct Acceptance {
    held: BTreeMap<ContainerId, Step>,
    /// The ports of each container that has not ended. It may not be listening on them yet.
    ports: BTreeMap<ContainerId, Ports>,
}

impl Acceptance {
    /// For a container that could start now. Says whether it is held back, and if so, sees to its acceptance.
    pub(super) fn accept_if_held(&mut self, id: ContainerId, effects: &mut Vec<Effect>) -> bool {
        let Some(step) = self.held.get_mut(&id) else { return false };
        match step {
            Step::Preparing(names) if names.is_empty() => *step = Step::Accepted { ports: Ports::new(), told: None },
            Step::Preparing(names) => {
                effects.push(Effect::FindPorts { id, names: names.clone() });
                *step = Step::FindingPorts;
            }
            Step::FindingPorts | Step::Accepted { .. } | Step::Confirmed => {}
        }
        true
    }

    pub(super) fn forget(&mut self, id: ContainerId) {
        self.held.remove(&id);
        self.ports.remove(&id);
    }
}

impl Agent {
    /// Takes from a page whether a container is held back, and what it is to be told when it starts.
    pub(super) fn note_acceptance(&mut self, assignment: &Assignment, page: &AssignmentsWithOptions) {
        let id = assignment.id;
        if self.containers.all().get(&id).is_none_or(|local| local.is_over()) {
            return;
        }
        let endpoint = page.endpoints.iter().find(|(other, _)| *other == id).map(|(_, endpoint)| endpoint);
        if let Some(endpoint) = endpoint {
            self.acceptance.ports.insert(id, endpoint.ports.clone());
        }
        if !self.containers.waiting().contains(&id) {
            return;
        }
        match (page.held.iter().find(|(other, _)| *other == id), endpoint) {
            (Some((_, names)), None) => _ = self.acceptance.held.entry(id).or_insert(Step::Preparing(names.clone())),
            (Some(_), Some(_)) => _ = self.acceptance.held.insert(id, Step::Confirmed),
            (None, None) => {}
            (None, Some(endpoint)) => {
                self.acceptance.held.remove(&id);
                let peers = page.peers.iter().find(|(job, _)| *job == assignment.attempt.job);
                self.containers.edit(id, |local| {
                    if let Phase::Waiting(order) = &mut local.phase {
                        order.endpoint = Some(endpoint.clone());
                        order.peers = peers.map(|(_, peers)| peers.clone());
                        local.gang_size = order.gang_size();
                    }
                });
            }
        }
    }

    /// The ports that containers have been given. An [`Effect::FindPorts`] must find others.
    pub fn ports_in_use(&self) -> BTreeSet<u16> {
        self.acceptance.ports.values().flat_map(Ports::values).copied().collect()
    }

    /// Takes the outcome of an [`Effect::FindPorts`].
    pub fn ports_found(&mut self, id: ContainerId, found: Result<Ports, String>, now: Now) -> Vec<Effect> {
        self.step(now, |agent| {
            let Some(step @ Step::FindingPorts) = agent.acceptance.held.get_mut(&id) else { return };
            match found {
                Ok(ports) => {
                    agent.acceptance.ports.insert(id, ports.clone());
                    *step = Step::Accepted { ports, told: None };
                }
                Err(note) => agent.set_status(id, Status::Faulted { note }),
            }
        })
    }

    pub(super) fn send_acceptances_if_due(&mut self, session: Session) {
        let now = self.now.mono;
        let mut due = Vec::new();
        for (id, step) in &mut self.acceptance.held {
            if let Step::Accepted { ports, told } = step
                && told.is_none_or(|told| now.since(told) >= REPEAT_AFTER)
                && due.len() < limits::PAGE_ITEMS
            {
                *told = Some(now);
                due.push((*id, ports.clone()));
            }
        }
        if !due.is_empty() {
            self.effects.push(Effect::Accept(Accept::new(session, due)));
        }
    }
}
