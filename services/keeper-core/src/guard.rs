//! The node's defence: when opportunistic containers must go, and which.
//!
//! The keeper runs this by itself, so it works without the bus and without the agent.

use std::{mem, time::Duration};

use neap_messages::{
    ContainerId, Cpu, Memory, Moment, Resources,
    capacity::{Tenant, take_victims},
    harvest::Ratios,
};

use crate::protocol::{Reading, Restraint};

/// The next look comes before a program that takes memory this fast could reach the line.
const FASTEST_BYTES_PER_S: f64 = 8e9;
const QUICKEST: Duration = Duration::from_millis(5);
const SLOWEST: Duration = Duration::from_millis(200);
/// CPU is reclaimed once it has been high for this long, and in this many samples in a row.
const CPU_HIGH_FOR: Duration = Duration::from_secs(3);
const CPU_HIGH_SAMPLES: u32 = 3;
/// There is pressure when programs have waited for memory during a tenth of a window.
const PRESSURE_WINDOW: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Guard {
    stalled: Option<(Moment, Duration)>,
    is_pressed: bool,
    cpu_high: Option<(Moment, u32)>,
    wants_cpu: bool,
}

/// An opportunistic container. Its tenant's sizes are what it uses.
pub struct Guest {
    pub tenant: Tenant,
    /// It has been told to stop.
    pub is_leaving: bool,
}

pub struct Eviction {
    pub id: ContainerId,
    /// Memory is about to run out, so it gets no stop timeout.
    pub at_once: bool,
    pub is_for_memory: bool,
    pub why: &'static str,
}

/// How far use is above a threshold: the containers' of the capacity, or the machine's of its size.
fn excess(reading: &Reading, restraint: &Restraint, line: Ratios) -> Resources {
    let of_capacity = reading.containers.minus(&line.of(&restraint.capacity));
    of_capacity.join(&reading.machine.minus(&line.of(&restraint.physical)))
}

/// The memory that is left below a threshold.
fn margin(reading: &Reading, restraint: &Restraint, line: Ratios) -> Memory {
    let of_capacity = line.of(&restraint.capacity).minus(&reading.containers);
    of_capacity.meet(&line.of(&restraint.physical).minus(&reading.machine)).mem
}

/// Halfway from the reclaim line to the end of the memory.
fn last_line(reclaim: Ratios) -> Ratios {
    Ratios { mem: f64::from(reclaim.mem).midpoint(1.0).try_into().unwrap_or(reclaim.mem), ..reclaim }
}

/// Whether memory is in use up to the line at which no more is admitted.
pub fn is_short(reading: &Reading, restraint: &Restraint) -> bool {
    margin(reading, restraint, restraint.thresholds.admit) == Memory(0)
}

/// How soon to look again.
pub fn pace(reading: &Reading, restraint: &Restraint) -> Duration {
    let left = margin(reading, restraint, restraint.thresholds.reclaim);
    Duration::from_secs_f64(left.0 as f64 / FASTEST_BYTES_PER_S).clamp(QUICKEST, SLOWEST)
}

impl Guard {
    /// Says whether anyone may have to go.
    pub fn observe(&mut self, reading: &Reading, restraint: &Restraint, now: Moment) -> bool {
        let (then, before) = *self.stalled.get_or_insert((now, reading.stalled));
        if now.since(then) >= PRESSURE_WINDOW {
            self.is_pressed =
                reading.stalled.saturating_sub(before) > now.since(then) / 10 && is_short(reading, restraint);
            self.stalled = Some((now, reading.stalled));
        }
        let excess = excess(reading, restraint, restraint.thresholds.reclaim);
        let is_high = excess.cpu.0 > 50 + restraint.capacity.cpu.0 / 20;
        self.cpu_high = is_high.then(|| self.cpu_high.map_or((now, 1), |(since, samples)| (since, samples + 1)));
        self.wants_cpu = self
            .cpu_high
            .take_if(|(since, samples)| now.since(*since) >= CPU_HIGH_FOR && *samples >= CPU_HIGH_SAMPLES)
            .is_some();
        excess.mem > Memory(0) || self.is_pressed || self.wants_cpu
    }

    /// Just enough of them, the least important and newest first. `reading` must be taken after the guests' use: were it
    /// older, memory that a victim has freed in between would be asked for a second time.
    pub fn choose(&mut self, guests: Vec<Guest>, reading: &Reading, restraint: &Restraint) -> Vec<Eviction> {
        let reclaim = restraint.thresholds.reclaim;
        let mut wanted = excess(reading, restraint, reclaim);
        let at_once = wanted.mem > Memory(0) && margin(reading, restraint, last_line(reclaim)) == Memory(0);
        let is_for_memory = wanted.mem > Memory(0) || self.is_pressed;
        let why = match () {
            () if wanted.mem > Memory(0) => "memory use passed its node's reclaim threshold",
            () if self.is_pressed => "programs on its machine were waiting for memory",
            () => "CPU use stayed above its node's reclaim threshold",
        };
        wanted.mem.0 = wanted.mem.0.max(mem::take(&mut self.is_pressed).into());
        wanted.cpu = if mem::take(&mut self.wants_cpu) { wanted.cpu } else { Cpu(0) };

        let total: Resources = guests.iter().map(|guest| &guest.tenant.least).sum();
        let (leaving, staying): (Vec<Guest>, Vec<Guest>) = guests.into_iter().partition(|guest| guest.is_leaving);
        let mut staying = staying.into_iter().map(|guest| guest.tenant).collect();
        let victims = take_victims(&mut staying, &total.minus(&wanted));
        let hurried = leaving.into_iter().map(|guest| guest.tenant).filter(|_| at_once);
        victims
            .into_iter()
            .chain(hurried)
            .map(|victim| Eviction { id: victim.id, at_once, is_for_memory, why })
            .collect()
    }
}
