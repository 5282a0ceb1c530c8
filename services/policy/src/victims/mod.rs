//! Which tasks must leave when there is not room for all.
//!
//! There are four occasions. On each, the task with the lowest priority leaves first, and among equals the newest: see
//! [`leaving_order`]. The priority that they are given is each task's place from [`leaving_places`]. There a gang's member
//! comes after the single tasks of its priority, since it costs the whole gang.
//!
//! The occasions differ in who may be chosen, and in when enough have been:
//!
//! | occasion | rule | candidates | a task counts with | enough when |
//! |---|---|---|---|---|
//! | A node's capacity falls | [`to_fit`] | The node's guaranteed tasks | Its tightest size | The others fit |
//! | A node's use is too high | [`to_evict`] | The node's opportunistic tasks | Its use | The excess is freed |
//! | A queue is below its minimum | [`for_minimum`] | Guaranteed tasks that other queues can spare | Its size | One waiting task fits |
//! | Paused tasks block each other | [`among_paused`] | The paused tasks of one class | Its size | One has left |
//!
//! The first three choose a set, and then spare every victim that a later, larger one has made needless. The first two
//! take tasks strictly in order, while [`for_minimum`] passes over a task that has nothing of what is lacking.
//! [`among_paused`] is the only rule that depends on time.

mod capacity;
mod minimum;
mod paused;

use std::{cmp::Reverse, collections::BTreeMap};

use neap_messages::{ContainerId, JobId, UserName, capacity::Tenant};

pub use self::{
    capacity::{impact, to_evict, to_fit},
    minimum::{Candidate, Harm, for_minimum, without_needless},
    paused::{Neighbours, Paused, among_paused},
};

/// A sort key that puts the first to leave first. Container ids rise with time, so a higher id is a newer task.
pub fn leaving_order(priority: i32, id: ContainerId) -> impl Ord {
    (priority, Reverse(id))
}

/// A task's two priorities.
#[derive(Clone, Copy, Debug)]
pub struct Priorities<'a> {
    pub id: ContainerId,
    pub owner: &'a UserName,
    /// Against other users' tasks, where the queue sets a limit.
    pub shared: i32,
    /// Among its owner's tasks.
    pub own: i32,
    /// `None` unless the task is a member of a gang.
    pub gang: Option<GangCost>,
}

/// The gang that stops if one of its members must leave. A smaller one leaves first, and of equal ones the newer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GangCost {
    pub members: u32,
    job: Reverse<JobId>,
}

impl GangCost {
    /// `None` for a task that stops no other.
    pub fn of(job: JobId, members: u32) -> Option<Self> {
        if members > 1 { Some(Self { members, job: Reverse(job) }) } else { None }
    }
}

impl Priorities<'_> {
    fn order_by(&self, priority: i32) -> impl Ord + use<> {
        (priority, self.gang, Reverse(self.id))
    }
}

/// For each of `tasks`, its place in the order of leaving. The task at 0 leaves first.
///
/// Shared priorities and age alone decide whose task leaves next. Only then does the owner's own priority say which of
/// their tasks that is. So it gains them nothing against other users.
pub fn leaving_places(tasks: &[Priorities]) -> Vec<i32> {
    let mut order: Vec<usize> = (0..tasks.len()).collect();
    order.sort_by_key(|position| tasks[*position].order_by(tasks[*position].shared));

    // Each line ends with the task that its owner would give up first.
    let mut lines: BTreeMap<(&UserName, i32), Vec<usize>> = BTreeMap::new();
    for (position, task) in tasks.iter().enumerate() {
        lines.entry((task.owner, task.shared)).or_default().push(position);
    }
    for line in lines.values_mut() {
        line.sort_by_key(|position| Reverse(tasks[*position].order_by(tasks[*position].own)));
    }

    let mut places = vec![0; tasks.len()];
    for (place, position) in (0..).zip(order) {
        let line = lines.get_mut(&(tasks[position].owner, tasks[position].shared));
        places[line.and_then(Vec::pop).expect("each task is in its owner's line")] = place;
    }
    places
}

/// Replaces each tenant's priority with its place among them. The members of a gang leave together, so they all get the
/// last of their places.
pub fn give_places<'a>(tenants: &mut [Tenant], priorities_of: impl Fn(ContainerId) -> Priorities<'a>) {
    let priorities: Vec<Priorities> = tenants.iter().map(|tenant| priorities_of(tenant.id)).collect();
    let places = leaving_places(&priorities);
    let mut gang_places: BTreeMap<GangCost, i32> = BTreeMap::new();
    for (task, place) in priorities.iter().zip(&places) {
        if let Some(gang) = task.gang {
            let last = gang_places.entry(gang).or_default();
            *last = *place.max(last);
        }
    }
    for (position, tenant) in tenants.iter_mut().enumerate() {
        tenant.priority = priorities[position].gang.map_or(places[position], |gang| gang_places[&gang]);
    }
}
