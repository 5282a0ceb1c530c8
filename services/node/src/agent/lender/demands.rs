//! Room that is wanted back by a deadline, and the victims that will give it.

use std::{collections::BTreeMap, fmt, time::Duration};

use neap_messages::{
    ContainerId, HoldName, Millis, Moment, Now, Resources, Timestamp,
    capacity::{Grace, Tenant},
};
use neap_policy::victims;
use serde::{Deserialize, Serialize};

use crate::protocol::Squeeze;

/// Past this many, a new demand takes the place of the last of its cause.
const MOST: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Deadline {
    pub wall: Timestamp,
    length: Millis,
    /// What counts until the machine restarts.
    mono: Moment,
}

impl Deadline {
    pub fn after(length: Millis, now: Now) -> Self {
        let wall = now.wall.0.checked_add(length.duration()).unwrap_or(jiff::Timestamp::MAX);
        Self { wall: Timestamp(wall), length, mono: now.mono + length.duration() }
    }

    /// After a reboot, only the wall clock says how much is left. Whatever that has done, it is no more than at first.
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
    Lending,
    Hold(HoldName),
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

    /// A grace that is given takes the place of those before it, so that one can be lengthened or called off.
    pub fn replace(&mut self, cause: Cause, room: Resources, grace: Grace, now: Now) {
        self.0.retain(|demand| demand.cause != cause);
        self.add(cause, room, grace, now);
    }

    pub fn covers(&self, cause: &Cause, room: &Resources) -> bool {
        self.0.iter().any(|demand| demand.cause == *cause && demand.room.fits_in(room))
    }

    pub fn squeeze(&self, taken: &Resources) -> Squeeze {
        let short = self.0.iter().fold(Resources::default(), |short, demand| short.join(&taken.minus(&demand.room)));
        Squeeze { cpu: short.cpu.0 > 0, mem: short.mem.0 > 0 }
    }

    /// Who must go, when and why. `allowed` is what each cause leaves by now: room that has come back relaxes a demand for
    /// good, and one that is met is forgotten.
    pub fn victims(
        &mut self,
        mut tenants: Vec<Tenant>,
        guests: &[ContainerId],
        allowed: impl Fn(&Cause) -> Resources,
    ) -> BTreeMap<ContainerId, (Deadline, Cause)> {
        let total: Resources = tenants.iter().map(|tenant| &tenant.size).sum();
        self.0.iter_mut().for_each(|demand| demand.room = demand.room.join(&allowed(&demand.cause)));
        // Only a drain concerns opportunistic containers. Otherwise they go as use requires.
        let guests =
            |demand: &Demand| if demand.cause == Cause::Drain && demand.room.mem.0 == 0 { guests } else { &[] };
        self.0.retain(|demand| !total.fits_in(&demand.room) || !guests(demand).is_empty());
        let of = |demand: &Demand| -> Vec<_> {
            let victims = victims::to_fit(&mut tenants, &demand.room);
            let victims = victims.iter().map(|victim| &victim.id).chain(guests(demand));
            victims.map(|id| (*id, (demand.deadline, demand.cause.clone()))).collect()
        };
        self.0.iter().flat_map(of).collect()
    }
}
