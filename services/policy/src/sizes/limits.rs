//! How far a task may go past its size, and for how long it may be paused there.

use std::time::Duration;

use neap_messages::{Memory, resize::SizeRange};

use super::{Margin, with_headroom};

/// A range with an open top has a kernel limit this much above what the node offers.
const OPEN_TOP: Margin = Margin { divisor: 4, at_least: Memory::mib(256) };
/// A task that has been told to stop may use this much more while it shuts down.
const SHUTDOWN: Margin = Margin { divisor: 8, at_least: Memory::mib(32) };

/// A decrease waits until the new size divided by this is unused, or [`MOST_SPARE_AFTER_SHRINK`] if that is less.
const SPARE_AFTER_SHRINK_DIVISOR: u64 = 64;
const MOST_SPARE_AFTER_SHRINK: Memory = Memory::mib(16);

/// A promised task may pass its size by its node's capacity divided by this.
const UNBOOKED_IF_PROMISED_DIVISOR: u64 = 256;

pub const SHORTEST_PAUSE: Duration = Duration::from_secs(20);
pub const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

/// The memory limit at which the kernel kills a task, on a node that offers `node_offers`.
///
/// One system call can allocate any amount before a pause takes effect. So a range with an open top has a limit too,
/// well above anything that the node would grant.
pub fn kernel_limit(range: &SizeRange, size: Memory, node_offers: Memory) -> Memory {
    range.mem().top().min(OPEN_TOP.added_to(node_offers)).max(size)
}

/// Whether a task's memory can be lowered to `target`. With nothing to spare, its next page fault would kill it.
pub fn can_shrink_to(target: Memory, used: Memory) -> bool {
    let spare = (target.0 / SPARE_AFTER_SHRINK_DIVISOR).min(MOST_SPARE_AFTER_SHRINK.0);
    used.0 + spare <= target.0
}

/// How far a task whose top is promised may run past its size before it is paused.
pub fn most_unbooked_if_promised(capacity: Memory) -> Memory {
    Memory(capacity.0 / UNBOOKED_IF_PROMISED_DIVISOR)
}

/// The memory that a task may use, without being paused, once it has been told to stop.
pub fn allowed_while_stopping(used: Memory) -> Memory {
    SHUTDOWN.added_to(used)
}

/// The smallest size for which a paused task is worth waking. It is less than `used` if the range allows no more.
pub fn needed_to_resume(used: Memory, range: &SizeRange) -> Memory {
    range.mem().clamp(with_headroom(used))
}

/// How long a task may stay paused before it is placed again: as long as it has run, which is what a restart would
/// lose.
pub fn pause_length(has_run: Duration, used: Memory, node_offers: Memory) -> Duration {
    if used >= node_offers {
        // No neighbour's end can help a task that needs more than the whole node.
        return SHORTEST_PAUSE;
    }
    has_run.clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
}
