//! What size a task gets.
//!
//! | question | rule | asked by |
//! |---|---|---|
//! | Which jobs learn from each other? | [`kinds`] | scheduler |
//! | What do a kind's past peaks say about its next task? | [`learnt`] | planner, scheduler, admin |
//! | With what size does a task start? | [`first_memory`] | planner, scheduler |
//! | Can every task reach the top that it was promised? | [`promises`] | planner, scheduler, agent |
//! | What becomes of a task that outgrew its node? | [`after_outgrowing`] | scheduler |
//! | When does an elastic task grow, and when is it trimmed? | [`elastic`] | keeper |
//! | How far can a task be shrunk when room is wanted back? | [`tightest`] | keeper, agent, admin |
//! | How far may a task go past its size, and how long may it be paused? | [`limits`] | keeper, agent |
//! | What size would have done for a job that has ended? | [`enough_for`] | admin |
//!
//! The size of a job that names none is not here. It is what a message without a size means, and so part of the
//! contract: see [`SizeRange::default`].

pub mod elastic;
pub mod kinds;
pub mod learnt;
pub mod limits;
pub mod promises;

mod first;
mod restart;

pub use self::{
    first::{FirstMemory, LEAST_GUESS, Past, first_memory},
    restart::{AfterOutgrowing, Outgrown, after_outgrowing},
};
use std::time::Duration;

use neap_messages::{Cpu, Memory, Resources, resize::SizeRange};

/// Memory that is added on top of an amount: a fraction of the amount, with a minimum for small amounts.
#[derive(Clone, Copy, Debug)]
struct Margin {
    /// The margin is the amount divided by this.
    divisor: u64,
    at_least: Memory,
}

impl Margin {
    const fn fixed(amount: Memory) -> Self {
        Self { divisor: u64::MAX, at_least: amount }
    }

    /// The amount plus the margin, rounded up to whole MiB.
    fn added_to(self, amount: Memory) -> Memory {
        amount.plus_share(self.divisor, self.at_least)
    }
}

/// A task that has run for less than this loses little if it is restarted, so it is sized more boldly.
const YOUNG: Duration = Duration::from_secs(60);

/// CPU sizes that neap chooses are multiples of this.
const CPU_STEP: Cpu = Cpu(100);

/// What a task needs above its use in order to make progress.
const HEADROOM: Margin = Margin { divisor: 16, at_least: Memory::mib(4) };
/// What a task keeps above its use when its room is wanted back.
const KEPT_UNDER_PRESSURE: Margin = Margin { divisor: 8, at_least: Memory::mib(8) };
/// What is added to a past peak, for the kernel's own memory and for a run that differs a little.
const ABOVE_PAST_PEAK: Margin = Margin { divisor: 10, at_least: Memory::mib(8) };

/// The smallest size at which a task that uses `used` can make progress.
pub fn with_headroom(used: Memory) -> Memory {
    HEADROOM.added_to(used)
}

/// How far a task of `size` can be shrunk when its room is wanted back.
///
/// A fixed axis is not shrunk. Neither is memory whose use has not been measured.
pub fn tightest(range: &SizeRange, size: &Resources, used: Option<Memory>) -> Resources {
    let mut tightest = size.clone();
    if range.max_cpu.is_some() {
        tightest.cpu = range.least.cpu.min(size.cpu);
    }
    if range.max_mem.is_some()
        && let Some(used) = used
    {
        tightest.mem = KEPT_UNDER_PRESSURE.added_to(used).max(range.least.mem).min(size.mem);
    }
    tightest
}

/// The low end of the range to advise for a job whose tasks used at most `peak`.
pub fn enough_for(peak: &Resources) -> Resources {
    let cpu = peak.cpu.max(SizeRange::SMALLEST.cpu).0.next_multiple_of(CPU_STEP.0);
    Resources::new(Cpu(cpu), ABOVE_PAST_PEAK.added_to(peak.mem))
}
