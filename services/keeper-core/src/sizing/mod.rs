//! Holding one container to its size: carrying out grants, following its use, and pausing it when it outgrows its node.
//!
//! This is the keeper's core. It reaches the kernel only through [`Body`], so the simulator runs the same rules.

mod advice;
mod crowd;

use std::time::Duration;

use neap_messages::{
    Class, Cpu, Memory, Moment, Now, Reason, Resources, Timestamp,
    node::{Grant, Status},
    resize::{Applied, Pause},
};

use self::advice::Adviser;
pub use self::crowd::Crowd;
use crate::protocol::Order;

/// How soon to look again at a container whose memory is rising, at any other elastic one, and at one whose decrease
/// has to wait.
const QUICK: Duration = Duration::from_millis(10);
const CALM: Duration = Duration::from_millis(50);
const CRAMPED: Duration = Duration::from_millis(100);
/// How long a container may run past its size on room that nobody else has been given, while grants can come.
const UNBOOKED: Duration = Duration::from_secs(1);
/// How long one try at lowering a limit may go on.
const LOWERING: Duration = Duration::from_secs(2);
/// A pause may last as long as the container has run, since that is what a new start would lose, but at least this.
const SHORTEST_PAUSE: Duration = Duration::from_secs(20);

/// A running container.
pub trait Body {
    fn set_share(&self, cpu: Cpu, class: Class);

    /// Says whether the kernel took it.
    fn raise_limit(&self, limit: Memory) -> bool;

    /// Never makes the kernel kill. It may leave the container paused.
    fn lower_limit(&self, limit: Memory) -> Lowering;

    fn set_paused(&self, paused: bool);

    /// Tells the task its size.
    fn announce(&self, size: &Resources);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lowering {
    Done,
    /// There is more to reclaim than one call has time for.
    Again,
    /// The limit is as it was.
    Refused,
}

pub struct Sizer {
    /// The latest grant, less what has been trimmed since.
    target: Grant,
    applied: Applied,
    /// Where the kernel kills. For an elastic container that is the top of its range, and its size is a threshold.
    limit: Memory,
    announced: Resources,
    adviser: Adviser,
    began: Moment,
    used: Memory,
    over_since: Option<Moment>,
    lowering_since: Option<Moment>,
    /// Set once it has been told to stop: the memory that it may use to do so.
    parting: Option<Memory>,
    /// What it used when it was told to stop, if it was paused then.
    outgrown: Option<Memory>,
}

impl Sizer {
    pub fn new(order: &Order, crowd: &mut Crowd, now: Moment) -> Self {
        let Grant { version, size, class, .. } = &order.grant;
        let sizer = Self {
            target: order.grant.clone(),
            applied: Applied::new(*version, size.clone(), *class),
            limit: crowd.ceiling(&order.grant),
            announced: size.clone(),
            adviser: Adviser::new(order, now),
            began: now,
            used: Memory(0),
            over_since: None,
            lowering_since: None,
            parting: None,
            outgrown: None,
        };
        crowd.add(&sizer);
        sizer
    }

    pub fn applied(&self) -> &Applied {
        &self.applied
    }

    pub fn limit(&self) -> Memory {
        self.limit
    }

    /// The next [`Self::step`] carries it out.
    pub fn retarget(&mut self, grant: Grant) {
        // One that is being evicted would otherwise end as a guaranteed task.
        let is_too_late = self.parting.is_some() && grant.class != self.target.class;
        if grant.version > self.target.version && !is_too_late {
            self.target = grant;
        }
    }

    /// The container has been told to stop. If it is paused, the next step wakes it, with a little room to do so.
    pub fn part(&mut self) {
        if self.parting.is_none() {
            self.parting = Some(self.used.plus_share(8, Memory::mib(32)));
            self.outgrown = self.applied.pause.map(|pause| pause.used);
        }
    }

    /// Takes a sample of its use. Returns how soon it wants the next, if it cares.
    pub fn step(&mut self, used: &Resources, body: &impl Body, crowd: &mut Crowd, now: Now) -> Option<Duration> {
        crowd.remove(self);
        self.used = used.mem;
        self.adviser.add(used, now.mono);
        if self.applied.version == self.target.version && self.applied.size == self.target.size {
            self.target.size = self.adviser.trimmed(&self.target, crowd, now.mono);
        }
        if self.grow(body, crowd) {
            if self.announced != self.target.size {
                self.announced.clone_from(&self.target.size);
                body.announce(&self.announced);
            }
            self.shrink(body, crowd, now.mono);
        }
        self.applied.wish = self.adviser.wish(&self.applied, &self.target.range);
        self.applied.pause = self.pause(crowd, now);
        crowd.add(self);
        if self.lowering_since.is_some() {
            return Some(Duration::ZERO);
        }
        body.set_paused(self.applied.pause.is_some());
        if self.limit > self.applied.size.mem {
            Some(if self.adviser.is_rising(now.mono) { QUICK } else { CALM })
        } else {
            (self.applied.cramped || self.applied.version != self.target.version).then_some(CRAMPED)
        }
    }

    /// Takes the container off the node's sums. If it ended for lack of room on its node, and not in its range, this
    /// adds to its exit how much it needs.
    pub fn end(&self, status: &mut Status, crowd: &mut Crowd) {
        crowd.remove(self);
        if let Status::Ended { exit, .. } = status {
            exit.needs = match exit.reason {
                Reason::Preempted => self.outgrown,
                Reason::Evicted if self.applied.class == Class::Opportunistic => Some(self.used)
                    .filter(|used| *used > self.target.range.least.mem && self.target.range.max_mem.is_some()),
                Reason::Evicted => (self.used > self.applied.size.mem).then_some(self.used),
                Reason::Oom => (self.limit < self.target.range.mem().top()).then_some(self.limit),
                _ => None,
            };
        }
    }

    fn grow(&mut self, body: &impl Body, crowd: &Crowd) -> bool {
        let ceiling = crowd.ceiling(&self.target);
        if ceiling > self.limit && !body.raise_limit(ceiling) {
            return false;
        }
        if self.target.size.cpu > self.applied.size.cpu || self.target.class != self.applied.class {
            self.applied.class = self.target.class;
            body.set_share(self.target.size.cpu, self.applied.class);
        }
        if self.target.size.mem > self.applied.size.mem {
            self.over_since = None;
        }
        self.limit = self.limit.max(ceiling);
        (self.applied.version, self.applied.size) = (self.target.version, self.applied.size.join(&self.target.size));
        true
    }

    fn shrink(&mut self, body: &impl Body, crowd: &Crowd, now: Moment) {
        let Grant { size, range, .. } = &self.target;
        if size.cpu < self.applied.size.cpu {
            body.set_share(size.cpu, self.applied.class);
            self.applied.size.cpu = size.cpu;
        }
        // A node that offers less does not lower the limit. Only the container's owner does.
        let limit = if range.mem().top().max(size.mem) < self.limit { crowd.ceiling(&self.target) } else { self.limit };
        // With no margin at all, the task's next page would be its last.
        let fits_in = |room: Memory| self.used.0 + (room.0 / 64).min(Memory::mib(16).0) <= room.0;
        let since = self.lowering_since.take().unwrap_or(now);
        let lowering = match () {
            () if size.mem < self.applied.size.mem && !fits_in(size.mem) => Lowering::Refused,
            () if limit == self.limit => Lowering::Done,
            () if !fits_in(limit) || now.since(since) >= LOWERING => Lowering::Refused,
            () => body.lower_limit(limit),
        };
        match lowering {
            Lowering::Done => (self.limit, self.applied.size.mem, self.applied.cramped) = (limit, size.mem, false),
            Lowering::Again => self.lowering_since = Some(since),
            Lowering::Refused => self.applied.cramped = true,
        }
    }

    /// A pause interrupts system calls, so a container is spared it while its increase is on its way and harms nobody.
    fn pause(&mut self, crowd: &Crowd, now: Now) -> Option<Pause> {
        let allowed = self.applied.size.mem.max(self.parting.unwrap_or_default());
        if self.used <= allowed || self.limit <= allowed {
            self.over_since = None;
            return None;
        }
        if let Some(pause) = self.applied.pause {
            let has_moved = self.used.0.abs_diff(pause.used.0) >= Memory::mib(1).0 || pause.used <= allowed;
            return Some(Pause { used: if has_moved { self.used } else { pause.used }, ..pause });
        }
        self.over_since.take_if(|_| crowd.restraint.is_cut_off);
        let is_overdue = now.mono.since(*self.over_since.get_or_insert(now.mono)) >= UNBOOKED;
        (is_overdue || !crowd.has_room_for(self.used, self.applied.class)).then(|| {
            // No neighbour's end will help one that needs more than the whole node.
            let longest = if self.used < crowd.restraint.mem_offered { Pause::LONGEST } else { SHORTEST_PAUSE };
            let length = now.mono.since(self.began).clamp(SHORTEST_PAUSE, longest);
            Pause { used: self.used, deadline: now.wall.0.checked_add(length).map_or(now.wall, Timestamp) }
        })
    }

    fn footprint(&self) -> Memory {
        self.applied.size.mem.max(self.used)
    }
}
