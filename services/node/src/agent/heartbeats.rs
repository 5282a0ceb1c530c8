//! When to measure, and when to send a heartbeat: at the set interval, and at once when use has changed much.

use std::time::Duration;

use neap_messages::{
    Cpu, Memory, Moment, Resources,
    harvest::Load,
    limits,
    node::{Heartbeat, Usage},
};

const MEASURE_EVERY: Duration = Duration::from_millis(200);
/// A change in a container's use is large if it is more than the last figure divided by this, and more than [`NOISE`].
const LARGE_CHANGE_DIVISOR: u64 = 4;
const NOISE: Resources = Resources::new(Cpu(200), Memory::mib(16));

#[derive(Default)]
pub struct HeartbeatPacer {
    /// When the keeper was last asked to measure.
    asked: Option<Moment>,
    /// The keeper has yet to answer, and is not asked again until it has.
    awaits_answer: bool,
    has_measured: bool,
    /// Each container's use, as last measured.
    latest: Vec<Usage>,
    /// When the last full heartbeat was sent. `None` makes the next one due at once.
    sent_at: Option<Moment>,
    sent_usage: Vec<Usage>,
    sent_load: Option<Load>,
    load_is_due: bool,
    load_serial: u64,
}

impl HeartbeatPacer {
    /// Says whether the keeper should be asked to measure now. If so, it counts as asked.
    pub fn start_measuring_if_due(&mut self, now: Moment) -> bool {
        let is_due = !self.awaits_answer && self.asked.is_none_or(|asked| now.since(asked) >= MEASURE_EVERY);
        if is_due {
            self.asked = Some(now);
            self.awaits_answer = true;
        }
        is_due
    }

    pub fn measured(&mut self, usage: Vec<Usage>) {
        let is_alike = |(new, old): (&Usage, &Usage)| new.id == old.id && is_close(&new.used, &old.used);
        if usage.len() != self.sent_usage.len() || !usage.iter().zip(&self.sent_usage).all(is_alike) {
            self.beat_now();
        }
        self.latest = usage;
        self.awaits_answer = false;
        self.has_measured = true;
    }

    pub fn has_measured(&self) -> bool {
        self.has_measured
    }

    /// Makes a full heartbeat due at once.
    pub fn beat_now(&mut self) {
        self.sent_at = None;
    }

    /// Makes the load due at once, in a heartbeat without containers.
    pub fn send_load(&mut self) {
        self.load_is_due = true;
    }

    /// Makes the load due if it has changed enough. `mem_noise` is the largest change in memory that is not worth
    /// sending.
    pub fn load_measured(&mut self, load: Option<&Load>, mem_noise: Memory) {
        let differs = |new: &Resources, old: &Resources| {
            new.cpu.0.abs_diff(old.cpu.0) > NOISE.cpu.0 || new.mem.0.abs_diff(old.mem.0) > mem_noise.0
        };
        let has_changed = match (load, &self.sent_load) {
            (Some(new), Some(old)) => {
                differs(&new.used, &old.used)
                    || differs(&new.foreign, &old.foreign)
                    || differs(&new.pending, &old.pending)
            }
            (new, old) => new.is_some() != old.is_some(),
        };
        if has_changed {
            self.send_load();
        }
    }

    pub fn is_due(&self, interval: Duration, now: Moment) -> bool {
        self.load_is_due || self.is_full_beat_due(interval, now)
    }

    fn is_full_beat_due(&self, interval: Duration, now: Moment) -> bool {
        self.sent_at.is_none_or(|sent| now.since(sent) >= interval)
    }

    /// The heartbeats to send: `blank` with the measurements filled in, once for each page of containers.
    pub fn beat(&mut self, mut blank: Heartbeat, interval: Duration, now: Moment) -> Vec<Heartbeat> {
        self.load_serial += 1;
        if let Some(load) = &mut blank.load {
            load.serial = self.load_serial;
        }
        if let Some(used) = &mut blank.used {
            *used = self.latest.iter().map(|usage| &usage.used).sum();
        }
        self.sent_load = blank.load.clone();
        self.load_is_due = false;
        if !self.is_full_beat_due(interval, now) {
            return vec![blank];
        }
        self.sent_at = Some(now);
        self.sent_usage = self.latest.clone();
        if self.latest.is_empty() {
            return vec![blank];
        }
        let pages = self.latest.chunks(limits::PAGE_ITEMS);
        pages.map(|page| Heartbeat { containers: page.to_vec(), ..blank.clone() }).collect()
    }
}

fn is_close(new: &Resources, old: &Resources) -> bool {
    let close = |new: u64, old: u64, noise: u64| new.abs_diff(old) <= noise.max(old / LARGE_CHANGE_DIVISOR);
    close(new.cpu.0, old.cpu.0, NOISE.cpu.0) && close(new.mem.0, old.mem.0, NOISE.mem.0)
}
