//! A container's use, and its peak, from samples.

use std::{num::NonZeroUsize, thread::available_parallelism, time::Duration};

use neap_messages::{Cpu, Memory, Moment, Resources};
use serde::{Deserialize, Serialize};

use super::{
    cpu_demand::{CpuDemand, THREADS_READ},
    reaper::WaitStatus,
    records::CpuCounter,
};
use crate::{
    isolation::{Group, Sample},
    proc_file,
};

/// CPU time is counted in coarse ticks, so a rate over less than this would be noise.
const SHORTEST_RATE_WINDOW: Duration = Duration::from_millis(400);
/// An idle container's memory is read this often all the same, since swap or another process can lower it.
const READ_IDLE_EVERY: Duration = Duration::from_secs(10);

#[derive(Clone, Serialize, Deserialize)]
pub struct Meter {
    began: Moment,
    /// The CPU time that earlier containers had used in its group.
    earlier_cpu_time: Duration,
    /// When the current window for the CPU rate began, and the group's CPU time then.
    window_began: Moment,
    cpu_time_before_window: Duration,
    /// The container's own CPU time at the last sample.
    #[serde(default)]
    cpu_time: Duration,
    /// After a handover its first window reaches back to the container's start.
    #[serde(skip)]
    demand: CpuDemand,
    /// The last sample that was read in full, and when.
    #[serde(skip)]
    last_read: Option<(Moment, Sample)>,
    /// Whether it has a cgroup, whose CPU time and memory were the same in the last two samples.
    #[serde(skip)]
    pub is_idle: bool,
    pub used: Resources,
    /// Its CPU counts the time that the container waited for one.
    pub peak: Resources,
}

impl Meter {
    pub fn new(earlier_cpu_time: Duration, now: Moment) -> Self {
        Self {
            began: now,
            earlier_cpu_time,
            window_began: now,
            cpu_time_before_window: earlier_cpu_time,
            cpu_time: Duration::ZERO,
            demand: CpuDemand::default(),
            last_read: None,
            is_idle: false,
            used: Resources::default(),
            peak: Resources::default(),
        }
    }

    pub fn add(&mut self, group: &dyn Group, now: Moment) {
        let sample = self.read(group, now);
        let window = now.since(self.window_began);
        if window >= SHORTEST_RATE_WINDOW {
            self.used.cpu = rate(sample.cpu_time.saturating_sub(self.cpu_time_before_window), window);
            self.window_began = now;
            self.cpu_time_before_window = sample.cpu_time;
        }
        self.used.mem = sample.mem;
        self.peak = self.peak.join(&self.used);

        let cpu_time = sample.cpu_time.saturating_sub(self.earlier_cpu_time);
        self.cpu_time = self.cpu_time.max(cpu_time);
        let read_threads = || proc_file::cpu_times(&group.members(), THREADS_READ);
        if let Some(demand) = self.demand.add(self.began, cpu_time, now, read_threads)
            && demand > self.peak.cpu
        {
            // Many programs start a thread for each CPU, but some start hundreds. A larger size would not help those.
            let cpus = available_parallelism().map_or(1, NonZeroUsize::get);
            self.peak.cpu = self.peak.cpu.max(demand.min(Cpu::cores(cpus as u64)));
        }
    }

    /// A container that has not run has taken no memory, and its CPU time is much cheaper to read.
    fn read(&mut self, group: &dyn Group, now: Moment) -> Sample {
        if let Some((time, sample)) = self.still_idle(group)
            && now.since(time) < READ_IDLE_EVERY
        {
            return sample;
        }
        let earlier = self.last_read;
        let sample = group.sample();
        self.last_read = Some((now, sample));
        self.is_idle = earlier.is_some_and(|(_, earlier)| earlier == sample) && group.cpu_counter().is_some();
        sample
    }

    /// Makes the next sample a full one, although the container may not have run.
    pub fn wake(&mut self) {
        self.last_read = None;
    }

    /// What the container holds in tmpfs and shared memory now.
    pub fn shmem(&self, group: &dyn Group) -> Memory {
        self.still_idle(group).map_or_else(|| group.sample().shmem, |(_, sample)| sample.shmem)
    }

    /// The last full sample, if the container was idle then and has not run since.
    fn still_idle(&self, group: &dyn Group) -> Option<(Moment, Sample)> {
        self.last_read.filter(|(_, sample)| self.is_idle && group.cpu_counter() == Some(sample.cpu_time))
    }

    pub fn cpu_time(&self) -> Duration {
        self.cpu_time
    }

    pub fn counter_of(&self, group: &dyn Group) -> CpuCounter {
        CpuCounter { group: group.name(), earlier: self.earlier_cpu_time }
    }

    /// The CPU time of a container that has ended. A cgroup counts the processes that init did not wait for as well.
    pub fn final_cpu_time(&self, group: &dyn Group, wait_status: &WaitStatus) -> Duration {
        match group.cpu_counter() {
            Some(counter) => counter.saturating_sub(self.earlier_cpu_time).max(self.cpu_time),
            None => self.cpu_time.max(wait_status.cpu_time),
        }
    }

    /// Samples miss a short spike. The kernel's two figures do not, but each counts too much: `ru_maxrss` includes shared
    /// libraries, and the group's high-water mark page cache. The smaller is the better guess, unless it is only the
    /// keeper's size.
    pub fn final_peak(&self, wait_status: &WaitStatus, high_water: Option<Memory>, now: Moment) -> Resources {
        let was_never_sampled = self.peak.mem == Memory(0);
        let spike = match high_water {
            Some(high_water) if high_water < wait_status.largest_process => high_water,
            _ if wait_status.outgrew_keeper || was_never_sampled => wait_status.largest_process,
            _ => self.peak.mem,
        };
        let average_cpu = rate(wait_status.cpu_time, now.since(self.began));
        self.peak.join(&Resources::new(average_cpu, spike))
    }
}

fn rate(cpu_time: Duration, window: Duration) -> Cpu {
    Cpu((cpu_time.div_duration_f64(window) * 1000.0) as u64)
}
