//! What the node's containers use, as a recent peak, and what they are still to take.
//!
//! It is the peak of their sum. The sum of their peaks would leave far less, since those seldom fall together.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use neap_messages::{ContainerId, Cpu, Memory, Moment, Resources, node::Usage};

use super::containers::Containers;
use crate::peak::Peak;

/// A container's past counts for an eighth of its age, within these bounds. An old service is thus remembered through
/// its lulls, and a task's start is soon forgotten.
const SHORTEST: Duration = Duration::from_secs(3);
const LONGEST: Duration = Duration::from_secs(1800);
/// Within this much time, all peaks count as if they had fallen together.
const TOGETHER: Duration = Duration::from_secs(120);
/// After evictions, foreign use is not believed to have fallen for a while: four times as long as the time before.
const FIRST_CAUTION: Duration = Duration::from_secs(15);
/// Evictions this close together count as one.
const EPISODE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Survey {
    traces: BTreeMap<ContainerId, Trace>,
    /// `None` when it has to be worked out again.
    used: Option<Resources>,
    caution: Duration,
    last_eviction: Moment,
    foreign: Resources,
}

struct Trace {
    began: Moment,
    cpu: Axis,
    mem: Axis,
    /// The most that it used in each of the last minutes, newest first.
    minutes: VecDeque<(u64, Resources)>,
}

#[derive(Default)]
struct Axis {
    recent: Peak,
    size: u64,
    /// When it started or grew, until a sample has come after its warm-up.
    warming_since: Option<Moment>,
}

impl Axis {
    fn add(&mut self, used: u64, size: u64, span: Duration, warmup: Duration, now: Moment) {
        self.recent.add(used, now, span);
        let since = if size > self.size { Some(now) } else { self.warming_since };
        (self.size, self.warming_since) = (size, since.filter(|since| now.since(*since) < warmup));
    }

    fn pending(&self, size: u64) -> u64 {
        let is_warm = self.warming_since.is_none() && size <= self.size;
        if is_warm { 0 } else { size.saturating_sub(self.recent.highest()) }
    }
}

impl Trace {
    fn recent(&self) -> Resources {
        Resources::new(Cpu(self.cpu.recent.highest()), Memory(self.mem.recent.highest()))
    }

    fn add(&mut self, used: &Resources, size: &Resources, warmup: Duration, now: Moment) {
        let (span, minute) = ((now.since(self.began) / 8).clamp(SHORTEST, LONGEST), now.0.as_secs() / 60);
        self.cpu.add(used.cpu.0.next_multiple_of(10), size.cpu.0, span.min(TOGETHER), warmup, now);
        self.mem.add(used.mem.0.next_multiple_of(1 << 20), size.mem.0, span.min(TOGETHER), warmup, now);
        match self.minutes.front_mut().filter(|(latest, _)| *latest == minute) {
            Some((_, most)) => *most = most.join(used),
            None => self.minutes.push_front((minute, used.clone())),
        }
        self.minutes.retain(|(earlier, _)| minute - earlier < span.as_secs() / 60);
    }
}

impl Survey {
    pub fn sample(&mut self, containers: &Containers, usage: &[Usage], warmup: Duration, now: Moment) {
        for Usage { id, used, .. } in usage {
            let Some(local) = containers.all().get(id).filter(|local| !local.is_over()) else { continue };
            let fresh = || Trace { began: now, cpu: Axis::default(), mem: Axis::default(), minutes: VecDeque::new() };
            self.traces.entry(*id).or_insert_with(fresh).add(used, &local.charge, warmup, now);
        }
        self.used = None;
    }

    /// What has ended will not use its peak again.
    pub fn forget(&mut self, id: ContainerId) {
        if self.traces.remove(&id).is_some() {
            self.used = None;
        }
    }

    pub fn used(&mut self) -> Resources {
        let traces = &self.traces;
        let peak = || {
            let recent: Resources = traces.values().fold(Resources::default(), |sum, trace| sum.plus(&trace.recent()));
            let mut minutes = BTreeMap::<u64, Resources>::new();
            for trace in traces.values() {
                let own = trace.recent();
                for (minute, most) in &trace.minutes {
                    // One that has no figure for that minute counts with its recent use.
                    let sum = minutes.entry(*minute).or_insert_with(|| recent.clone());
                    *sum = sum.plus(most).minus(&own);
                }
            }
            minutes.values().fold(recent, |peak, sum| peak.join(sum))
        };
        self.used.get_or_insert_with(peak).clone()
    }

    pub fn pending(&self, containers: &Containers) -> Resources {
        let live = containers.all().iter().filter(|(_, local)| !local.is_over());
        live.fold(Resources::default(), |sum, (id, local)| {
            let Resources { cpu, mem, .. } = local.charge;
            let (cpu, mem) =
                self.traces.get(id).map_or((cpu.0, mem.0), |it| (it.cpu.pending(cpu.0), it.mem.pending(mem.0)));
            sum.plus(&Resources::new(Cpu(cpu), Memory(mem)))
        })
    }

    pub fn evicted(&mut self, now: Moment) {
        let quiet = now.since(self.last_eviction);
        if quiet > self.caution + LONGEST || self.caution.is_zero() {
            self.caution = FIRST_CAUTION;
        } else if quiet > EPISODE {
            self.caution = LONGEST.min(4 * self.caution);
        }
        self.last_eviction = now;
    }

    /// A neighbour whose use swings would otherwise have work admitted in every trough, and evicted at every crest.
    pub fn foreign(&mut self, measured: &Resources, now: Moment) -> Resources {
        let is_cautious = now.since(self.last_eviction) < self.caution;
        self.foreign = if is_cautious { self.foreign.join(measured) } else { measured.clone() };
        self.foreign.clone()
    }
}
