//! What size an elastic container's use calls for: more ahead of a rise, and less once use has stayed low.

use std::time::Duration;

use neap_messages::{
    Cpu, Memory, Moment, Resources,
    node::Grant,
    resize::{Applied, SizeRange},
};

use super::Crowd;
use crate::{peak::Peak, protocol::Order};

/// An increase is asked for this long before the container would reach its size.
const LEAD: Duration = Duration::from_millis(100);
/// The rate at which memory rises is taken over at least this long.
const RATE_SPAN: Duration = Duration::from_millis(20);
/// Memory counts as rising for this long after it last did.
const RISING_FOR: Duration = Duration::from_millis(200);
/// Use has stayed low when it has for an eighth of the container's age, within these bounds. A long task is thus not
/// shrunk in every lull, and a short one gives its room back while that is still of use.
const SHORTEST_MEMORY: Duration = Duration::from_millis(300);
const SHORTEST_CPU: Duration = Duration::from_secs(3);
const LONGEST: Duration = Duration::from_secs(300);

pub struct Adviser {
    began: Moment,
    used: Resources,
    cpu: Peak,
    mem: Peak,
    mark: (Moment, Memory),
    /// What it will add within [`LEAD`], if it goes on so.
    ahead: Memory,
    rose: Moment,
    /// A start above its range's low end is for what an earlier attempt came to use. It is kept until this one has too.
    expected: Memory,
}

impl Adviser {
    pub fn new(Order { grant: Grant { size, range, .. }, .. }: &Order, now: Moment) -> Self {
        let expected = Memory(if size.mem > range.least.mem { size.mem.0 / 2 } else { 0 });
        let (used, mut cpu, mem, ahead) = <(Resources, Peak, Peak, Memory)>::default();
        cpu.add(size.cpu.0, now, SHORTEST_CPU);
        Self { began: now, used, cpu, mem, mark: (now, Memory(0)), ahead, rose: now, expected }
    }

    pub fn add(&mut self, used: &Resources, now: Moment) {
        let span = now.since(self.began) / 8;
        self.cpu.add(used.cpu.0.next_multiple_of(10), now, span.clamp(SHORTEST_CPU, LONGEST));
        self.mem.add(used.mem.0.next_multiple_of(Memory::mib(1).0), now, span.clamp(SHORTEST_MEMORY, LONGEST));
        let (then, before) = self.mark;
        if now.since(then) >= RATE_SPAN {
            let ahead = used.mem.0.saturating_sub(before.0) as f64 * LEAD.div_duration_f64(now.since(then));
            (self.ahead, self.mark) = (Memory(ahead as u64).min(used.mem), (now, used.mem));
            if self.ahead >= Memory::mib(1) {
                self.rose = now;
            }
        }
        if used.mem >= self.expected {
            self.expected = Memory(0);
        }
        self.used.clone_from(used);
    }

    pub fn is_rising(&self, now: Moment) -> bool {
        now.since(self.rose) < RISING_FOR
    }

    /// What the container can do with, which is never more than it has.
    pub fn trimmed(&self, Grant { size, range, .. }: &Grant, crowd: &Crowd, now: Moment) -> Resources {
        let (tightest, squeeze) = (range.tightest(size, Some(self.used.mem)), crowd.restraint.squeeze);
        let (cpu_peak, mem_peak) = (self.cpu.highest(), Memory(self.mem.highest()));
        let cpu = match () {
            () if squeeze.cpu => tightest.cpu,
            () if size.cpu.0 > cpu_peak * 3 / 2 + 100 => Cpu((cpu_peak * 5 / 4).next_multiple_of(100)),
            () => size.cpu,
        };
        let mem = match () {
            () if squeeze.mem => tightest.mem,
            () if self.expected > Memory(0) || self.is_rising(now) => size.mem,
            () if crowd.has_paused() && size.mem > tightest.mem.plus_share(32, Memory::mib(2)) => tightest.mem,
            () if size.mem > mem_peak.plus_share(4, Memory::mib(20)) => mem_peak.plus_share(7, Memory::mib(12)),
            () => size.mem,
        };
        Resources { cpu: cpu.max(tightest.cpu).min(size.cpu), mem: mem.max(tightest.mem).min(size.mem), ..size.clone() }
    }

    /// Every change of it is a record in the journal, so a wish stands until it is met, or far too small, or pointless.
    pub fn wish(&self, Applied { size, wish, .. }: &Applied, range: &SizeRange) -> Resources {
        let (Cpu(cpu), soon) = (self.used.cpu, Memory(self.used.mem.0 + self.ahead.0));
        let cpu = match () {
            () if range.max_cpu.is_none() || cpu < size.cpu.0 * 9 / 10 => size.cpu,
            () if cpu < wish.cpu.0 * 9 / 10 => wish.cpu,
            () => range.cpu().clamp(Cpu((cpu * 5 / 4 + 1).next_multiple_of(100))),
        };
        let is_near = |line: Memory| soon.0 > line.0 - line.0 / 16;
        let mem = match () {
            () if range.max_mem.is_none() || !is_near(size.mem) => size.mem,
            () if !is_near(wish.mem) => wish.mem,
            () => range.mem().clamp(soon.plus_share(6, Memory::mib(16))),
        };
        size.join(&Resources::new(cpu, mem))
    }
}
