//! One key's usage over time. The older it is, the more coarsely it is kept, so that years of it stay small.

use std::collections::BTreeMap;

use jiff::tz::Offset;
use neap_journal::usage::{Amounts, Series, Span};

const MINUTE: i64 = 60 * 1_000_000;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;
/// Single days are kept for at least this long, which covers the whole of last month.
const DAYS_KEPT: i64 = 62;
/// This many of the latest spans stay as they were counted.
const SPANS_KEPT_EXACT: usize = 32;
/// Once there are this many more, those are summed up.
const COARSEN_EVERY: usize = 64;

pub fn add_to(sum: &mut Amounts, more: &Amounts) {
    for (sum, more) in sum.iter_mut().zip(more) {
        *sum = sum.saturating_add(*more);
    }
}

/// The part of a span that lies from `start` up to `end`. Parts that follow each other add up to the whole exactly.
pub fn part(span: &Span, start: i64, end: i64) -> Amounts {
    if start <= span.start && span.end <= end {
        return span.amounts;
    }
    let length = u128::from(span.end.abs_diff(span.start));
    let up_to = |amount: u64, time: i64| {
        let elapsed = time.clamp(span.start, span.end).abs_diff(span.start);
        (u128::from(amount) * u128::from(elapsed) / length) as u64
    };
    span.amounts.map(|amount| up_to(amount, end).saturating_sub(up_to(amount, start)))
}

pub fn push(series: &mut Series, span: Span, now: i64) {
    series.latest.push(span);
    if series.latest.len() >= SPANS_KEPT_EXACT + COARSEN_EVERY {
        series.periods.extend(series.latest.drain(..COARSEN_EVERY));
        coarsen(&mut series.periods, now);
    }
}

/// Sums up spans by minute, hour, day or month, according to their age at `now`.
pub fn coarsen(spans: &mut Vec<Span>, now: i64) {
    let calendar = Calendar::at(now);
    let mut periods: BTreeMap<i64, Span> = BTreeMap::new();
    for span in spans.drain(..) {
        let mut start = span.start;
        while start < span.end {
            let period_end = calendar.end_of_period(start);
            let end = span.end.min(period_end);
            // A period reaches only from its first use to its last, so a short job keeps its exact time.
            let period = periods.entry(period_end).or_insert(Span { start, end, amounts: Amounts::default() });
            period.start = period.start.min(start);
            period.end = period.end.max(end);
            add_to(&mut period.amounts, &part(&span, start, end));
            start = end;
        }
    }
    spans.extend(periods.into_values());
}

/// From when on each length of period is used. All periods are in UTC, and each lies within one of the next length.
struct Calendar {
    minutes_from: i64,
    hours_from: i64,
    days_from: i64,
}

impl Calendar {
    fn at(now: i64) -> Self {
        Self {
            minutes_from: round_down(now - HOUR, HOUR),
            hours_from: round_down(now - DAY, DAY),
            days_from: month_of(now - DAYS_KEPT * DAY).start,
        }
    }

    fn end_of_period(&self, time: i64) -> i64 {
        if time >= self.minutes_from {
            round_down(time, MINUTE) + MINUTE
        } else if time >= self.hours_from {
            round_down(time, HOUR) + HOUR
        } else if time >= self.days_from {
            round_down(time, DAY) + DAY
        } else {
            month_of(time).end
        }
    }
}

fn round_down(time: i64, unit: i64) -> i64 {
    time - time.rem_euclid(unit)
}

fn month_of(time: i64) -> std::ops::Range<i64> {
    let timestamp = jiff::Timestamp::from_microsecond(time).expect("it is near a time of the scheduler's clock");
    let date = Offset::UTC.to_datetime(timestamp).date();
    let start = round_down(time, DAY) - i64::from(date.day() - 1) * DAY;
    start..start + i64::from(date.days_in_month()) * DAY
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    fn micros(time: &str) -> i64 {
        time.parse::<jiff::Timestamp>().unwrap().as_microsecond()
    }

    fn total(spans: &[Span], start: i64, end: i64) -> u64 {
        spans.iter().map(|span| part(span, start, end)[0]).sum()
    }

    #[test]
    fn ten_years_of_steady_use_stay_small_and_keep_each_month_and_each_recent_day_exact() {
        let first = micros("2030-01-01T00:00:00Z");
        let now = micros("2040-01-01T00:00:00Z");
        let mut series = Series::default();
        for start in (first..now).step_by(6 * HOUR as usize) {
            push(&mut series, Span { start, end: start + 6 * HOUR, amounts: [6; 13] }, start + 6 * HOUR);
        }
        let spans: Vec<Span> = series.spans().copied().collect();
        assert!(spans.len() < 400, "{} spans", spans.len());
        assert_eq!(total(&spans, micros("2032-02-01T00:00:00Z"), micros("2032-03-01T00:00:00Z")), 29 * 24);
        assert_eq!(total(&spans, micros("2039-11-05T00:00:00Z"), micros("2039-11-06T00:00:00Z")), 24);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 64, ..ProptestConfig::default() })]

        #[test]
        fn coarsening_loses_nothing_and_two_periods_add_up_to_the_whole(
            counted in vec((0..400 * DAY, 1..3 * DAY, 0..1u64 << 50), 0..100),
            cut in 0..400 * DAY,
        ) {
            let now = micros("2030-06-15T12:34:56Z");
            let span = |&(age, length, amount): &(i64, i64, u64)| Span { start: now - age - length, end: now - age, amounts: [amount; 13] };
            let mut spans: Vec<Span> = counted.iter().map(span).collect();
            let whole = total(&spans, i64::MIN, i64::MAX);
            coarsen(&mut spans, now);
            prop_assert_eq!(total(&spans, i64::MIN, now - cut) + total(&spans, now - cut, i64::MAX), whole);
        }
    }
}
