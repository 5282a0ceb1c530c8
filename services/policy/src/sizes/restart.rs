//! What becomes of a task whose attempt outgrew its node.

use neap_messages::{Memory, resize::Span};

use super::{first::RESTART_MARGIN, with_headroom};

/// An elastic attempt that was ended while it needed more memory than it had.
#[derive(Clone, Copy, Debug)]
pub struct Outgrown {
    pub used: Memory,
    /// The size that was in force.
    pub size: Memory,
    pub range: Span<Memory>,
    /// It was opportunistic, and was evicted for the sake of other work.
    pub was_evicted: bool,
    /// The most that any node which it may use could give it.
    pub largest_node: Memory,
    /// The lowest maximum of its queue and those above it.
    pub queue_max: Memory,
    /// The cluster is at level 1, where the next attempt starts with exactly what is stated now.
    pub is_size_final: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AfterOutgrowing {
    /// Its growth was not what ended it, but it will grow as far again, and so starts with this much.
    RestartAsItWas(Memory),
    /// It runs again, and starts with at least this much.
    RestartLarger(Memory),
    /// These three mean that it has run out of memory.
    ReachedTopOfRange,
    ReachedQueueMax,
    ReachedLargestNode,
}

/// A task that outgrew its node runs again with more, if there can be more.
pub fn after_outgrowing(attempt: &Outgrown) -> AfterOutgrowing {
    let Outgrown { used, size, range, was_evicted, largest_node, queue_max, is_size_final } = *attempt;
    if was_evicted && used < largest_node {
        return AfterOutgrowing::RestartAsItWas(range.clamp(with_headroom(used).min(largest_node)));
    }
    if used >= range.top() {
        return AfterOutgrowing::ReachedTopOfRange;
    }
    if with_headroom(used) > queue_max {
        return AfterOutgrowing::ReachedQueueMax;
    }
    // If the largest node offers less than the task had been given, it has shrunk, and may well grow again.
    if used >= largest_node && size <= largest_node {
        return AfterOutgrowing::ReachedLargestNode;
    }
    let most = largest_node.max(used).min(queue_max);
    let needs = if is_size_final { RESTART_MARGIN.added_to(used) } else { with_headroom(used) };
    AfterOutgrowing::RestartLarger(range.clamp(needs.min(most)))
}
