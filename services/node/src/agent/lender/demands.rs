//! Room that is wanted back by a deadline, and the victims that will give it.

use std::{collections::BTreeMap, time::Duration};

use neap_messages::{
    ContainerId, Millis, Moment, Now, Resources, Timestamp,
    capacity::{Grace, Tenant, take_victims},
};
use serde::{Deserialize, Serialize};

/// Past this many, a new demand takes the place of the last of its cause.
const MOST: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Deadline {
    pub wall: Timestamp,
    length: Millis,
    /// What counts while the agent runs.
    #[serde(skip)]
    mono: Moment,
}

impl Deadline {
    pub fn after(length: Millis, now: Now) -> Self {
        let wall = now.wall.0.checked_add(length.duration()).unwrap_or(jiff::Timestamp::MAX);
        Self { wall: Timestamp(wall), length, mono: now.mono + length.duration() }
    }

    /// After a restart, only the wall clock says how much is left. Whatever that has done, it is no more than at first.
    pub fn revive(&mut self, now: Now) {
        self.mono = now.mono + Duration::min(self.wall.since(now.wall), self.length.duration());
    }

    pub fn has_passed(&self, now: Now) -> bool {
        now.mono >= self.mono
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// Less is offered, or more is held.
    Lending,
    Foreign,
    Drain,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Demand {
    cause: Cause,
    /// What the containers must fit in by then.
    room: Resources,
    deadline: Deadline,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Demands(Vec<Demand>);

impl Demands {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn revive(&mut self, now: Now) {
        self.0.iter_mut().for_each(|demand| demand.deadline.revive(now));
    }

    pub fn add(&mut self, cause: Cause, room: Resources, grace: Grace, now: Now) {
        if let Grace::For(length) = grace {
            let last = self.0.iter().rposition(|demand| demand.cause == cause).filter(|_| self.0.len() >= MOST);
            last.map(|position| self.0.remove(position));
            self.0.push(Demand { cause, room, deadline: Deadline::after(length, now) });
            self.0.sort_by_key(|demand| demand.deadline.mono);
        }
    }

    pub fn covers(&self, cause: Cause, room: &Resources) -> bool {
        self.0.iter().any(|demand| demand.cause == cause && demand.room.fits_in(room))
    }

    /// Who must go, and when. `allowed` is what each cause leaves by now: room that has come back relaxes a demand for
    /// good, and one that is met is forgotten.
    pub fn victims(
        &mut self,
        mut tenants: Vec<Tenant>,
        allowed: impl Fn(Cause) -> Resources,
    ) -> BTreeMap<ContainerId, Deadline> {
        let total: Resources = tenants.iter().map(|tenant| &tenant.size).sum();
        self.0.iter_mut().for_each(|demand| demand.room = demand.room.join(&allowed(demand.cause)));
        self.0.retain(|demand| !total.fits_in(&demand.room));
        let of = |demand: &Demand| -> Vec<_> {
            take_victims(&mut tenants, &demand.room).iter().map(|victim| (victim.id, demand.deadline)).collect()
        };
        self.0.iter().flat_map(of).collect()
    }
}
