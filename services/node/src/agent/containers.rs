//! The node's own books: its containers, and the room that they take.

use std::collections::{BTreeMap, BTreeSet};

use neap_messages::{Attempt, ContainerId, Resources, Timestamp, capacity::Tenant, node::Status};

use crate::protocol::Order;

pub struct Local {
    pub attempt: Attempt,
    pub size: Resources,
    pub phase: Phase,
    /// The scheduler has mentioned it in this session.
    pub wanted: bool,
    pub priority: i32,
    /// It has been told to stop.
    pub stopping: bool,
    pub preempt_at: Option<Timestamp>,
}

pub enum Phase {
    /// Not yet with the keeper: it lacks its line, or stale containers still hold its room.
    Held(Order),
    Starting,
    Known(Status),
}

impl Local {
    pub fn new(attempt: Attempt, priority: i32, size: Resources, phase: Phase, wanted: bool) -> Self {
        Self { attempt, size, phase, wanted, priority, stopping: false, preempt_at: None }
    }

    pub fn status(&self) -> Option<&Status> {
        match &self.phase {
            Phase::Held(_) | Phase::Starting => None,
            Phase::Known(status) => Some(status),
        }
    }

    pub fn is_over(&self) -> bool {
        self.status().is_some_and(Status::is_over)
    }

    fn is_held(&self) -> bool {
        matches!(self.phase, Phase::Held(_))
    }
}

#[derive(Default)]
pub struct Containers {
    all: BTreeMap<ContainerId, Local>,
    held: BTreeSet<ContainerId>,
    /// The room of those that the scheduler wants.
    promised: Resources,
    /// The room of those that the keeper has, wanted or not.
    occupied: Resources,
}

impl Containers {
    pub fn all(&self) -> &BTreeMap<ContainerId, Local> {
        &self.all
    }

    pub fn held(&self) -> &BTreeSet<ContainerId> {
        &self.held
    }

    pub fn promised(&self) -> &Resources {
        &self.promised
    }

    pub fn occupied(&self) -> &Resources {
        &self.occupied
    }

    /// Those with the keeper that have not been told to stop.
    pub fn tenants(&self) -> Vec<Tenant> {
        let staying = self.all.iter().filter(|(_, local)| !(local.is_held() || local.is_over() || local.stopping));
        staying
            .map(|(id, local)| Tenant {
                id: *id,
                attempt: local.attempt,
                priority: local.priority,
                size: local.size.clone(),
            })
            .collect()
    }

    pub fn insert(&mut self, id: ContainerId, local: Local) {
        self.tally(&local, Resources::plus);
        self.held.extend(local.is_held().then_some(id));
        self.all.insert(id, local);
    }

    pub fn remove(&mut self, id: ContainerId) -> Option<Local> {
        self.held.remove(&id);
        self.all.remove(&id).inspect(|local| self.tally(local, Resources::minus))
    }

    pub fn edit<T>(&mut self, id: ContainerId, change: impl FnOnce(&mut Local) -> T) -> Option<T> {
        let mut local = self.remove(id)?;
        let result = change(&mut local);
        self.insert(id, local);
        Some(result)
    }

    fn tally(&mut self, local: &Local, op: fn(&Resources, &Resources) -> Resources) {
        if local.wanted && !local.is_over() {
            self.promised = op(&self.promised, &local.size);
        }
        if !local.is_held() && !local.is_over() {
            self.occupied = op(&self.occupied, &local.size);
        }
    }
}
