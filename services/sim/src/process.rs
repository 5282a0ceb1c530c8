//! A model of a container's processes.

use std::{cell::Cell, time::Duration};

use neap_messages::{Class, Cpu, Memory, Moment, Now, Reason, Resources, Start};
use neap_node::{
    protocol::Order,
    sizing::{Body, Lowering},
};

use crate::program::Program;

pub(crate) struct Process {
    pub program: Program,
    pub start: Start,
    progress: Duration,
    /// The part of the CPU that it wants which it gets.
    pub speed: f64,
    pub cpu_time: Duration,
    looked_at: Moment,
    pub next_look: Moment,
    pub stop: Option<(Reason, Moment)>,
    pub lease: Option<Moment>,
    pub peak: Memory,
    pub limit: Cell<Memory>,
    paused: Cell<bool>,
}

impl Process {
    pub fn new(order: &Order, limit: Memory, now: Now) -> Self {
        Self {
            program: Program::of(order),
            start: Start { pid: order.id.0 as u32, time: now.wall },
            progress: Duration::ZERO,
            speed: 1.0,
            cpu_time: Duration::ZERO,
            looked_at: now.mono,
            next_look: now.mono,
            stop: None,
            lease: order.lease,
            peak: Memory(0),
            limit: limit.into(),
            paused: false.into(),
        }
    }

    pub fn used(&self) -> Resources {
        let wanted = self.program.use_at(self.progress);
        Resources::new(Cpu((wanted.cpu.0 as f64 * self.speed) as u64), wanted.mem)
    }

    pub fn advance(&mut self, now: Moment) {
        let ran = if self.paused.get() { Duration::ZERO } else { now.since(self.looked_at).mul_f64(self.speed) };
        (self.progress, self.looked_at) = (self.progress + ran, now);
        self.cpu_time += ran.mul_f64(self.program.steady.cpu.0 as f64 / 1000.0);
        self.peak = self.peak.max(self.used().mem);
    }

    pub fn is_done(&self) -> bool {
        self.progress + Duration::from_micros(1) >= self.program.time
    }

    /// `None` while it stands still.
    pub fn time_left(&self) -> Option<Duration> {
        (!self.paused.get() && self.speed > 0.0)
            .then(|| self.program.time.saturating_sub(self.progress).div_f64(self.speed))
    }
}

impl Body for Process {
    fn set_share(&self, _: Cpu, _: Class) {}

    fn raise_limit(&self, limit: Memory) -> bool {
        self.limit.set(limit);
        true
    }

    fn lower_limit(&self, limit: Memory) -> Lowering {
        assert!(self.used().mem <= limit, "a shrink would have killed");
        self.limit.set(limit);
        Lowering::Done
    }

    fn set_paused(&self, paused: bool) {
        self.paused.set(paused);
    }

    fn announce(&self, _: &Resources) {}
}
