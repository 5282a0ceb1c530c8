//! How an elastic task's size follows its use: it grows ahead of a rise, and is trimmed once use has stayed low.

use std::time::Duration;

use neap_messages::{Cpu, Memory, Resources, resize::SizeRange};

use super::{CPU_STEP, Margin, YOUNG, tightest};

/// More memory is asked for this long before the task would reach its size.
pub const LOOK_AHEAD: Duration = Duration::from_millis(100);

/// Use counts as low once it has been low for the task's age divided by this, within the bounds below. So a long task
/// is not trimmed in every lull, and a short one gives its room back while another task can still use it.
const WINDOW_DIVISOR: u32 = 8;
/// The memory of a young task is trimmed sooner.
const YOUNG_WINDOW_DIVISOR: u32 = 16;
const SHORTEST_MEMORY_WINDOW: Duration = Duration::from_millis(300);
const SHORTEST_CPU_WINDOW: Duration = Duration::from_secs(3);
const LONGEST_WINDOW: Duration = Duration::from_secs(300);

/// A task that starts above the low end of its range is expected to use this much of its first size.
const EXPECTED_USE_PERCENT: u64 = 80;

/// A task that has used less than this part of what was expected, after the time below, is not like its kind.
const FAR_BELOW_DIVISOR: u64 = 10;
const FAR_BELOW_FOR: Duration = Duration::from_secs(600);
/// After this long, a task that is not near what was expected gives its room up for a paused neighbour.
const KEEPS_FROM_PAUSED_FOR: Duration = Duration::from_secs(10);

/// A task needs more CPU when it uses this much of what it has.
const CPU_BUSY_PERCENT: u64 = 90;
/// A new CPU size, larger or smaller, is this much of the use that it is based on.
const CPU_TARGET_PERCENT: u64 = 125;
/// CPU is trimmed when the size is more than this much of the peak, plus one [`CPU_STEP`].
const CPU_TRIM_ABOVE_PERCENT: u64 = 150;

/// A task needs more memory when less than its size divided by this is left, and less than the amount below.
const MEMORY_NEARLY_FULL_DIVISOR: u64 = 16;
const MOST_WHEN_NEARLY_FULL: Memory = Memory::mib(512);
/// A task that needs more memory asks for this much above its expected use.
const GROW_TO: Margin = Margin { divisor: 6, at_least: Memory::mib(16) };
/// A large task grows no faster than a small one, so it asks for no more than this.
const LARGEST_GROWTH: Margin = Margin::fixed(Memory::gib(2));
/// Memory is trimmed when the size is more than this much above the peak.
const TRIM_ABOVE: Margin = Margin { divisor: 4, at_least: Memory::mib(20) };
/// Memory is trimmed to this much above the peak.
const TRIM_TO: Margin = Margin { divisor: 7, at_least: Memory::mib(12) };
/// For a paused neighbour, memory is trimmed only if the size is more than this much above the tightest size.
const WORTH_GIVING_UP: Margin = Margin { divisor: 32, at_least: Memory::mib(2) };

/// What has been measured of one task.
#[derive(Clone, Copy, Debug, Default)]
pub struct Observed {
    /// The latest sample of CPU use.
    pub cpu: Cpu,
    /// The latest sample of memory use.
    pub mem: Memory,
    /// The highest CPU use within [`cpu_window`].
    pub cpu_peak: Cpu,
    /// The highest memory use within [`memory_window`].
    pub mem_peak: Memory,
    /// The memory that the task will add within [`LOOK_AHEAD`] at its present rate.
    pub mem_ahead: Memory,
    /// Memory use is rising, or has not yet reached [`expected_use`].
    pub expects_more_mem: bool,
}

/// Who else wants the task's room.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Pressure {
    pub node_wants_cpu: bool,
    pub node_wants_mem: bool,
    pub neighbour_is_paused: bool,
}

/// How far back the CPU peak of a task of this age reaches.
pub fn cpu_window(age: Duration) -> Duration {
    (age / WINDOW_DIVISOR).clamp(SHORTEST_CPU_WINDOW, LONGEST_WINDOW)
}

/// How far back the memory peak of a task of this age reaches.
pub fn memory_window(age: Duration) -> Duration {
    let divisor = if age < YOUNG { YOUNG_WINDOW_DIVISOR } else { WINDOW_DIVISOR };
    (age / divisor).clamp(SHORTEST_MEMORY_WINDOW, LONGEST_WINDOW)
}

/// The memory use that a new attempt must reach before its size is trimmed.
///
/// An attempt that starts above the low end of its range is expected to need that much, so it keeps the size meanwhile.
pub fn expected_use(first_size: Memory, range: &SizeRange) -> Memory {
    if first_size > range.least.mem { Memory(percent(first_size.0, EXPECTED_USE_PERCENT)) } else { Memory(0) }
}

/// Whether a step in use, from `before` to `now`, ends the wait for `expected`. It does so by reaching that, or by
/// showing that the task has come near it and is past its peak.
pub fn ends_expectation(expected: Memory, before: Memory, now: Memory) -> bool {
    let near = Memory(expected.0 / 2);
    now >= expected || (before >= near && now < near)
}

/// Whether a task of this `age` still keeps its first size, as it waits to use what was `expected`.
pub fn is_still_expected(expected: Memory, used: Memory, age: Duration, pressure: Pressure) -> bool {
    let is_unlike_its_kind = age >= FAR_BELOW_FOR && used.0 < expected.0 / FAR_BELOW_DIVISOR;
    let gives_way = pressure.neighbour_is_paused && age >= KEEPS_FROM_PAUSED_FOR && used.0 < expected.0 / 2;
    expected > Memory(0) && !is_unlike_its_kind && !gives_way
}

/// The size that a task can do with. It is never more than `size`, and never less than [`tightest`].
pub fn trimmed(size: &Resources, range: &SizeRange, observed: &Observed, pressure: Pressure) -> Resources {
    let tightest = tightest(range, size, Some(observed.mem));

    let cpu_peak = observed.cpu_peak.0;
    let cpu = if pressure.node_wants_cpu {
        tightest.cpu
    } else if size.cpu.0 > percent(cpu_peak, CPU_TRIM_ABOVE_PERCENT) + CPU_STEP.0 {
        Cpu(percent(cpu_peak, CPU_TARGET_PERCENT).next_multiple_of(CPU_STEP.0))
    } else {
        size.cpu
    };

    let mem = if pressure.node_wants_mem {
        tightest.mem
    } else if observed.expects_more_mem {
        size.mem
    } else if pressure.neighbour_is_paused && size.mem > WORTH_GIVING_UP.added_to(tightest.mem) {
        tightest.mem
    } else if size.mem > TRIM_ABOVE.added_to(observed.mem_peak) {
        TRIM_TO.added_to(observed.mem_peak)
    } else {
        size.mem
    };

    Resources { cpu: cpu.clamp(tightest.cpu, size.cpu), mem: mem.clamp(tightest.mem, size.mem), ..size.clone() }
}

/// The size that a task's use calls for. It is never less than `size`.
///
/// Every change of a wish is a record in the journal. So `last_wish` is repeated until it is granted, the task has
/// nearly outgrown it too, or the task no longer needs it.
pub fn wish(size: &Resources, last_wish: &Resources, range: &SizeRange, observed: &Observed) -> Resources {
    let has_enough_cpu = |cpu: Cpu| observed.cpu.0 < percent(cpu.0, CPU_BUSY_PERCENT);
    let cpu = if range.max_cpu.is_none() || has_enough_cpu(size.cpu) {
        size.cpu
    } else if has_enough_cpu(last_wish.cpu) {
        last_wish.cpu
    } else {
        let above_target = percent(observed.cpu.0, CPU_TARGET_PERCENT) + 1;
        range.cpu().clamp(Cpu(above_target.next_multiple_of(CPU_STEP.0)))
    };

    let mem_soon = Memory(observed.mem.0 + observed.mem_ahead.0);
    let has_enough_mem =
        |mem: Memory| mem_soon.0 <= mem.0 - (mem.0 / MEMORY_NEARLY_FULL_DIVISOR).min(MOST_WHEN_NEARLY_FULL.0);
    let mem = if range.max_mem.is_none() || has_enough_mem(size.mem) {
        size.mem
    } else if has_enough_mem(last_wish.mem) {
        last_wish.mem
    } else {
        range.mem().clamp(GROW_TO.added_to(mem_soon).min(LARGEST_GROWTH.added_to(mem_soon)))
    };

    size.join(&Resources::new(cpu, mem))
}

fn percent(amount: u64, percent: u64) -> u64 {
    amount * percent / 100
}
