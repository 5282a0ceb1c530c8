//! Which tasks must leave when there is not room for all.
//!
//! There are four occasions. On each, the task with the lowest priority leaves first, and among equals the newest: see
//! [`leaving_order`]. The occasions differ in who may be chosen, and in when enough have been:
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

use std::cmp::Reverse;

use neap_messages::ContainerId;

pub use self::{
    capacity::{impact, to_evict, to_fit},
    minimum::{Candidate, Harm, for_minimum, without_needless},
    paused::{Neighbours, Paused, among_paused},
};

/// A sort key that puts the first to leave first. Container ids rise with time, so a higher id is a newer task.
pub fn leaving_order(priority: i32, id: ContainerId) -> impl Ord {
    (priority, Reverse(id))
}
