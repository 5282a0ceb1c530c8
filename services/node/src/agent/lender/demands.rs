//! Room that is wanted back by a deadline, and the victims that will give it.

use std::{collections::BTreeMap, fmt, time::Duration};

use neap_keeper_core::protocol::Squeeze;
use neap_messages::{
    ContainerId, HoldName, Millis, Moment, Now, Resources, Timestamp,
    capacity::{Grace, Tenant},
};
use neap_policy::victims;
use serde::{Deserialize, Serialize};

/// Past this many demands, a new one takes the place of the last that has the same cause.
const MAX_DEMANDS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Deadline {
    pub wall: Timestamp,
    length: Millis,
    /// The deadline on the monotonic clock, which is the one that counts until the machine restarts.
    pub mono: Moment,
}

impl Deadline {
    pub fn after(length: Millis, now: Now) -> Self {
        let wall = now.wall.0.checked_add(length.duration()).unwrap_or(jiff::Timestamp::MAX);
        Self { wall: Timestamp(wall), length, mono: now.mono + length.duration() }
    }

    /// Sets the monotonic deadline anew after a reboot, when only the wall clock says how much time is left. The wall
    /// clock may have been set back, so the time left is capped at the original length.
    pub fn revive(&mut self, now: Now) {
        self.mono = now.mono + Duration::min(self.wall.since(now.wall), self.length.duration());
    }

    pub fn has_passed(&self, now: Now) -> bool {
        now.mono >= self.mono
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// The node's settings offer less.
    Lending,
    Hold(HoldName),
    /// The machine's other programs use more memory.
    Foreign,
    Drain,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lending => f.write_str("its node offered less"),
            Self::Hold(name) => write!(f, "the hold {name} needed the room"),
            Self::Foreign => f.write_str("the machine's other programs needed the memory"),
            Self::Drain => f.write_str("its node was drained"),
        }
    }
}

/// When a container must leave, and why.
pub struct Preemption {
    pub deadline: Deadline,
    pub cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Demand {
    cause: Cause,
    /// What the containers must fit in by the deadline.
    room: Resources,
    deadline: Deadline,
}

impl Demand {
    /// Only a drain that is still in force preempts opportunistic containers. Otherwise they are evicted as use
    /// requires.
    fn concerns_opportunistic(&self) -> bool {
        self.cause == Cause::Drain && self.room.mem.0 == 0
    }
}

/// The open demands, the earliest deadline first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Demands(Vec<Demand>);

impl Demands {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn revive(&mut self, now: Now) {
        for demand in &mut self.0 {
            demand.deadline.revive(now);
        }
    }

    pub fn add(&mut self, cause: Cause, room: Resources, grace: Grace, now: Now) {
        let Grace::For(length) = grace else { return };
        if self.0.len() >= MAX_DEMANDS
            && let Some(last) = self.0.iter().rposition(|demand| demand.cause == cause)
        {
            self.0.remove(last);
        }
        self.0.push(Demand { cause, room, deadline: Deadline::after(length, now) });
        self.0.sort_by_key(|demand| demand.deadline.mono);
    }

    /// Like [`Self::add`], but drops the earlier demands of this cause, so that a grace can be lengthened or called
    /// off.
    pub fn replace(&mut self, cause: Cause, room: Resources, grace: Grace, now: Now) {
        self.0.retain(|demand| demand.cause != cause);
        self.add(cause, room, grace, now);
    }

    /// Whether a demand of this cause already asks the containers to fit in `room`, or in less.
    pub fn covers(&self, cause: &Cause, room: &Resources) -> bool {
        self.0.iter().any(|demand| demand.cause == *cause && demand.room.fits_in(room))
    }

    /// The resources of which some demand wants more back than is free, while the containers have `taken` this much.
    pub fn squeeze(&self, taken: &Resources) -> Squeeze {
        let short = self.0.iter().fold(Resources::default(), |short, demand| short.join(&taken.minus(&demand.room)));
        Squeeze { cpu: short.cpu.0 > 0, mem: short.mem.0 > 0 }
    }

    /// The containers that must leave. `allowed` gives the room that each cause leaves for containers at present.
    pub fn victims(
        &mut self,
        mut guaranteed: Vec<Tenant>,
        opportunistic: &[ContainerId],
        allowed: impl Fn(&Cause) -> Resources,
    ) -> BTreeMap<ContainerId, Preemption> {
        // Room that has come back relaxes a demand for good, and a demand that is met is forgotten.
        for demand in &mut self.0 {
            demand.room = demand.room.join(&allowed(&demand.cause));
        }
        let total: Resources = guaranteed.iter().map(|tenant| &tenant.size).sum();
        self.0.retain(|demand| {
            let awaits_opportunistic = demand.concerns_opportunistic() && !opportunistic.is_empty();
            !total.fits_in(&demand.room) || awaits_opportunistic
        });

        let mut preemptions = BTreeMap::new();
        for demand in &self.0 {
            let mut ids: Vec<_> =
                victims::to_fit(&mut guaranteed, &demand.room).iter().map(|victim| victim.id).collect();
            if demand.concerns_opportunistic() {
                ids.extend(opportunistic);
            }
            for id in ids {
                preemptions.insert(id, Preemption { deadline: demand.deadline, cause: demand.cause.clone() });
            }
        }
        preemptions
    }
}
