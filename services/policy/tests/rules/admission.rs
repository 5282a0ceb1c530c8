use std::time::Duration;

use neap_messages::Memory;
use neap_policy::admission::{Lines, MINUTES_REMEMBERED, Outcomes, counted_use, forecast};
use proptest::{collection::vec, prelude::*};

use crate::seeded;

const DEFAULT_LINES: Lines = Lines { admit: Memory::gib(80), reclaim: Memory::gib(90) };

fn any_memory() -> impl Strategy<Value = Memory> {
    (0..=100u64).prop_map(Memory::gib)
}

/// Peaks between two levels, so that calm histories are as likely as wild ones.
fn any_minutes() -> impl Strategy<Value = Vec<Memory>> {
    (0..=60u64, 0..=40u64)
        .prop_flat_map(|(low, range)| vec((low..=low + range).prop_map(Memory::gib), 1..=MINUTES_REMEMBERED))
}

fn any_lines() -> impl Strategy<Value = Lines> {
    (any_memory(), any_memory()).prop_map(|(one, other)| Lines { admit: one.min(other), reclaim: one.max(other) })
}

fn any_outcomes() -> impl Strategy<Value = Outcomes> {
    (0..1000u64, 0..200u64).prop_map(|(finished, evicted)| outcomes(finished, evicted))
}

fn outcomes(finished_hours: u64, evicted_hours: u64) -> Outcomes {
    Outcomes { finished: Duration::from_hours(finished_hours), evicted: Duration::from_hours(evicted_hours) }
}

fn counted(minutes: &[Memory], outcomes: Outcomes, lines: Lines) -> Memory {
    counted_use(forecast(minutes, outcomes), lines)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn without_a_history_nothing_is_counted(outcomes in any_outcomes(), lines in any_lines()) {
        prop_assert_eq!(counted(&[], outcomes, lines), Memory(0));
    }

    #[test]
    fn use_that_never_falls_gets_no_margin_whatever_was_lost(
        mut minutes in any_minutes(),
        outcomes in any_outcomes(),
        lines in any_lines(),
    ) {
        minutes.sort();
        prop_assert!(counted(&minutes, outcomes, lines) <= minutes[minutes.len() - 1]);
    }

    #[test]
    fn three_quarters_of_the_room_above_the_highest_peak_are_always_offered(
        minutes in any_minutes(),
        outcomes in any_outcomes(),
        lines in any_lines(),
    ) {
        let above_highest = lines.admit.0.saturating_sub(minutes.iter().max().unwrap().0);
        let offered = lines.admit.0.saturating_sub(counted(&minutes, outcomes, lines).0);
        prop_assert!(offered >= above_highest / 4 * 3);
    }

    #[test]
    fn losing_work_never_makes_a_node_bolder_and_finishing_work_never_more_careful(
        minutes in any_minutes(),
        before in any_outcomes(),
        more in (1..100u64).prop_map(Duration::from_hours),
        lines in any_lines(),
    ) {
        let at_first = counted(&minutes, before, lines);
        let after_loss = Outcomes { evicted: before.evicted + more, ..before };
        let after_success = Outcomes { finished: before.finished + more, ..before };
        prop_assert!(counted(&minutes, after_loss, lines) >= at_first);
        prop_assert!(counted(&minutes, after_success, lines) <= at_first);
    }

    #[test]
    fn after_three_idle_weeks_a_node_is_as_bold_as_one_that_never_lost_work(
        minutes in any_minutes(),
        outcomes in any_outcomes(),
        lines in any_lines(),
    ) {
        let faded = outcomes.faded(Duration::from_hours(21 * 24));
        let never_lost = counted(&minutes, Outcomes::default(), lines);
        prop_assert!(counted(&minutes, faded, lines).0 <= never_lost.0 + Memory::mib(1).0);
    }

    #[test]
    fn a_burst_that_comes_at_least_every_half_hour_fits_below_the_reclaim_line(
        period in 2..=30usize,
        burst in (20..=90u64).prop_map(Memory::gib),
        outcomes in any_outcomes(),
    ) {
        let mut minutes = vec![Memory::gib(20); MINUTES_REMEMBERED];
        for used in minutes.iter_mut().step_by(period) {
            *used = burst;
        }
        let offered = DEFAULT_LINES.admit.0.saturating_sub(counted(&minutes, outcomes, DEFAULT_LINES).0);
        prop_assert!(burst.0 + offered <= DEFAULT_LINES.reclaim.0);
    }
}

#[test]
fn a_few_percent_of_lost_work_widen_the_margin() {
    let minutes = [40, 30, 20, 30, 45, 25].repeat(20).into_iter().map(Memory::gib).collect::<Vec<_>>();
    let nothing_lost = counted(&minutes, outcomes(100, 0), DEFAULT_LINES);
    let some_lost = counted(&minutes, outcomes(95, 5), DEFAULT_LINES);
    assert!(some_lost > nothing_lost, "{some_lost} against {nothing_lost}");
}
