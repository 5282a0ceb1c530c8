use std::time::Duration;

use neap_messages::{
    Cpu, Memory, Resources, Timestamp,
    resize::{Pause, SizeRange},
};
use neap_policy::sizes::{
    elastic::{self, Observed, Pressure},
    enough_for, limits, tightest, with_headroom,
};
use proptest::{option, prelude::*};

use crate::seeded;

fn any_cpu() -> impl Strategy<Value = Cpu> {
    (1..8000u64).prop_map(Cpu)
}

/// From 1M to 16G, with small amounts as likely as large ones.
pub fn any_memory() -> impl Strategy<Value = Memory> {
    (20..34u32).prop_flat_map(|bits| (1u64 << bits)..(2 << bits)).prop_map(Memory)
}

prop_compose! {
    /// A range, and a size within it.
    fn any_task()(
        least in (any_cpu(), any_memory()),
        size in (any_cpu(), any_memory()),
        more_cpu in option::of(any_cpu()),
        more_mem in option::of(any_memory()),
    ) -> (SizeRange, Resources) {
        let least = Resources::new(least.0, least.1);
        let max_cpu = more_cpu.map(|more| Cpu(least.cpu.0 + more.0));
        let max_mem = more_mem.map(|more| Memory(least.mem.0 + more.0));
        let range = SizeRange { max_cpu, max_mem, ..least.into() };
        let size = range.clamp(&Resources::new(size.0, size.1));
        (range, size)
    }
}

prop_compose! {
    fn any_observed()(
        cpu in any_cpu(),
        mem in any_memory(),
        cpu_peak in any_cpu(),
        mem_peak in any_memory(),
        mem_ahead in option::of(any_memory()),
    ) -> Observed {
        Observed {
            cpu,
            mem,
            cpu_peak: cpu_peak.max(cpu),
            mem_peak: mem_peak.max(mem),
            mem_ahead: mem_ahead.unwrap_or_default(),
            expects_more_mem: mem_ahead.is_some(),
        }
    }
}

prop_compose! {
    fn any_pressure()(node_wants_cpu: bool, node_wants_mem: bool, neighbour_is_paused: bool) -> Pressure {
        Pressure { node_wants_cpu, node_wants_mem, neighbour_is_paused }
    }
}

fn steady(cpu: Cpu, mem: Memory) -> Observed {
    Observed { cpu, mem, cpu_peak: cpu, mem_peak: mem, ..Observed::default() }
}

fn wide_range() -> SizeRange {
    SizeRange { max_cpu: Some(Cpu::MAX), max_mem: Some(Memory::MAX), ..SizeRange::SMALLEST.into() }
}

#[test]
fn a_busy_task_wishes_for_a_quarter_more_cpu_and_a_sixth_more_memory() {
    let size = Resources::new(Cpu(1000), Memory::mib(600));
    let wish = elastic::wish(&size, &size, &wide_range(), &steady(size.cpu, size.mem));
    assert_eq!(wish, Resources::new(Cpu(1300), Memory::mib(700)));
}

#[test]
fn an_idle_task_is_trimmed_to_a_seventh_above_its_peak_or_under_pressure_to_an_eighth() {
    let size = Resources::new(Cpu(4000), Memory::gib(4));
    let observed = steady(Cpu(800), Memory::mib(560));
    let trimmed = |pressure| elastic::trimmed(&size, &wide_range(), &observed, pressure);
    assert_eq!(trimmed(Pressure::default()), Resources::new(Cpu(1000), Memory::mib(640)));
    assert_eq!(trimmed(Pressure { node_wants_mem: true, ..Pressure::default() }).mem, Memory::mib(630));
    assert_eq!(trimmed(Pressure { neighbour_is_paused: true, ..Pressure::default() }).mem, Memory::mib(630));
}

#[test]
fn a_pause_lasts_as_long_as_the_task_has_run_unless_it_needs_more_than_the_node() {
    let node = Memory::gib(8);
    let minutes = |count: u64| Duration::from_secs(60 * count);
    assert_eq!(limits::pause_length(minutes(0), Memory::gib(1), node), limits::SHORTEST_PAUSE);
    assert_eq!(limits::pause_length(minutes(5), Memory::gib(1), node), minutes(5));
    assert_eq!(limits::pause_length(minutes(500), Memory::gib(1), node), limits::LONGEST_PAUSE);
    assert_eq!(limits::pause_length(minutes(5), node, node), limits::SHORTEST_PAUSE);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_trim_stays_in_the_range_and_takes_no_memory_that_is_in_use(
        (range, size) in any_task(),
        observed in any_observed(),
        pressure in any_pressure(),
    ) {
        let trimmed = elastic::trimmed(&size, &range, &observed, pressure);
        prop_assert!(trimmed.fits_in(&size));
        prop_assert_eq!(&range.clamp(&trimmed), &trimmed);
        prop_assert!(trimmed.mem == size.mem || limits::can_shrink_to(trimmed.mem, observed.mem));
    }

    #[test]
    fn a_wish_stays_in_the_range_and_is_not_changed_by_the_same_use(
        (range, size) in any_task(),
        observed in any_observed(),
    ) {
        let wish = elastic::wish(&size, &size, &range, &observed);
        prop_assert!(size.fits_in(&wish));
        prop_assert_eq!(&range.clamp(&wish), &wish);
        prop_assert_eq!(&elastic::wish(&size, &wish, &range, &observed), &wish);
    }

    #[test]
    fn steady_use_does_not_make_a_size_swing((range, size) in any_task(), cpu in any_cpu(), mem in any_memory()) {
        let observed = steady(cpu, mem);
        let step = |size: &Resources| {
            let trimmed = elastic::trimmed(size, &range, &observed, Pressure::default());
            elastic::wish(&trimmed, &trimmed, &range, &observed)
        };
        let settled = step(&size);
        prop_assert_eq!(step(&settled), settled);
    }

    #[test]
    fn the_kernel_limit_is_between_the_size_and_the_top_of_the_range(
        (range, size) in any_task(),
        node in any_memory(),
    ) {
        let limit = limits::kernel_limit(&range, size.mem, node);
        prop_assert!((size.mem..=range.mem().top()).contains(&limit));
        prop_assert!(limit > node || limit == range.mem().top());
    }

    #[test]
    fn the_advised_size_leaves_headroom_above_the_peak(cpu in any_cpu(), mem in any_memory()) {
        let advised = enough_for(&Resources::new(cpu, mem));
        prop_assert!(advised.cpu >= cpu);
        prop_assert!(advised.mem >= with_headroom(mem));
        prop_assert!(with_headroom(mem) > mem);
    }

    /// A scheduler or an agent of 0.1.0 can be at the other end, and both ends must expect the same sizes.
    #[test]
    fn sizes_agree_with_those_of_0_1_0((range, size) in any_task(), used in any_memory(), is_measured: bool) {
        let pause = Pause { used, deadline: Timestamp::default() };
        prop_assert_eq!(limits::needed_to_resume(used, &range), pause.needs(&range));
        let used = is_measured.then_some(used);
        prop_assert_eq!(tightest(&range, &size, used), range.tightest(&size, used));
    }
}
