//! The victim among paused tasks that wait for each other's memory.

use std::time::Duration;

use neap_messages::{ContainerId, Memory, resize::SizeRange};

use super::leaving_order;
use crate::sizes::limits::needed_to_resume;

/// A paused task waits at least this long for its running neighbours to be trimmed.
const SHORTEST_WAIT: Duration = Duration::from_millis(100);
/// A paused task waits for the victim's running time divided by this, in case another task ends first.
const WAIT_DIVISOR: u32 = 8;

/// A task that is paused because it uses more memory than its size.
#[derive(Clone, Copy, Debug)]
pub struct Paused<'a> {
    pub id: ContainerId,
    pub priority: i32,
    pub range: &'a SizeRange,
    pub size: Memory,
    pub used: Memory,
    /// How long the task ran before the pause, which is the work that a restart would lose.
    pub has_run: Duration,
    pub has_waited: Duration,
    /// The pause has reached its deadline.
    pub is_overdue: bool,
    /// The task uses no more than the top that it was promised.
    pub is_promised: bool,
}

/// All the node's tasks of one class, the paused ones included.
#[derive(Clone, Copy, Debug, Default)]
pub struct Neighbours {
    /// How many have not ended.
    pub count: usize,
    /// The memory that the node has for them.
    pub capacity: Memory,
    /// The sum of the sizes of those that are not leaving.
    pub booked: Memory,
    /// The node has waited in vain for the room to keep its promises.
    pub has_given_up_promises: bool,
}

/// A paused task that cannot be given what it needs from the node's free memory.
struct Stuck<'a> {
    task: &'a Paused<'a>,
    /// The memory that others must free for it. `None` if its range allows it no more, so that nothing would help.
    lacks: Option<u64>,
}

/// The task that must leave now, if any. `paused` are of one class, and in the order of their ids.
///
/// The first stuck task in the order of leaving gives way to a more important one, provided that this helps, and that:
/// - the other task has reached its deadline, or
/// - every neighbour is stuck, so that no task will end and free memory, or
/// - the other task has waited long, compared with the work that the victim loses.
///
/// A task that reaches its deadline and cannot be helped leaves itself.
///
/// A promised task does not leave, unless the node has given up its promises and every pause has reached its deadline.
pub fn among_paused(paused: &[Paused], neighbours: Neighbours) -> Option<ContainerId> {
    let promises_are_void = neighbours.has_given_up_promises && paused.iter().all(|task| task.is_overdue);
    let is_kept = |task: &Paused| task.is_promised && !promises_are_void;

    let mut stuck: Vec<Stuck> = paused.iter().filter_map(|task| Stuck::new(task, paused, neighbours)).collect();
    stuck.sort_by_key(|stuck| (stuck.task.is_promised, leaving_order(stuck.task.priority, stuck.task.id)));
    let Some(first_to_leave) = stuck.first().map(|stuck| stuck.task).filter(|task| !is_kept(task)) else {
        // The node has room for all that could leave. A queue's maximum or a promise holds them up, and no victim would help.
        return paused.iter().find(|task| task.is_overdue && !is_kept(task)).map(|task| task.id);
    };
    let can_be_helped = |position: usize| {
        let less_important = stuck[..position].iter().filter(|other| !is_kept(other.task));
        let held_by_less_important: u64 = less_important.map(|other| other.task.size.0).sum();
        stuck[position].lacks.is_some_and(|lacks| lacks <= held_by_less_important)
    };

    // Both searches go from the most important task down.
    if let Some(overdue) = stuck.iter().rposition(|stuck| stuck.task.is_overdue && !is_kept(stuck.task)) {
        let victim = if can_be_helped(overdue) { first_to_leave } else { stuck[overdue].task };
        return Some(victim.id);
    }
    let helped = (0..stuck.len()).rfind(|position| can_be_helped(*position))?;
    let all_are_stuck = stuck.len() == neighbours.count;
    let patience = (first_to_leave.has_run / WAIT_DIVISOR).max(SHORTEST_WAIT);
    if all_are_stuck || stuck[helped].task.has_waited >= patience { Some(first_to_leave.id) } else { None }
}

impl<'a> Stuck<'a> {
    fn new(task: &'a Paused<'a>, paused: &[Paused], neighbours: Neighbours) -> Option<Self> {
        let needs = needed_to_resume(task.used, task.range);
        if needs < task.used {
            return Some(Self { task, lacks: None });
        }
        let increase = needs.0.saturating_sub(task.size.0);
        // The scheduler does not lend what other promised tasks hold past their sizes.
        let promised = paused.iter().filter(|other| other.is_promised && other.id != task.id);
        let overshoot: u64 = promised.map(|other| other.used.0.saturating_sub(other.size.0)).sum();
        let lacks = (neighbours.booked.0 + overshoot + increase).saturating_sub(neighbours.capacity.0);
        if increase > 0 && lacks > 0 { Some(Self { task, lacks: Some(lacks) }) } else { None }
    }
}
