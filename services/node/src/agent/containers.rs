//! The node's own books: its containers, and the room that the guaranteed ones take.

use std::collections::{BTreeMap, BTreeSet};

use neap_messages::{
    Attempt, Class, ContainerId, Cpu, Memory, Resources, Timestamp, UserName, Version,
    capacity::Tenant,
    journal::Mark,
    node::{Grant, Origin, Status, Usage},
    resize::Applied,
};
use neap_policy::sizes;

use crate::protocol::{Kept, Order};

/// More would not fit in an environment variable.
const MOST_GPUS: u64 = 10_000;

pub struct Local {
    pub attempt: Attempt,
    /// The latest that it has been started with, or that has been passed on to the keeper.
    pub grant: Grant,
    pub applied: Applied,
    /// The most that the keeper may be enforcing: the applied size, and every grant since.
    pub charge: Resources,
    pub owner: UserName,
    pub submitted: Timestamp,
    pub mark: Mark,
    pub leased: bool,
    pub gpus: Vec<u32>,
    pub phase: Phase,
    /// The scheduler has mentioned it in this session.
    pub wanted: bool,
    pub priority: i32,
    /// It has been told to stop.
    pub stopping: bool,
    pub preempt_at: Option<Timestamp>,
}

pub enum Phase {
    /// Not yet with the keeper: it lacks its inputs, or stale containers still hold its room.
    Held(Order),
    Starting,
    Known(Status),
}

impl Local {
    pub fn held(order: Order) -> Self {
        Self { wanted: true, ..Self::new(Kept::new(&order), Phase::Held(order)) }
    }

    pub fn adopted(kept: Kept) -> Self {
        let phase = kept.status.clone().map_or(Phase::Starting, Phase::Known);
        Self::new(kept, phase)
    }

    fn new(kept: Kept, phase: Phase) -> Self {
        let Kept { attempt, priority, owner, submitted, mark, leased, grant, applied, gpus, .. } = kept;
        let charge =
            if applied.version == grant.version { applied.size.clone() } else { applied.size.join(&grant.size) };
        Self {
            attempt,
            grant,
            applied,
            charge,
            owner,
            submitted,
            mark,
            leased,
            gpus,
            phase,
            wanted: false,
            priority,
            stopping: false,
            preempt_at: None,
        }
    }

    pub fn status(&self) -> Option<&Status> {
        match &self.phase {
            Phase::Held(_) | Phase::Starting => None,
            Phase::Known(status) => Some(status),
        }
    }

    /// A demotion counts once the keeper has carried it out.
    pub fn booked(&self) -> Class {
        if self.applied.class == Class::Guaranteed { Class::Guaranteed } else { self.grant.class }
    }

    pub fn origin(&self) -> Origin {
        let grant = Grant { size: self.charge.clone(), class: self.booked(), ..self.grant.clone() };
        let Self { mark, submitted, attempt, leased, .. } = *self;
        Origin { mark, owner: self.owner.clone(), submitted, attempt, grant, leased }
    }

    pub fn is_over(&self) -> bool {
        self.status().is_some_and(Status::is_over)
    }

    /// It is with the keeper, and has not been told to stop.
    pub fn is_staying(&self) -> bool {
        !(self.is_held() || self.is_over() || self.stopping)
    }

    /// Nothing has happened to it but its start.
    pub fn is_as_placed(&self) -> bool {
        let placed = Applied::new(Version(0), self.grant.size.clone(), self.grant.class);
        !self.is_over() && self.preempt_at.is_none() && self.applied == placed
    }

    fn is_held(&self) -> bool {
        matches!(self.phase, Phase::Held(_))
    }

    /// What it holds beyond its charge, while it is paused.
    fn overshoot(&self) -> Resources {
        Resources::new(Cpu(0), self.applied.pause.map(|pause| pause.used).unwrap_or_default()).minus(&self.charge)
    }
}

#[derive(Default)]
pub struct Containers {
    all: BTreeMap<ContainerId, Local>,
    held: BTreeSet<ContainerId>,
    /// Those that the scheduler wants, and that run only as long as it keeps saying so.
    leased: BTreeSet<ContainerId>,
    /// The room of those that the scheduler wants.
    promised: Resources,
    /// The room of those that the keeper has, wanted or not.
    occupied: Resources,
    overshoot: Resources,
    used: BTreeMap<ContainerId, Memory>,
    /// What running guaranteed containers use beyond their sizes, as last measured.
    pub unbooked: Resources,
}

impl Containers {
    pub fn all(&self) -> &BTreeMap<ContainerId, Local> {
        &self.all
    }

    pub fn held(&self) -> &BTreeSet<ContainerId> {
        &self.held
    }

    pub fn leased(&self) -> &BTreeSet<ContainerId> {
        &self.leased
    }

    pub fn promised(&self) -> &Resources {
        &self.promised
    }

    pub fn occupied(&self) -> &Resources {
        &self.occupied
    }

    /// What is occupied, and what paused containers hold beyond that.
    pub fn taken(&self) -> Resources {
        self.occupied.plus(&self.overshoot)
    }

    pub fn measured(&mut self, containers: &[Usage]) {
        self.used = containers.iter().map(|usage| (usage.id, usage.used.mem)).collect();
        let beyond = |(id, local): (_, &Local)| Some(self.used.get(id)?.0.saturating_sub(local.charge.mem.0));
        let running = self.staying(Class::Guaranteed).filter(|(_, local)| local.applied.pause.is_none());
        self.unbooked.mem = Memory(running.filter_map(beyond).sum());
    }

    pub fn tenants(&self) -> Vec<Tenant> {
        let tenant = |(&id, local): (&ContainerId, &Local)| Tenant {
            id,
            attempt: local.attempt,
            priority: local.priority,
            size: local.charge.plus(&local.overshoot()),
            least: sizes::tightest(&local.grant.range, &local.charge, self.used.get(&id).copied())
                .plus(&local.overshoot()),
        };
        self.staying(Class::Guaranteed).map(tenant).collect()
    }

    /// The lowest device indices that no container has, as many as `size` needs. `None` on a node without any.
    pub fn free_gpus(&self, size: &Resources, capacity: &Resources) -> Option<Vec<u32>> {
        let (gpu, _) = capacity.counted.iter().find(|(name, _)| name.as_str() == "gpu")?;
        let live = self.all.values().filter(|local| !local.is_over());
        let taken: BTreeSet<u32> = live.flat_map(|local| local.gpus.iter().copied()).collect();
        Some((0..).filter(|index| !taken.contains(index)).take(size.count(gpu).min(MOST_GPUS) as usize).collect())
    }

    pub fn guests(&self) -> Vec<ContainerId> {
        self.staying(Class::Opportunistic).map(|(id, _)| *id).collect()
    }

    fn staying(&self, class: Class) -> impl Iterator<Item = (&ContainerId, &Local)> {
        self.all.iter().filter(move |(_, local)| local.is_staying() && local.booked() == class)
    }

    /// The memory that all of them use, if any is opportunistic. That is in no sum of sizes.
    pub fn use_with_guests(&self) -> Resources {
        let live = || self.all.iter().filter(|(_, local)| !local.is_over());
        let has_guests = live().any(|(_, local)| local.booked() == Class::Opportunistic);
        let used = live().filter_map(|(id, _)| self.used.get(id)).filter(|_| has_guests);
        Resources::new(Cpu(0), Memory(used.map(|used| used.0).sum()))
    }

    pub fn insert(&mut self, id: ContainerId, local: Local) {
        self.tally(&local, Resources::plus);
        self.held.extend(local.is_held().then_some(id));
        self.leased.extend((local.leased && local.wanted && !local.is_over()).then_some(id));
        self.all.insert(id, local);
    }

    pub fn remove(&mut self, id: ContainerId) -> Option<Local> {
        self.held.remove(&id);
        self.leased.remove(&id);
        self.all.remove(&id).inspect(|local| self.tally(local, Resources::minus))
    }

    pub fn edit<T>(&mut self, id: ContainerId, change: impl FnOnce(&mut Local) -> T) -> Option<T> {
        let mut local = self.remove(id)?;
        let result = change(&mut local);
        self.insert(id, local);
        Some(result)
    }

    fn tally(&mut self, local: &Local, op: fn(&Resources, &Resources) -> Resources) {
        if local.booked() == Class::Opportunistic {
            return;
        }
        if local.wanted && !local.is_over() {
            self.promised = op(&self.promised, &local.charge);
        }
        if !local.is_held() && !local.is_over() {
            self.occupied = op(&self.occupied, &local.charge);
            self.overshoot = op(&self.overshoot, &local.overshoot());
        }
    }
}
