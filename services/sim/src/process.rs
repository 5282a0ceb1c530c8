//! A model of a container's processes.

use std::time::Duration;

use neap_keeper_core::{Sample, Signal, Totals, protocol::StartOrder};
use neap_messages::{Class, Cpu, Memory, Moment, Reason, Resources};

use crate::{network::HOP, program::Program};

const SIGKILL: i32 = 9;
const SIGTERM: i32 = 15;

/// How long a task takes to exit after SIGTERM. One whose memory varies exits at once.
const EXIT_AFTER_SIGTERM: Duration = Duration::from_millis(300);
const SAMPLE_INTERVAL: Duration = Duration::from_millis(500);
/// The keeper is given a sample whenever a steady task's use changes, so it need hardly ask for one.
const STEADY_SAMPLE_INTERVAL: Duration = Duration::from_secs(3600);
/// A steady task's CPU time does rise, though.
const METERING_INTERVAL: Duration = Duration::from_secs(1);

/// With sparse samples, the next one comes when memory has risen by this part, within the bounds below. That is less
/// than what a task has left when it asks for more.
const SPARSE_STEP_DIVISOR: u64 = 25;
const LEAST_SPARSE_STEP: Memory = Memory::mib(8);
const LARGEST_SPARSE_STEP: Memory = Memory::mib(400);
const LONGEST_SPARSE_INTERVAL: Duration = Duration::from_secs(60);

/// How often a keeper samples a task whose memory varies.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sampling {
    /// Every few milliseconds, as a real keeper does.
    Dense,
    /// Only when its use has changed enough to matter, so that days can be simulated.
    Sparse,
}

pub(crate) struct Process {
    pub sampling: Sampling,
    pub program: Program,
    pub class: Class,
    /// The memory at which the kernel kills it.
    pub limit: Memory,
    /// Its size, when the keeper last asked for a sample.
    pub size: Memory,
    pub is_paused: bool,
    /// The part of the CPU that it wants which it gets.
    pub speed: f64,
    /// When the simulator next checks whether it has ended.
    pub next_look: Option<Moment>,
    /// How much of its program's time it has run, as of `advanced_to`.
    progress: Duration,
    advanced_to: Moment,
    cpu_time: Duration,
    peak: Memory,
    /// When a signal ends it, and which.
    death: Option<(Moment, i32)>,
}

/// How a process has ended.
pub(crate) struct WaitStatus {
    pub code: Option<i32>,
    pub signal: Option<i32>,
}

impl Process {
    pub fn new(order: &StartOrder, limit: Memory, sampling: Sampling, now: Moment) -> Self {
        Self {
            sampling,
            program: Program::of(order),
            class: order.grant.class,
            limit,
            size: order.grant.size.mem,
            is_paused: false,
            speed: 1.0,
            next_look: None,
            progress: Duration::ZERO,
            advanced_to: now,
            cpu_time: Duration::ZERO,
            peak: Memory(0),
            death: None,
        }
    }

    pub fn used(&self) -> Resources {
        let wanted = self.program.use_at(self.progress);
        Resources::new(Cpu((wanted.cpu.0 as f64 * self.speed) as u64), wanted.mem)
    }

    /// Lets it run up to `now`. Call this before anything that changes how it runs.
    pub fn advance(&mut self, now: Moment) {
        if !self.is_paused {
            let ran = now.since(self.advanced_to).mul_f64(self.speed);
            self.progress += ran;
            self.cpu_time += ran.mul_f64(self.program.steady.cpu.0 as f64 / 1000.0);
        }
        self.advanced_to = now;
        self.peak = self.peak.max(self.used().mem);
    }

    pub fn signal(&mut self, signal: Signal, now: Moment) {
        let death = match signal {
            Signal::Kill => (now + HOP, SIGKILL),
            Signal::Terminate if self.program.varies() => (now + HOP, SIGTERM),
            Signal::Terminate => (now + EXIT_AFTER_SIGTERM, SIGTERM),
        };
        if self.death.is_none_or(|earlier| death < earlier) {
            self.death = Some(death);
        }
    }

    pub fn sample(&self) -> Sample {
        Sample {
            used: self.used(),
            peak: Resources::new(Cpu(0), self.peak),
            cpu_time: self.cpu_time,
            out_of_memory: self.out_of_memory(),
            is_idle: false,
            interval: self.sample_interval(),
        }
    }

    fn sample_interval(&self) -> Duration {
        if !self.program.varies() {
            let is_metered = matches!(self.sampling, Sampling::Dense) && self.program.steady.cpu > Cpu(0);
            return if is_metered { METERING_INTERVAL } else { STEADY_SAMPLE_INTERVAL };
        }
        match (self.sampling, self.program.rise_at(self.progress)) {
            (Sampling::Dense, _) => SAMPLE_INTERVAL,
            (Sampling::Sparse, Some(rise)) if !self.is_paused => {
                let used = self.used().mem.0;
                // A real keeper notices at once that a task has passed its size.
                let step = (used / SPARSE_STEP_DIVISOR).min(self.size.0.saturating_sub(used));
                let step = step.clamp(LEAST_SPARSE_STEP.0, LARGEST_SPARSE_STEP.0);
                Duration::from_secs_f64((step as f64 / rise).min(LONGEST_SPARSE_INTERVAL.as_secs_f64())).max(HOP)
            }
            (Sampling::Sparse, _) => LONGEST_SPARSE_INTERVAL,
        }
    }

    pub fn totals(&self) -> Totals {
        Totals { peak: Resources::new(Cpu(0), self.peak), cpu_time: self.cpu_time, out_of_memory: self.out_of_memory() }
    }

    fn out_of_memory(&self) -> Option<Reason> {
        (self.used().mem > self.limit).then_some(Reason::Oom)
    }

    /// `None` while it runs.
    pub fn wait_status(&self) -> Option<WaitStatus> {
        // Rounding must not leave a task a few nanoseconds short of its end.
        let is_done = self.progress + Duration::from_micros(1) >= self.program.time;
        match self.death {
            Some((time, signal)) if time <= self.advanced_to || is_done => {
                Some(WaitStatus { code: None, signal: Some(signal) })
            }
            _ if self.out_of_memory().is_some() => Some(WaitStatus { code: None, signal: Some(SIGKILL) }),
            _ if is_done => Some(WaitStatus { code: self.program.code, signal: None }),
            _ => None,
        }
    }

    /// When it ends if nothing changes. `None` if it stands still, and no signal is on its way.
    pub fn expected_end(&self) -> Option<Moment> {
        let mut finish = None;
        if !self.is_paused && self.speed > 0.0 {
            finish = Some(self.advanced_to + self.program.time.saturating_sub(self.progress).div_f64(self.speed));
        }
        let death = self.death.map(|(time, _)| time);
        [finish, death].into_iter().flatten().min()
    }
}
