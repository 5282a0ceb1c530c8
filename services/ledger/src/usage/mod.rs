//! Who has used what: the sums that outlive the history of jobs.
//!
//! They follow from the journal and are part of its snapshots, so nothing is lost or counted twice in a crash.

mod spans;

use std::{collections::BTreeMap, sync::Arc};

use neap_journal::usage::{Amounts, Key, Measure, Payer, Series, Span, UsageTables};
use neap_messages::{
    Memory, Timestamp, UserName, limits,
    usage::{UsageBy, UsageRow},
};

/// When a table is past its limit, this many of its keys are summed up.
const KEYS_MERGED: usize = limits::USAGE_KEYS / 10;

/// Something to be counted.
#[derive(Debug)]
pub(crate) struct Charge {
    pub payer: Payer,
    pub span: Span,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct UsageBook(pub(crate) UsageTables);

impl UsageBook {
    pub(crate) fn enter(&mut self, Charge { payer, span }: Charge, now: Timestamp) {
        let named = |name: &str| Key { name: name.into(), owner: None };
        let kind = payer.kind.map(|kind| Key { name: kind.as_str().into(), owner: Some(payer.user.clone()) });
        self.add(UsageBy::User, named(payer.user.as_str()), span, now);
        self.add(UsageBy::Queue, named(payer.queue.as_str()), span, now);
        self.add(UsageBy::Kind, kind.unwrap_or_default(), span, now);
        if let Some(node) = payer.node {
            self.add(UsageBy::Node, named(node.as_str()), span, now);
        }
    }

    fn add(&mut self, by: UsageBy, key: Key, span: Span, now: Timestamp) {
        let now = now.0.as_microsecond();
        let table = self.0.entry(by).or_default();
        if table.len() >= limits::USAGE_KEYS && !table.contains_key(&key) {
            merge_smallest(table, now);
        }
        spans::push(Arc::make_mut(table.entry(key).or_default()), span, now);
    }

    /// The rows that have anything in the period, in the order of their keys. A kind whose owner is not one that
    /// `may_see_kinds_of` allows counts as [`UsageRow::OTHER`].
    pub fn rows(
        &self,
        by: UsageBy,
        since: Option<Timestamp>,
        until: Option<Timestamp>,
        may_see_kinds_of: impl Fn(&UserName) -> bool,
    ) -> Vec<UsageRow> {
        let start = since.map_or(i64::MIN, |since| since.0.as_microsecond());
        let end = until.map_or(i64::MAX, |until| until.0.as_microsecond());
        let mut sums: BTreeMap<&str, Amounts> = BTreeMap::new();
        for (key, series) in self.0.get(&by).into_iter().flatten() {
            let has_own_row = *key != Key::default() && key.owner.as_ref().is_none_or(&may_see_kinds_of);
            let sum = sums.entry(if has_own_row { &key.name } else { UsageRow::OTHER }).or_default();
            for span in series.spans() {
                spans::add_to(sum, &spans::part(span, start, end));
            }
        }
        sums.retain(|_, sum| *sum != Amounts::default());
        sums.into_iter().map(|(key, sum)| row(by, key, &sum)).collect()
    }
}

/// Moves the keys that have booked the least memory to the default key. So a flood of small jobs, each with a name of its
/// own, pushes out only its like.
fn merge_smallest(table: &mut BTreeMap<Key, Arc<Series>>, now: i64) {
    let booked = |series: &Series| -> u128 {
        series.spans().map(|span| u128::from(span.amounts[Measure::MemBookedMibMs as usize])).sum()
    };
    let mut merged = table.remove(&Key::default()).map(Arc::unwrap_or_clone).unwrap_or_default();
    let mut keys: Vec<(u128, Key)> = table.iter().map(|(key, series)| (booked(series), key.clone())).collect();
    keys.sort();
    for (_, key) in keys.iter().take(KEYS_MERGED) {
        merged.periods.extend(table.remove(key).iter().flat_map(|series| series.spans()));
    }
    spans::coarsen(&mut merged.periods, now);
    table.insert(Key::default(), merged.into());
}

fn row(by: UsageBy, key: &str, sum: &Amounts) -> UsageRow {
    let count = |measure: Measure| sum[measure as usize];
    let seconds = |measure: Measure| count(measure) as f64 / 1000.0;
    let byte_seconds = |measure: Measure| (seconds(measure) * Memory::mib(1).0 as f64).round();
    let jobs = |measure: Measure| if by == UsageBy::Node { None } else { Some(count(measure)) };
    UsageRow {
        key: key.into(),
        cpu_seconds: seconds(Measure::CpuMs),
        cpu_booked_seconds: seconds(Measure::CpuBookedMs),
        mem_booked_byte_seconds: byte_seconds(Measure::MemBookedMibMs),
        mem_used_byte_seconds: byte_seconds(Measure::MemUsedMibMs),
        gpu_seconds: seconds(Measure::GpuMs),
        run_seconds: seconds(Measure::RunMs),
        harvested_cpu_seconds: seconds(Measure::HarvestedCpuMs),
        lost_cpu_seconds: seconds(Measure::LostCpuMs),
        attempts: count(Measure::Attempts),
        jobs: jobs(Measure::Jobs),
        jobs_succeeded: jobs(Measure::JobsSucceeded),
        jobs_failed: jobs(Measure::JobsFailed),
        jobs_cancelled: jobs(Measure::JobsCancelled),
    }
}

#[cfg(test)]
mod tests {
    use neap_messages::JobId;

    use super::*;

    fn charge(kind: &str, amount: u64) -> Charge {
        let payer = Payer {
            job: JobId(1),
            submitted: Timestamp::default(),
            user: "ada".parse().unwrap(),
            queue: Default::default(),
            kind: Some(kind.parse().unwrap()),
            node: None,
        };
        Charge { payer, span: Span { start: 0, end: 1, amounts: [amount; 13] } }
    }

    #[test]
    fn a_flood_of_small_kinds_is_summed_up_and_pushes_out_no_large_one() {
        let flood = 2 * limits::USAGE_KEYS as u64;
        let mut book = UsageBook::default();
        book.enter(charge("align", 1000), Timestamp::default());
        for number in 0..flood {
            book.enter(charge(&format!("small-{number}"), 1), Timestamp::default());
        }
        let rows = book.rows(UsageBy::Kind, None, None, |_| true);
        assert!(rows.len() <= limits::USAGE_KEYS);
        assert_eq!(rows.iter().find(|row| row.key == "align").unwrap().attempts, 1000);
        assert_eq!(rows.iter().map(|row| row.attempts).sum::<u64>(), 1000 + flood);
    }
}
