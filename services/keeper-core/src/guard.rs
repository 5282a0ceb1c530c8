//! The node's defence against too much use: when opportunistic containers are evicted, and how much they must free.
//!
//! The keeper runs this by itself, so it works without the bus and without the agent.

use std::{mem, time::Duration};

use neap_messages::{ContainerId, Cpu, Memory, Moment, Resources, capacity::Tenant, harvest::Ratios};
use neap_policy::victims;
use serde::{Deserialize, Serialize};

use crate::protocol::{NodeLimits, Reading};

/// The next reading is taken before a program that allocates this fast could reach the reclaim threshold.
const FASTEST_BYTES_PER_S: f64 = 8e9;
const SHORTEST_INTERVAL: Duration = Duration::from_millis(5);
const LONGEST_INTERVAL: Duration = Duration::from_millis(200);

/// CPU use is high when it is above the reclaim threshold by more than this, plus the capacity divided by the divisor.
const CPU_TOLERANCE: Cpu = Cpu(50);
const CPU_TOLERANCE_DIVISOR: u64 = 20;
/// CPU is reclaimed once it has been high for this long, and in this many samples in a row.
const CPU_HIGH_FOR: Duration = Duration::from_secs(3);
const CPU_HIGH_SAMPLES: u32 = 3;

/// There is memory pressure when programs were stalled on memory (PSI) for longer than a window divided by the divisor.
const PRESSURE_WINDOW: Duration = Duration::from_secs(1);
const PRESSURE_DIVISOR: u32 = 10;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Guard {
    pressure_window: Option<PressureWindow>,
    /// The last window showed memory pressure, and nothing has been evicted for it yet.
    has_pressure: bool,
    high_cpu: Option<HighCpu>,
    /// CPU has been high for long enough, and nothing has been evicted for it yet.
    wants_cpu: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct PressureWindow {
    began: Moment,
    /// The kernel's total stall time when the window began.
    stalled_before: Duration,
}

/// A run of samples in which CPU use was high.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct HighCpu {
    since: Moment,
    samples: u32,
}

/// An opportunistic container.
pub struct Evictable {
    /// The sizes in this are the container's measured use.
    pub tenant: Tenant,
    /// The container has already been told to stop.
    pub is_leaving: bool,
}

pub struct Eviction {
    pub id: ContainerId,
    /// Memory is about to run out, so the container gets no stop timeout.
    pub at_once: bool,
    pub is_for_memory: bool,
    pub why: &'static str,
}

/// How far use is above a threshold. A threshold applies twice: to the containers' share of the node's capacity, and to
/// all programs' share of the machine.
fn excess(reading: &Reading, limits: &NodeLimits, threshold: Ratios) -> Resources {
    let of_capacity = reading.containers.minus(&threshold.of(&limits.capacity));
    let of_machine = reading.machine.minus(&threshold.of(&limits.physical));
    of_capacity.join(&of_machine)
}

/// The memory that is left below a threshold.
fn memory_left(reading: &Reading, limits: &NodeLimits, threshold: Ratios) -> Memory {
    let of_capacity = threshold.of(&limits.capacity).minus(&reading.containers);
    let of_machine = threshold.of(&limits.physical).minus(&reading.machine);
    of_capacity.mem.min(of_machine.mem)
}

/// The threshold above which victims are killed at once: halfway from the reclaim threshold to all of the memory.
fn emergency_threshold(reclaim: Ratios) -> Ratios {
    Ratios { mem: f64::from(reclaim.mem).midpoint(1.0).try_into().unwrap_or(reclaim.mem), ..reclaim }
}

/// Whether memory use has reached the admit threshold.
pub fn is_short(reading: &Reading, limits: &NodeLimits) -> bool {
    memory_left(reading, limits, limits.thresholds.admit) == Memory(0)
}

/// How soon to take the next reading.
pub fn pace(reading: &Reading, limits: &NodeLimits) -> Duration {
    let left = memory_left(reading, limits, limits.thresholds.reclaim);
    Duration::from_secs_f64(left.0 as f64 / FASTEST_BYTES_PER_S).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL)
}

impl Guard {
    /// Takes a reading, and says whether containers may have to be evicted. If so, call [`Self::choose`].
    pub fn observe(&mut self, reading: &Reading, limits: &NodeLimits, now: Moment) -> bool {
        let excess = excess(reading, limits, limits.thresholds.reclaim);
        self.observe_pressure(reading, limits, now);
        self.observe_cpu(excess.cpu, limits.capacity.cpu, now);
        excess.mem > Memory(0) || self.has_pressure || self.wants_cpu
    }

    fn observe_pressure(&mut self, reading: &Reading, limits: &NodeLimits, now: Moment) {
        let fresh = PressureWindow { began: now, stalled_before: reading.stalled };
        let window = *self.pressure_window.get_or_insert(fresh);
        let length = now.since(window.began);
        if length >= PRESSURE_WINDOW {
            let stalled = reading.stalled.saturating_sub(window.stalled_before);
            // While memory is plentiful, a stall is some program's own limit at work, and an eviction would not help.
            self.has_pressure = stalled > length / PRESSURE_DIVISOR && is_short(reading, limits);
            self.pressure_window = Some(fresh);
        }
    }

    fn observe_cpu(&mut self, excess: Cpu, capacity: Cpu, now: Moment) {
        self.wants_cpu = false;
        if excess.0 <= CPU_TOLERANCE.0 + capacity.0 / CPU_TOLERANCE_DIVISOR {
            self.high_cpu = None;
            return;
        }
        let high = self.high_cpu.get_or_insert(HighCpu { since: now, samples: 0 });
        high.samples += 1;
        if now.since(high.since) >= CPU_HIGH_FOR && high.samples >= CPU_HIGH_SAMPLES {
            self.wants_cpu = true;
            self.high_cpu = None;
        }
    }

    /// The containers to evict.
    ///
    /// `reading` must be taken after the containers' use was. If it were older, memory that a victim has freed in between
    /// would be asked for a second time.
    pub fn choose(&mut self, containers: Vec<Evictable>, reading: &Reading, limits: &NodeLimits) -> Vec<Eviction> {
        let has_pressure = mem::take(&mut self.has_pressure);
        let wants_cpu = mem::take(&mut self.wants_cpu);
        let reclaim = limits.thresholds.reclaim;
        let mut wanted = excess(reading, limits, reclaim);
        if !wants_cpu {
            wanted.cpu = Cpu(0);
        }
        let mut at_once = false;
        let why = if wanted.mem > Memory(0) {
            at_once = memory_left(reading, limits, emergency_threshold(reclaim)) == Memory(0);
            "memory use passed its node's reclaim threshold"
        } else if has_pressure {
            // Pressure does not say how much is lacking. Asking for one byte evicts one container.
            wanted.mem = Memory(1);
            "programs on its machine were waiting for memory"
        } else {
            "CPU use stayed above its node's reclaim threshold"
        };
        let is_for_memory = wanted.mem > Memory(0);

        let mut staying = Vec::new();
        let mut leaving = Vec::new();
        for container in containers {
            if container.is_leaving {
                leaving.push(container.tenant);
            } else {
                staying.push(container.tenant);
            }
        }
        let mut victims = victims::to_evict(staying, &leaving.iter().map(|tenant| &tenant.least).sum(), &wanted);
        if at_once {
            // Those that are already leaving lose the rest of their stop timeout.
            victims.extend(leaving);
        }
        victims.into_iter().map(|victim| Eviction { id: victim.id, at_once, is_for_memory, why }).collect()
    }
}
