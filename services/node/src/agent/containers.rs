//! The agent's own record of the node's containers, and of the room that the guaranteed ones take.

use std::collections::{BTreeMap, BTreeSet};

use neap_keeper_core::protocol::{Kept, Promise, StartOrder};
use neap_messages::{
    Attempt, Class, ContainerId, Cpu, Memory, Resources, Timestamp, UserName, Version,
    capacity::Tenant,
    journal::Mark,
    node::{Grant, Origin, Status, Usage},
    resize::Applied,
};
use neap_policy::{
    sizes,
    victims::{self, GangCost, Priorities},
};

/// The indices of more GPUs than this would not fit in an environment variable.
const MAX_GPUS: u64 = 10_000;

/// A container, as the agent knows it.
pub struct Local {
    pub attempt: Attempt,
    /// The grant that the container starts with, or the latest that has been passed on to the keeper.
    pub grant: Grant,
    pub applied: Applied,
    /// The most that the keeper may be enforcing: the applied size, and every grant since.
    pub charge: Resources,
    pub owner: UserName,
    pub submitted: Timestamp,
    pub mark: Mark,
    pub leased: bool,
    pub promise: Promise,
    pub gpus: Vec<u32>,
    pub phase: Phase,
    /// The scheduler has mentioned the container in this session.
    pub wanted: bool,
    pub priority: i32,
    pub own_priority: Option<i32>,
    pub gang_size: Option<u32>,
    /// The keeper has been told to stop the container.
    pub stopping: bool,
    pub preempt_at: Option<Timestamp>,
}

pub enum Phase {
    /// Not yet with the keeper: the container lacks its inputs or a lease, or other containers still hold its room.
    Waiting(Box<StartOrder>),
    /// With the keeper, which has not told its status yet.
    Starting,
    Known(Status),
}

impl Local {
    pub fn waiting(order: StartOrder) -> Self {
        Self { wanted: true, ..Self::new(Kept::new(&order), Phase::Waiting(order.into())) }
    }

    pub fn adopted(kept: Kept) -> Self {
        let phase = kept.status.clone().map_or(Phase::Starting, Phase::Known);
        Self::new(kept, phase)
    }

    fn new(kept: Kept, phase: Phase) -> Self {
        let Kept {
            attempt,
            priority,
            own_priority,
            gang_size,
            owner,
            submitted,
            mark,
            leased,
            grant,
            applied,
            gpus,
            promise,
            ..
        } = kept;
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
            promise,
            gpus,
            phase,
            wanted: false,
            priority,
            own_priority,
            gang_size,
            stopping: false,
            preempt_at: None,
        }
    }

    pub fn status(&self) -> Option<&Status> {
        match &self.phase {
            Phase::Waiting(_) | Phase::Starting => None,
            Phase::Known(status) => Some(status),
        }
    }

    /// The class whose room the container takes. A demotion counts only once the keeper has carried it out.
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

    /// Whether the container is with the keeper, has not ended, and has not been told to stop.
    pub fn is_staying(&self) -> bool {
        !self.is_waiting() && !self.is_over() && !self.stopping
    }

    /// Whether nothing has happened to the container but its start.
    pub fn is_as_placed(&self) -> bool {
        let placed = Applied::new(Version(0), self.grant.size.clone(), self.grant.class);
        !self.is_over() && self.preempt_at.is_none() && self.applied == placed
    }

    fn has_promised_top(&self) -> bool {
        self.promise.top.is_some() && !self.is_over()
    }

    fn is_waiting(&self) -> bool {
        matches!(self.phase, Phase::Waiting(_))
    }

    /// The memory that a paused container holds beyond its charge.
    fn overshoot(&self) -> Resources {
        Resources::new(Cpu(0), self.applied.pause.map(|pause| pause.used).unwrap_or_default()).minus(&self.charge)
    }
}

#[derive(Default)]
pub struct Containers {
    all: BTreeMap<ContainerId, Local>,
    /// The containers in [`Phase::Waiting`].
    waiting: BTreeSet<ContainerId>,
    /// How many containers of each user are in [`Phase::Starting`].
    starting: BTreeMap<UserName, usize>,
    /// The wanted containers that run only as long as the scheduler renews their lease.
    leased: BTreeSet<ContainerId>,
    /// How many containers that have not ended have a promised top.
    with_promised_top: usize,
    /// The room of the guaranteed containers that the scheduler wants.
    promised: Resources,
    /// The room of the guaranteed containers that the keeper has, wanted or not.
    occupied: Resources,
    /// What paused guaranteed containers hold beyond their charges.
    overshoot: Resources,
    /// Each container's memory use, as last measured.
    used: BTreeMap<ContainerId, Memory>,
    /// What running guaranteed containers use beyond their sizes, as last measured.
    unbooked: Resources,
}

impl Containers {
    pub fn all(&self) -> &BTreeMap<ContainerId, Local> {
        &self.all
    }

    pub fn waiting(&self) -> &BTreeSet<ContainerId> {
        &self.waiting
    }

    pub fn starting_for(&self, user: &UserName) -> usize {
        self.starting.get(user).copied().unwrap_or_default()
    }

    pub fn leased(&self) -> &BTreeSet<ContainerId> {
        &self.leased
    }

    pub fn promised(&self) -> &Resources {
        &self.promised
    }

    pub fn any_has_promised_top(&self) -> bool {
        self.with_promised_top > 0
    }

    pub fn occupied(&self) -> &Resources {
        &self.occupied
    }

    pub fn unbooked(&self) -> &Resources {
        &self.unbooked
    }

    /// What is occupied, and what paused containers hold beyond that.
    pub fn taken(&self) -> Resources {
        self.occupied.plus(&self.overshoot)
    }

    pub fn measured(&mut self, containers: &[Usage]) {
        self.used = containers.iter().map(|usage| (usage.id, usage.used.mem)).collect();
        let mut unbooked = 0;
        for (id, local) in self.staying(Class::Guaranteed) {
            if local.applied.pause.is_none()
                && let Some(used) = self.used.get(id)
            {
                unbooked += used.0.saturating_sub(local.charge.mem.0);
            }
        }
        self.unbooked.mem = Memory(unbooked);
    }

    pub fn priorities(&self, id: ContainerId) -> Priorities<'_> {
        let Local { attempt, owner, priority, own_priority, gang_size, .. } = &self.all[&id];
        let gang = gang_size.and_then(|members| GangCost::of(attempt.job, members));
        Priorities { id, owner, shared: *priority, own: own_priority.unwrap_or(*priority), gang }
    }

    /// The guaranteed containers that have not been told to stop. In place of a priority, each has its place in the order of
    /// leaving.
    pub fn victim_candidates(&self) -> Vec<Tenant> {
        let candidate = |(&id, local): (&ContainerId, &Local)| {
            let tightest = sizes::tightest(&local.grant.range, &local.charge, self.used.get(&id).copied());
            Tenant {
                id,
                attempt: local.attempt,
                priority: local.priority,
                size: local.charge.plus(&local.overshoot()),
                least: tightest.plus(&local.overshoot()),
            }
        };
        let mut candidates: Vec<Tenant> = self.staying(Class::Guaranteed).map(candidate).collect();
        victims::give_places(&mut candidates, |id| self.priorities(id));
        candidates
    }

    /// The lowest device indices that no container has, as many as `size` needs. `None` on a node without GPUs.
    pub fn free_gpus(&self, size: &Resources, capacity: &Resources) -> Option<Vec<u32>> {
        let (gpu, _) = capacity.counted.iter().find(|(name, _)| name.as_str() == "gpu")?;
        let live = self.all.values().filter(|local| !local.is_over());
        let taken: BTreeSet<u32> = live.flat_map(|local| local.gpus.iter().copied()).collect();
        Some((0..).filter(|index| !taken.contains(index)).take(size.count(gpu).min(MAX_GPUS) as usize).collect())
    }

    /// The opportunistic containers that have not been told to stop.
    pub fn opportunistic(&self) -> Vec<ContainerId> {
        self.staying(Class::Opportunistic).map(|(id, _)| *id).collect()
    }

    pub fn staying(&self, class: Class) -> impl Iterator<Item = (&ContainerId, &Local)> {
        self.all.iter().filter(move |(_, local)| local.is_staying() && local.booked() == class)
    }

    /// Like [`Self::taken`], but at least the memory that all containers use, if any of them is opportunistic.
    ///
    /// Opportunistic containers are in no sum of sizes, so only measured use shows the room that they take.
    pub fn taken_by_both_classes(&self) -> Resources {
        let live = || self.all.iter().filter(|(_, local)| !local.is_over());
        let mut taken = self.taken();
        if live().any(|(_, local)| local.booked() == Class::Opportunistic) {
            let used = live().filter_map(|(id, _)| self.used.get(id)).map(|used| used.0).sum();
            taken.mem = taken.mem.max(Memory(used));
        }
        taken
    }

    pub fn insert(&mut self, id: ContainerId, local: Local) {
        self.tally(&local, Resources::plus);
        if local.is_waiting() {
            self.waiting.insert(id);
        }
        if matches!(local.phase, Phase::Starting) {
            *self.starting.entry(local.owner.clone()).or_default() += 1;
        }
        if local.leased && local.wanted && !local.is_over() {
            self.leased.insert(id);
        }
        self.with_promised_top += usize::from(local.has_promised_top());
        self.all.insert(id, local);
    }

    pub fn remove(&mut self, id: ContainerId) -> Option<Local> {
        self.waiting.remove(&id);
        self.leased.remove(&id);
        let local = self.all.remove(&id)?;
        self.tally(&local, Resources::minus);
        self.with_promised_top -= usize::from(local.has_promised_top());
        if matches!(local.phase, Phase::Starting) {
            *self.starting.entry(local.owner.clone()).or_default() -= 1;
        }
        Some(local)
    }

    /// Changes a container, and keeps the sums and sets true. `None` if there is no such container.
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
        if !local.is_waiting() && !local.is_over() {
            self.occupied = op(&self.occupied, &local.charge);
            self.overshoot = op(&self.overshoot, &local.overshoot());
        }
    }
}
