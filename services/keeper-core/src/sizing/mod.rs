//! Holding one container to its size: carrying out grants, following its use, and pausing it when it outgrows its node.
//!
//! A [`Sizer`] reaches the kernel only through [`Controls`], so the simulator runs the same code. The numbers that decide
//! on a size are in [`neap_policy::sizes`].

mod node_memory;
mod observer;

use std::time::Duration;

use neap_messages::{
    Class, Cpu, Memory, Moment, Now, Reason, Resources, Timestamp,
    node::{Grant, Status},
    resize::{Applied, Pause},
};
use neap_policy::sizes::{elastic, limits};
use serde::{Deserialize, Serialize};

pub use self::node_memory::NodeMemory;
use self::observer::Observer;
use crate::protocol::StartOrder;

/// The time to the next sample of an elastic container whose memory is rising.
const SAMPLE_RISING_AFTER: Duration = Duration::from_millis(10);
/// The time to the next sample of any other elastic container.
pub(crate) const SAMPLE_STEADY_AFTER: Duration = Duration::from_millis(50);
/// The time to the next try at a resize that could not be carried out.
const RETRY_RESIZE_AFTER: Duration = Duration::from_millis(100);
/// How long a container may run past its size on free room, while it waits for a grant.
const OVER_SIZE_FOR: Duration = Duration::from_secs(1);
/// How long one try at lowering a limit may go on.
const LOWERING_TIMEOUT: Duration = Duration::from_secs(2);
/// A paused container's use is reported anew only when it has changed by this much.
const PAUSED_USE_NOISE: Memory = Memory::mib(1);

/// What a [`Sizer`] can do to a running container.
pub trait Controls {
    fn set_share(&self, cpu: Cpu, class: Class);

    /// Raises the memory limit, and says whether the kernel accepted that.
    fn raise_limit(&self, limit: Memory) -> bool;

    /// Lowers the memory limit in a way that never makes the kernel kill. This may leave the container paused.
    fn lower_limit(&self, limit: Memory) -> Lowering;

    fn set_paused(&self, paused: bool);

    /// Tells the task its size.
    fn announce(&self, size: &Resources);

    /// Whether an announcement is still on its way to the task.
    fn is_announcing(&self) -> bool;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lowering {
    Done,
    /// There is more to reclaim than one call has time for.
    Again,
    /// The limit is as it was.
    Refused,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Sizer {
    /// The latest grant, less what has been trimmed since.
    target: Grant,
    /// Whether the last change of the target's memory was a trim, and not a grant.
    is_trimmed: bool,
    applied: Applied,
    /// The memory limit at which the kernel kills. For an elastic container that is the top of its range, and its size is
    /// only a threshold that [`Self::step`] checks.
    limit: Memory,
    /// The size that the task was last told.
    announced: Resources,
    observer: Observer,
    began: Moment,
    used: Memory,
    /// Since when the container has been running past its size while a grant could have come.
    over_since: Option<Moment>,
    /// Since when the limit is being lowered, if that is taking several steps.
    lowering_since: Option<Moment>,
    /// The memory that the container may use to shut down. It is set once the container has been told to stop.
    allowed_while_stopping: Option<Memory>,
    /// What the container used when it was told to stop, if it was paused then.
    outgrown: Option<Memory>,
    #[serde(default)]
    is_promised: bool,
}

impl Sizer {
    pub fn new(order: &StartOrder, node: &mut NodeMemory, now: Moment) -> Self {
        let Grant { version, size, class, .. } = &order.grant;
        let sizer = Self {
            target: order.grant.clone(),
            is_trimmed: false,
            applied: Applied::new(*version, size.clone(), *class),
            limit: node.kernel_limit(&order.grant),
            announced: size.clone(),
            observer: Observer::new(&order.grant, now),
            began: now,
            used: Memory(0),
            over_since: None,
            lowering_since: None,
            allowed_while_stopping: None,
            outgrown: None,
            is_promised: order.promise.top.is_some(),
        };
        node.add(&sizer);
        sizer
    }

    pub fn applied(&self) -> &Applied {
        &self.applied
    }

    pub fn limit(&self) -> Memory {
        self.limit
    }

    /// Takes a new grant, which the next [`Self::step`] carries out.
    pub fn retarget(&mut self, grant: Grant) {
        // A container that is stopping keeps its class. Otherwise one that is being evicted could end as guaranteed.
        let is_too_late = self.allowed_while_stopping.is_some() && grant.class != self.target.class;
        if grant.version > self.target.version && !is_too_late {
            if grant.class == Class::Opportunistic {
                self.is_promised = false;
            }
            self.target = grant;
            self.is_trimmed = false;
        }
    }

    /// The container has been told to stop. If it is paused, the next step wakes it, with a little room to do so.
    pub fn begin_stopping(&mut self) {
        if self.allowed_while_stopping.is_none() {
            self.allowed_while_stopping = Some(limits::allowed_while_stopping(self.used));
            self.outgrown = self.applied.pause.map(|pause| pause.used);
        }
    }

    /// Takes a sample of the container's use. Returns how soon the next is needed, if one is.
    pub fn step(
        &mut self,
        used: &Resources,
        controls: &impl Controls,
        node: &mut NodeMemory,
        now: Now,
    ) -> Option<Duration> {
        // Until this container is added again, the node's totals are those of the others.
        node.remove(self);
        self.used = used.mem;
        self.observer.add(used, now.mono);
        let observed = self.observer.observed(node.pressure(), now.mono);
        if self.has_its_target() {
            self.target.size = elastic::trimmed(&self.target.size, &self.target.range, &observed, node.pressure());
            self.is_trimmed = self.target.size.mem < self.applied.size.mem;
        } else if self.is_trimmed && !limits::can_shrink_to(self.target.size.mem, self.used) {
            // Use has risen again while the trim was being announced, so the trim is called off.
            self.target.size.mem = self.applied.size.mem;
            self.is_trimmed = false;
        }
        // The task is told its size after an increase and before a decrease.
        if self.grow(controls, node) {
            if self.announced != self.target.size {
                self.announced.clone_from(&self.target.size);
                controls.announce(&self.announced);
            }
            if controls.is_announcing() {
                self.lowering_since = None;
            } else {
                self.shrink(controls, node, now.mono);
            }
        }
        self.applied.wish = elastic::wish(&self.applied.size, &self.applied.wish, &self.target.range, &observed);
        self.applied.pause = self.pause(node, now);
        node.add(self);

        if self.lowering_since.is_some() {
            return Some(Duration::ZERO);
        }
        controls.set_paused(self.applied.pause.is_some());
        self.next_sample(now.mono)
    }

    fn has_its_target(&self) -> bool {
        self.applied.version == self.target.version && self.applied.size == self.target.size
    }

    /// Whether it has its target and is within that, so that only a rise in its use would need a prompt step.
    pub fn is_settled(&self, now: Moment) -> bool {
        self.has_its_target()
            && self.lowering_since.is_none()
            && self.used <= self.applied.size.mem
            && !self.observer.is_rising(now)
    }

    /// Any rise that the next sample finds has come about since `time`, however old the last sample is.
    pub fn note_steady_until(&mut self, time: Moment) {
        self.observer.note_steady_until(time);
    }

    fn next_sample(&self, now: Moment) -> Option<Duration> {
        let can_pass_its_size = self.limit > self.applied.size.mem;
        if can_pass_its_size && self.observer.is_rising(now) {
            Some(SAMPLE_RISING_AFTER)
        } else if can_pass_its_size {
            Some(SAMPLE_STEADY_AFTER)
        } else if self.applied.cramped || self.applied.version != self.target.version {
            Some(RETRY_RESIZE_AFTER)
        } else {
            None
        }
    }

    /// The kernel has killed the container at a limit around it. Its last sample may have missed how far it had grown.
    pub fn note_peak(&mut self, peak: Memory, node: &mut NodeMemory) {
        node.remove(self);
        if self.limit > self.applied.size.mem {
            self.used = self.used.max(peak);
        }
        node.add(self);
    }

    /// Takes the container off the node's totals, and adds to its exit how much memory its next attempt needs.
    pub fn end(&self, status: &mut Status, node: &mut NodeMemory) {
        node.remove(self);
        if let Status::Ended { exit, .. } = status {
            exit.needs = self.needs_after(exit.reason);
        }
    }

    /// The memory that the container had reached, if it ended for lack of room on its node and not in its own range.
    fn needs_after(&self, reason: Reason) -> Option<Memory> {
        let range = &self.target.range;
        let has_grown = match self.applied.class {
            Class::Guaranteed => self.used > self.applied.size.mem,
            Class::Opportunistic => range.max_mem.is_some() && self.used > range.least.mem,
        };
        match reason {
            Reason::Preempted => self.outgrown,
            Reason::Evicted if has_grown => Some(self.used),
            Reason::Oom if self.limit < range.mem().top() => Some(self.limit),
            _ => None,
        }
    }

    /// Carries out the increases of the target, and its class. Returns false if the kernel refused a higher limit.
    fn grow(&mut self, controls: &impl Controls, node: &NodeMemory) -> bool {
        let limit = node.kernel_limit(&self.target);
        if limit > self.limit {
            if !controls.raise_limit(limit) {
                return false;
            }
            self.limit = limit;
        }
        if self.target.size.cpu > self.applied.size.cpu || self.target.class != self.applied.class {
            self.applied.class = self.target.class;
            controls.set_share(self.target.size.cpu, self.applied.class);
        }
        if self.target.size.mem > self.applied.size.mem {
            self.over_since = None;
        }
        self.applied.version = self.target.version;
        self.applied.size = self.applied.size.join(&self.target.size);
        true
    }

    /// Carries out the decreases of the target, as far as the container's use allows.
    fn shrink(&mut self, controls: &impl Controls, node: &NodeMemory, now: Moment) {
        let Grant { size, range, .. } = &self.target;
        if size.cpu < self.applied.size.cpu {
            controls.set_share(size.cpu, self.applied.class);
            self.applied.size.cpu = size.cpu;
        }
        // Only a lower range lowers the kernel's limit. A node that offers less than before does not.
        let range_is_lower = range.mem().top().max(size.mem) < self.limit;
        let limit = if range_is_lower { node.kernel_limit(&self.target) } else { self.limit };

        let since = self.lowering_since.take().unwrap_or(now);
        let lowering = if size.mem < self.applied.size.mem && !limits::can_shrink_to(size.mem, self.used) {
            Lowering::Refused
        } else if limit == self.limit {
            Lowering::Done
        } else if !limits::can_shrink_to(limit, self.used) || now.since(since) >= LOWERING_TIMEOUT {
            Lowering::Refused
        } else {
            controls.lower_limit(limit)
        };
        match lowering {
            Lowering::Done => {
                self.limit = limit;
                self.applied.size.mem = size.mem;
                self.applied.cramped = false;
            }
            Lowering::Again => self.lowering_since = Some(since),
            Lowering::Refused => self.applied.cramped = true,
        }
    }

    /// The pause that the container must be in now, if any.
    fn pause(&mut self, node: &NodeMemory, now: Now) -> Option<Pause> {
        let allowed = self.applied.size.mem.max(self.allowed_while_stopping.unwrap_or_default());
        let is_held_by_kernel = self.limit <= allowed;
        if self.used <= allowed || is_held_by_kernel {
            self.over_since = None;
            return None;
        }
        if let Some(mut pause) = self.applied.pause {
            // The reported use must stay above what is allowed, or the scheduler would see no need to grant more.
            if self.used.0.abs_diff(pause.used.0) >= PAUSED_USE_NOISE.0 || pause.used <= allowed {
                pause.used = self.used;
            }
            return Some(pause);
        }

        // A pause interrupts system calls, so the container is spared one for a while if it takes nobody's room. Time
        // in which no grant can come does not count.
        if node.limits.is_cut_off {
            self.over_since = None;
        }
        let over_for = now.mono.since(*self.over_since.get_or_insert(now.mono));
        if over_for < OVER_SIZE_FOR && self.may_run_on(node) {
            return None;
        }
        let length = limits::pause_length(now.mono.since(self.began), self.used, node.limits.mem_offered);
        Some(Pause { used: self.used, deadline: now.wall.0.checked_add(length).map_or(now.wall, Timestamp) })
    }

    fn may_run_on(&self, node: &NodeMemory) -> bool {
        // The scheduler does not know how far a container has gone, and may meanwhile grant the same room to another. Any
        // other container could then be restarted to free it.
        let most_unbooked = limits::most_unbooked_if_promised(node.limits.capacity.mem);
        if self.is_promised && self.used.0 > self.applied.size.mem.0 + most_unbooked.0 {
            return false;
        }
        node.has_room_for(self.used, self.applied.class)
    }

    fn footprint(&self) -> Memory {
        self.applied.size.mem.max(self.used)
    }
}
