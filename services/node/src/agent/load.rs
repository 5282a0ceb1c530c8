//! The terms of the node's load: what its containers use, what they are still to take, and what other programs use.
//!
//! Use is a peak of the containers' sum: the recent one for CPU, and for memory the next one, if that is forecast to be
//! higher. The sum of their peaks would leave far less room, since the peaks seldom fall together.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use neap_keeper_core::peak::{Peak, RESOLUTION};
use neap_messages::{Class, ContainerId, Cpu, JobId, Memory, Moment, Resources, node::Usage};
use neap_policy::admission::{self, Lines, YOUNG_FOR};

use super::{
    containers::{Containers, Local},
    forecast::Forecaster,
};

/// A container's past use of CPU counts for its age divided by this, within the bounds below. So an old service is remembered
/// through its lulls, and a task's start is soon forgotten.
const WINDOW_DIVISOR: u32 = 8;
const SHORTEST_WINDOW: Duration = Duration::from_secs(3);
const LONGEST_WINDOW: Duration = Duration::from_secs(1800);
/// Peaks within this much time, or within the container's window if that is shorter, count as if they had fallen
/// together. Older peaks of CPU are added up minute by minute, and those of memory are left to the [`Forecaster`].
const RECENT: Duration = Duration::from_secs(120);

/// After an eviction, foreign use is not believed to have fallen for this long.
const FIRST_CAUTION: Duration = Duration::from_secs(15);
/// Each further eviction multiplies the time of caution by this, up to [`LONGEST_CAUTION`].
const CAUTION_FACTOR: u32 = 4;
const LONGEST_CAUTION: Duration = Duration::from_secs(1800);
/// Evictions this close together count as one.
const SAME_EVICTION: Duration = Duration::from_secs(10);
/// Of the jobs whose room is no longer lent, only so many of the newest are remembered.
const MOST_JOBS_KEPT_WHOLE: usize = 1000;

#[derive(Default)]
pub struct UsageTracker {
    histories: BTreeMap<ContainerId, History>,
    forecaster: Forecaster,
    /// `None` when the totals have to be worked out again.
    totals: Option<Totals>,
    /// How long after `last_eviction` foreign use may only rise.
    caution: Duration,
    last_eviction: Moment,
    foreign: Resources,
    /// The jobs that have lost a guaranteed task here for lack of memory. See [`Self::is_kept_whole`].
    kept_whole: BTreeSet<JobId>,
}

/// What the containers have used together, as recent peaks.
#[derive(Clone, Copy)]
struct Totals {
    cpu: Cpu,
    /// The memory of the containers that the forecast covers.
    covered: Memory,
    /// The memory of the other containers.
    young: Memory,
}

/// One container's past use.
struct History {
    began: Moment,
    cpu: Axis,
    mem: Axis,
    /// The most CPU that the container used in each of the last minutes, newest first.
    minutes: VecDeque<(u64, Cpu)>,
}

/// One container's recent use of CPU, or of memory.
#[derive(Default)]
struct Axis {
    recent: Peak,
    /// The container's size at the last sample.
    size: u64,
    /// When the container started or grew. The first sample after its warm-up clears this.
    warming_since: Option<Moment>,
}

impl Axis {
    fn add(&mut self, used: u64, size: u64, window: Duration, warmup: Duration, now: Moment) {
        self.recent.add(used, now, window);
        if size > self.size {
            self.warming_since = Some(now);
        }
        if self.warming_since.is_some_and(|since| now.since(since) >= warmup) {
            self.warming_since = None;
        }
        self.size = size;
    }

    fn pending(&self, size: u64) -> u64 {
        let is_warm = self.warming_since.is_none() && size <= self.size;
        if is_warm { 0 } else { size.saturating_sub(self.recent.highest()) }
    }
}

impl History {
    fn new(now: Moment) -> Self {
        Self { began: now, cpu: Axis::default(), mem: Axis::default(), minutes: VecDeque::new() }
    }

    fn add(&mut self, used: &Resources, size: &Resources, warmup: Duration, now: Moment) {
        let window = (now.since(self.began) / WINDOW_DIVISOR).clamp(SHORTEST_WINDOW, LONGEST_WINDOW);
        self.cpu.add(used.cpu.0.next_multiple_of(RESOLUTION.cpu.0), size.cpu.0, window.min(RECENT), warmup, now);
        self.mem.add(used.mem.0.next_multiple_of(RESOLUTION.mem.0), size.mem.0, window.min(RECENT), warmup, now);

        let this_minute = whole_minutes(now.0);
        match self.minutes.front_mut() {
            Some((minute, most)) if *minute == this_minute => *most = used.cpu.max(*most),
            _ => self.minutes.push_front((this_minute, used.cpu)),
        }
        self.minutes.retain(|(minute, _)| this_minute - minute < whole_minutes(window));
    }
}

impl UsageTracker {
    pub fn sample(&mut self, containers: &Containers, usage: &[Usage], warmup: Duration, now: Moment) {
        self.forecaster.advance(now);
        for Usage { id, used, .. } in usage {
            let Some(local) = containers.all().get(id).filter(|local| !local.is_over()) else { continue };
            let history = self.histories.entry(*id).or_insert_with(|| History::new(now));
            history.add(used, &local.charge, warmup, now);
            if now.since(history.began) >= YOUNG_FOR {
                self.forecaster.add(*id, used.mem);
            }
        }
        self.totals = None;
    }

    /// Takes note of how an opportunistic container has ended. Call this before [`Self::forget`].
    pub fn opportunistic_ended(&mut self, id: ContainerId, was_evicted: bool, now: Moment) {
        if let Some(history) = self.histories.get(&id) {
            self.forecaster.attempt_ended(now.since(history.began), was_evicted);
        }
        if was_evicted {
            self.evicted(now);
        }
    }

    pub fn guaranteed_evicted(&mut self, job: JobId) {
        self.kept_whole.insert(job);
        if self.kept_whole.len() > MOST_JOBS_KEPT_WHOLE {
            self.kept_whole.pop_first();
        }
    }

    /// Whether none of the container's memory is lent.
    ///
    /// A guaranteed task can take its memory faster than opportunistic ones give it up, and the kernel then kills the
    /// largest process. If its room were lent again, the same could happen to every later attempt.
    pub fn is_kept_whole(&self, local: &Local) -> bool {
        local.booked() == Class::Guaranteed && self.kept_whole.contains(&local.attempt.job)
    }

    /// Drops the history of a container that has ended, and so will not reach its peak again.
    pub fn forget(&mut self, id: ContainerId) {
        if self.histories.remove(&id).is_some() {
            self.forecaster.forget(id);
            self.totals = None;
        }
    }

    /// What the containers count as using together.
    pub fn used(&mut self, lines: Lines) -> Resources {
        let totals = *self.totals.get_or_insert_with(|| totals(&self.histories, &self.forecaster));
        let covered = admission::counted_use(self.forecaster.forecast(), lines).max(totals.covered);
        Resources::new(totals.cpu, Memory(covered.0.saturating_add(totals.young.0)))
    }

    /// What new and grown containers are still to take: their size less their use, until they have warmed up.
    /// The memory of a container that is kept whole counts for as long as it runs.
    pub fn pending(&self, containers: &Containers) -> Resources {
        let live = containers.all().iter().filter(|(_, local)| !local.is_over());
        live.fold(Resources::default(), |sum, (id, local)| sum.plus(&self.pending_of(*id, local)))
    }

    fn pending_of(&self, id: ContainerId, local: &Local) -> Resources {
        let Resources { cpu, mem, .. } = local.charge;
        let Some(history) = self.histories.get(&id) else { return Resources::new(cpu, mem) };
        let pending_mem = if self.is_kept_whole(local) {
            mem.0.saturating_sub(history.mem.recent.highest())
        } else {
            history.mem.pending(mem.0)
        };
        Resources::new(Cpu(history.cpu.pending(cpu.0)), Memory(pending_mem))
    }

    /// The memory that one container adds to the load: its recent peak, and what it is still to take.
    pub fn memory_of(&self, id: ContainerId, local: &Local) -> Memory {
        let peak = self.histories.get(&id).map_or(0, |history| history.mem.recent.highest());
        Memory(peak + self.pending_of(id, local).mem.0)
    }

    fn evicted(&mut self, now: Moment) {
        let quiet_for = now.since(self.last_eviction);
        let is_first_in_a_long_time = self.caution.is_zero() || quiet_for > self.caution + LONGEST_CAUTION;
        if is_first_in_a_long_time {
            self.caution = FIRST_CAUTION;
        } else if quiet_for > SAME_EVICTION {
            self.caution = LONGEST_CAUTION.min(CAUTION_FACTOR * self.caution);
        }
        self.last_eviction = now;
    }

    /// What other programs count as using. For a while after an eviction, this only rises.
    ///
    /// Beside a program whose use swings, work would otherwise be admitted at every low and evicted at every high.
    pub fn foreign(&mut self, measured: &Resources, now: Moment) -> Resources {
        let is_cautious = now.since(self.last_eviction) < self.caution;
        self.foreign = if is_cautious { self.foreign.join(measured) } else { measured.clone() };
        self.foreign.clone()
    }
}

fn totals(histories: &BTreeMap<ContainerId, History>, forecaster: &Forecaster) -> Totals {
    let mut totals = Totals { cpu: cpu_peak(histories), covered: Memory(0), young: Memory(0) };
    for (id, history) in histories {
        let total = if forecaster.covers(*id) { &mut totals.covered } else { &mut totals.young };
        total.0 = total.0.saturating_add(history.mem.recent.highest());
    }
    totals
}

/// The peak of the CPU that the containers have used together.
fn cpu_peak(histories: &BTreeMap<ContainerId, History>) -> Cpu {
    let recent: u64 = histories.values().map(|history| history.cpu.recent.highest()).sum();
    // Each minute's sum starts as the recent one, so a container with no figure for that minute counts with its recent
    // use.
    let this_minute = histories.values().filter_map(|history| history.minutes.front()).map(|(minute, _)| *minute).max();
    let mut sums = [recent; LONGEST_WINDOW.as_secs() as usize / 60];
    for history in histories.values() {
        let own_recent = history.cpu.recent.highest();
        for (minute, most) in &history.minutes {
            let minutes_ago = this_minute.unwrap_or_default() - minute;
            if let Some(sum) = sums.get_mut(minutes_ago as usize) {
                *sum = *sum + most.0 - own_recent;
            }
        }
    }
    Cpu(sums.into_iter().fold(recent, u64::max))
}

fn whole_minutes(time: Duration) -> u64 {
    time.as_secs() / 60
}
