//! When to measure, and when to send a heartbeat: at the set interval, and at once when use has changed much.

use std::time::Duration;

use neap_messages::{
    Cpu, Memory, Moment, Resources, limits,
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

    pub fn due(&mut self, blank: impl FnOnce() -> Heartbeat, interval: Duration, now: Moment) -> Vec<Heartbeat> {
        if self.sent.is_some_and(|sent| now.since(sent) < interval) {
            return Vec::new();
        }
        (self.sent, self.published) = (Some(now), self.latest.clone());
        let blank = blank();
        let pages = self.latest.chunks(limits::PAGE_ITEMS).chain(self.latest.is_empty().then_some(&[][..]));
        let used = blank.used.as_ref().map(|_| self.latest.iter().map(|usage| &usage.used).sum());
        pages.map(|page| Heartbeat { used: used.clone(), containers: page.to_vec(), ..blank.clone() }).collect()
    }
}

fn is_close(new: &Resources, old: &Resources) -> bool {
    let close = |new: u64, old: u64, noise: u64| new.abs_diff(old) <= noise.max(old / 4);
    close(new.cpu.0, old.cpu.0, NOISE.cpu.0) && close(new.mem.0, old.mem.0, NOISE.mem.0)
}
