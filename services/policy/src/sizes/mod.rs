//! What size a task gets.

use neap_messages::Memory;

/// Memory that is added on top of an amount: a fraction of the amount, with a minimum for small amounts.
#[derive(Clone, Copy, Debug)]
struct Margin {
    /// The margin is the amount divided by this.
    divisor: u64,
    at_least: Memory,
}

impl Margin {
    /// The amount plus the margin, rounded up to whole MiB.
    fn added_to(self, amount: Memory) -> Memory {
        amount.plus_share(self.divisor, self.at_least)
    }
}

const HEADROOM: Margin = Margin { divisor: 16, at_least: Memory::mib(4) };

/// The smallest size at which a task that uses `used` can make progress.
pub fn with_headroom(used: Memory) -> Memory {
    HEADROOM.added_to(used)
}
