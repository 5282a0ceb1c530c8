//! When to measure, and when to send a heartbeat: at the set interval, and at once when use has changed much.

use std::time::Duration;

use neap_messages::{
    Cpu, Memory, Moment, Resources,
    harvest::Load,
    limits,
    node::{Heartbeat, Usage},
};

const MEASURE_EVERY: Duration = Duration::from_millis(200);
/// A change is large if it is a quarter of the last figure, and more than this.
const NOISE: Resources = Resources::new(Cpu(200), Memory::mib(16));

#[derive(Default)]
pub struct Pulse {
    /// When the keeper was last asked. It is not asked again until it has answered.
    asked: Option<Moment>,
    awaiting: bool,
    answered: bool,
    latest: Vec<Usage>,
    sent: Option<Moment>,
    published: Vec<Usage>,
    /// The last that was sent.
    load: Option<Load>,
    load_is_due: bool,
    serial: u64,
}

impl Pulse {
    pub fn should_measure(&mut self, now: Moment) -> bool {
        let due = !self.awaiting && self.asked.is_none_or(|asked| now.since(asked) >= MEASURE_EVERY);
        if due {
            (self.asked, self.awaiting) = (Some(now), true);
        }
        due
    }

    pub fn measured(&mut self, containers: Vec<Usage>) {
        let same = |(new, old): (&Usage, &Usage)| new.id == old.id && is_close(&new.used, &old.used);
        if containers.len() != self.published.len() || !containers.iter().zip(&self.published).all(same) {
            self.beat_now();
        }
        (self.latest, self.awaiting, self.answered) = (containers, false, true);
    }

    pub fn has_measured(&self) -> bool {
        self.answered
    }

    pub fn beat_now(&mut self) {
        self.sent = None;
    }

    /// Has the load sent at once, in a heartbeat without containers.
    pub fn send_load(&mut self) {
        self.load_is_due = true;
    }

    /// `step` is the least change in memory that is worth sending.
    pub fn loaded(&mut self, load: Option<&Load>, step: Memory) {
        let terms = |load: &Load| [load.used.clone(), load.foreign.clone(), load.pending.clone()];
        let is_near = |(new, old): (Resources, Resources)| {
            new.minus(&old).join(&old.minus(&new)).fits_in(&Resources::new(NOISE.cpu, step))
        };
        self.load_is_due |= match (load, &self.load) {
            (Some(new), Some(old)) => !terms(new).into_iter().zip(terms(old)).all(is_near),
            (new, old) => new.is_some() != old.is_some(),
        };
    }

    pub fn is_due(&self, interval: Duration, now: Moment) -> bool {
        self.load_is_due || self.is_overdue(interval, now)
    }

    fn is_overdue(&self, interval: Duration, now: Moment) -> bool {
        self.sent.is_none_or(|sent| now.since(sent) >= interval)
    }

    /// `blank`, with the measurements filled in.
    pub fn beat(&mut self, mut blank: Heartbeat, interval: Duration, now: Moment) -> Vec<Heartbeat> {
        self.serial += 1;
        blank.load.iter_mut().for_each(|load| load.serial = self.serial);
        blank.used = blank.used.map(|_| self.latest.iter().map(|usage| &usage.used).sum());
        (self.load, self.load_is_due) = (blank.load.clone(), false);
        if !self.is_overdue(interval, now) {
            return vec![blank];
        }
        (self.sent, self.published) = (Some(now), self.latest.clone());
        let pages = self.latest.chunks(limits::PAGE_ITEMS).chain(self.latest.is_empty().then_some(&[][..]));
        pages.map(|page| Heartbeat { containers: page.to_vec(), ..blank.clone() }).collect()
    }
}

fn is_close(new: &Resources, old: &Resources) -> bool {
    let close = |new: u64, old: u64, noise: u64| new.abs_diff(old) <= noise.max(old / 4);
    close(new.cpu.0, old.cpu.0, NOISE.cpu.0) && close(new.mem.0, old.mem.0, NOISE.mem.0)
}
