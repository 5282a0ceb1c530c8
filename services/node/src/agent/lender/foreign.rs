//! What the machine's other programs use: a figure that rises at once, falls slowly, and does not flap.

use std::{collections::VecDeque, time::Duration};

use neap_messages::{Cpu, Memory, Moment, Resources};

/// Use is the peak of this much time.
const SPAN: Duration = Duration::from_secs(30);
/// Use counts only once it has lasted. For memory one more sample will do; it filters out a container's fresh growth.
const CPU_LASTED: Duration = Duration::from_millis(1500);
/// Less CPU than this, or than a twentieth of the machine, is background noise.
const CPU_NOISE: Cpu = Cpu(250);

#[derive(Default)]
pub struct Foreign {
    recent: VecDeque<(Moment, Resources)>,
    lasting: VecDeque<(Moment, Resources)>,
    peak: Option<Resources>,
}

impl Foreign {
    pub fn peak(&self) -> Option<&Resources> {
        self.peak.as_ref()
    }

    pub fn forget_above(&mut self, level: &Resources) {
        let samples = self.recent.iter_mut().chain(&mut self.lasting).map(|(_, sample)| sample);
        samples.chain(&mut self.peak).for_each(|sample| *sample = sample.meet(level));
    }

    pub fn add(&mut self, sample: Resources, physical: &Resources, now: Moment) {
        let mem = self.recent.back().map_or(sample.mem, |(_, last)| last.mem.min(sample.mem));
        self.recent.push_back((now, sample));
        self.recent.retain(|(time, _)| now.since(*time) <= CPU_LASTED);
        let cpu = self.recent.iter().map(|(_, sample)| sample.cpu).min();
        let cpu = cpu.filter(|cpu| *cpu >= CPU_NOISE.max(Cpu(physical.cpu.0 / 20))).unwrap_or_default();
        self.lasting.push_back((now, Resources::new(cpu, mem)));
        self.lasting.retain(|(time, _)| now.since(*time) <= SPAN);

        let highest = self.lasting.iter().fold(Resources::default(), |peak, (_, sample)| peak.join(sample));
        let shown = self.peak.take().unwrap_or_default();
        let cpu = settle(shown.cpu.0, highest.cpu.0, (physical.cpu.0 / 40).max(100));
        let mem = settle(shown.mem.0, highest.mem.0, Memory::mib(((physical.mem.0 / 200) >> 20).max(16)).0);
        self.peak = Some(Resources::new(Cpu(cpu), Memory(mem)));
    }
}

/// Rounds up to whole steps, and comes down only by two or more of them.
fn settle(shown: u64, peak: u64, step: u64) -> u64 {
    let rounded = peak.next_multiple_of(step);
    if rounded > shown || rounded + 2 * step <= shown || peak == 0 { rounded } else { shown }
}
