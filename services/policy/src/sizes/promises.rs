//! Promised tops: the banker's algorithm, for memory.
//!
//! A task whose top is promised is booked only for what it uses. A node is *safe* while there is an order in which each
//! such task can grow to its top, end, and leave its memory to the next. Other tasks do not count, because they end or
//! are restarted without needing more. The exception is a *lasting* task, such as a service, whose memory never comes back.

use std::time::Duration;

use neap_messages::{
    ClassChoice, ContainerId, Memory, Recovery,
    resize::{Axis, SizeRange},
    upgrade::JobOptions,
};

/// Similar machines differ a little in size. One that lacks no more than this part of the largest is as good as that.
const NEARLY_AS_LARGE_DIVISOR: u64 = 16;

/// This many tasks of untried kinds may start on a node, however large their tops are together.
const UNTRIED_AT_ONCE: usize = 8;

/// When every task on a node is paused because its capacity has fallen, the node waits this long for the room to come back.
const PATIENCE_WITH_OFFER: Duration = Duration::from_secs(60);
const PATIENCE_WITH_OTHERS: Duration = Duration::from_secs(3600);

/// How long a node waits before it gives up promises that need the capacity `needed`. `None` if it can keep them.
///
/// A hold or another program will probably give its memory back. An owner who offers less may well mean it for good.
pub fn patience(needed: Memory, capacity: Memory, offered: Memory) -> Option<Duration> {
    if needed > offered {
        Some(PATIENCE_WITH_OFFER)
    } else if needed > capacity {
        Some(PATIENCE_WITH_OTHERS)
    } else {
        None
    }
}

/// The top that is promised to a task of `job` with this range, if any is.
pub fn promised_top(recovery: Recovery, options: &JobOptions, range: &SizeRange) -> Option<Memory> {
    let wants_promise = options.promise_top || !recovery.requeue;
    if !wants_promise || range.class != ClassChoice::Guaranteed {
        return None;
    }
    range.max_mem.filter(|top| *top != Memory::OPEN)
}

/// What a node must offer to a task whose top is more than even the `largest` node offers.
pub fn nearly(largest: Memory) -> Memory {
    Memory(largest.0 - largest.0 / NEARLY_AS_LARGE_DIVISOR)
}

/// The capacity that a node lacks for tasks with these `tops`, of kinds about which nothing is known yet.
pub fn lacks_for_untried(tops: &[Memory], capacity: Memory) -> Memory {
    if tops.len() <= UNTRIED_AT_ONCE {
        return Memory(0);
    }
    let together: u64 = tops.iter().map(|top| top.0).sum();
    Memory(together.saturating_sub(capacity.0))
}

/// The tasks of one node that bear on its promises.
#[derive(Clone, Debug, Default)]
pub struct Bank {
    /// What the lasting tasks hold, or are promised if that is more.
    lasting: u64,
    promised: Vec<Promised>,
}

#[derive(Clone, Copy, Debug)]
struct Promised {
    id: ContainerId,
    held: u64,
    /// Its top less what it holds.
    owed: u64,
}

impl Bank {
    /// Adds a guaranteed task that holds `held`, and has been promised `top`.
    pub fn add(&mut self, id: ContainerId, held: Memory, top: Option<Memory>, is_lasting: bool) {
        if is_lasting {
            self.lasting += held.max(top.unwrap_or_default()).0;
        } else if let Some(top) = top {
            self.promised.push(Promised { id, held: held.0, owed: top.0.saturating_sub(held.0) });
        }
    }

    /// The least capacity at which the node is safe.
    ///
    /// The best order takes first the task that is owed least. When its turn comes, a task needs what it is owed, beside
    /// what it and all after it hold.
    pub fn capacity_needed(&mut self) -> Memory {
        self.promised.sort_by_key(|task| task.owed);
        let mut held: u64 = self.promised.iter().map(|task| task.held).sum();
        let mut needed = 0;
        for task in &self.promised {
            needed = needed.max(held + task.owed);
            held -= task.held;
        }
        Memory(self.lasting + needed)
    }

    /// The task that comes first in the best order. Its growth to its top never makes the node less safe.
    pub fn first_in_line(&self) -> Option<ContainerId> {
        self.promised.iter().min_by_key(|task| (task.owed, task.id)).map(|task| task.id)
    }
}
