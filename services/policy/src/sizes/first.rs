//! The memory with which an attempt starts.

use neap_messages::{Memory, resize::Span};

use super::{Margin, learnt::Estimate, with_headroom};

/// The low end of the default range is only a guess. A task that has a kind can be sized down to this instead.
pub const LEAST_GUESS: Memory = Memory::mib(32);

/// A task that outgrew its node would like half as much again, so that it is not restarted for each small step.
pub(super) const RESTART_MARGIN: Margin = Margin { divisor: 2, at_least: Memory::mib(16) };

/// A promised task that needs more than its kind did is at worst paused, so it needs no large margin.
const LARGEST_MARGIN_IF_PROMISED: Margin = Margin::fixed(Memory::gib(1));

/// What is known of a task's memory before it starts.
#[derive(Clone, Copy, Debug, Default)]
pub struct Past {
    /// What an earlier attempt of this very task turned out to need, or else zero.
    pub needs: Memory,
    /// Whether that attempt was stopped because it had outgrown its node.
    pub has_outgrown: bool,
    /// What other tasks of its kind have needed.
    pub kind: Option<Estimate>,
    pub is_promised: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FirstMemory {
    /// The task waits until this much is free.
    pub required: Memory,
    /// It starts with this much, or with what is free if that is less. For a kind whose peaks vary widely, this is less
    /// than `required`.
    pub wish: Memory,
    /// It is expected to grow to this much.
    pub expected: Memory,
}

/// `most_there_is` returns the most that the task could have once other tasks have ended, or any amount from its argument up.
///
/// What is learnt may be wrong for this task, and the tasks in its way may never end. So a kind makes it wait for no more
/// than half of that. The rest is a wish.
pub fn first_memory(range: Span<Memory>, past: Past, most_there_is: impl FnOnce(Memory) -> Memory) -> FirstMemory {
    let required = range.clamp(past.needs);
    let wish = if past.has_outgrown { range.clamp(RESTART_MARGIN.added_to(past.needs)) } else { required };
    let Some(kind) = past.kind else { return FirstMemory { required, wish, expected: Memory(0) } };

    // Each size below is one of the kind's figures with a margin added.
    let within_bounds = |size: Memory, figure: Memory| {
        range.clamp(if past.is_promised { size.min(LARGEST_MARGIN_IF_PROMISED.added_to(figure)) } else { size })
    };
    let mut for_kind = within_bounds(with_headroom(kind.mean), kind.mean);
    if for_kind > required {
        for_kind = for_kind.min(Memory(most_there_is(Memory(2 * for_kind.0)).0 / 2));
    }
    FirstMemory {
        required: required.max(for_kind),
        wish: wish.max(within_bounds(kind.start_size(), kind.least)),
        expected: within_bounds(kind.expected_size(), kind.expected),
    }
}
