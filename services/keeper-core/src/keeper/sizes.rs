//! Sampling a container, and turning what its [`Sizer`](crate::sizing::Sizer) wants into effects.

use std::{
    cell::{Cell, RefCell},
    mem,
    time::Duration,
};

use neap_messages::{
    Class, ContainerId, Cpu, Memory, Resources,
    node::{Grant, Isolation, Usage},
};

use super::{Keeper, idle::on_sample_grid};
use crate::{
    Effect, Sample,
    protocol::FromKeeper,
    sizing::{Controls, Lowering, SAMPLE_STEADY_AFTER},
};

/// However many containers want frequent samples, the keeper's samples are on average this far apart.
const SAMPLE_SPACING: Duration = Duration::from_micros(300);
/// The time that the kernel gets to act after an out-of-memory alarm.
const SAMPLE_AFTER_ALARM: Duration = Duration::from_millis(20);

/// The shortest time between two samples of one of this many containers.
pub(super) fn spacing_for(containers: usize) -> Duration {
    SAMPLE_SPACING.saturating_mul(containers.try_into().unwrap_or(u32::MAX))
}

/// The kernel's answer to a change of a memory limit.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum LimitAnswer {
    Raised(bool),
    Lowered(Lowering),
}

enum Request {
    SetShare(Cpu, Class),
    RaiseLimit(Memory),
    LowerLimit(Memory),
    SetPaused(bool),
    Announce(Resources),
}

/// Stands in for the kernel during one step of a sizer, and notes what the sizer asks for.
///
/// A sizer expects an answer at once when it changes a limit. The first time, it is told "not yet" and the change
/// becomes an effect. When the kernel has answered, the sizer takes another step, asks again, and is given that answer.
struct Recorder {
    answer: Cell<Option<(Memory, LimitAnswer)>>,
    is_announcing: Cell<bool>,
    requests: RefCell<Vec<Request>>,
}

impl Controls for Recorder {
    fn set_share(&self, cpu: Cpu, class: Class) {
        self.requests.borrow_mut().push(Request::SetShare(cpu, class));
    }

    fn raise_limit(&self, limit: Memory) -> bool {
        if let Some((answered, LimitAnswer::Raised(succeeded))) = self.answer.get()
            && answered == limit
        {
            self.answer.set(None);
            return succeeded;
        }
        self.requests.borrow_mut().push(Request::RaiseLimit(limit));
        false
    }

    fn lower_limit(&self, limit: Memory) -> Lowering {
        if let Some((answered, LimitAnswer::Lowered(lowering))) = self.answer.get()
            && answered == limit
        {
            self.answer.set(None);
            return lowering;
        }
        self.requests.borrow_mut().push(Request::LowerLimit(limit));
        Lowering::Again
    }

    fn set_paused(&self, paused: bool) {
        self.requests.borrow_mut().push(Request::SetPaused(paused));
    }

    fn announce(&self, size: &Resources) {
        self.requests.borrow_mut().push(Request::Announce(size.clone()));
        self.is_announcing.set(true);
    }

    fn is_announcing(&self) -> bool {
        self.is_announcing.get()
    }
}

impl Keeper {
    pub(super) fn resize(&mut self, id: ContainerId, grant: Grant) {
        if let Some(kept) = self.kept.get_mut(&id) {
            kept.grant.clone_from(&grant);
        }
        if let Some(container) = self.live.get_mut(id) {
            container.first_limit = None;
            container.sizer.retarget(grant);
            container.sample_at = self.now.mono;
        }
    }

    pub(super) fn sample_if_due(&mut self, id: ContainerId) {
        if let Some(container) = self.live.get_mut(id)
            && container.is_running()
            && container.sample_at <= self.now.mono
        {
            container.sample_at = self.now.mono + container.sample_interval;
            self.effects.push(Effect::Sample(id));
        }
    }

    pub(super) fn oom_alarm(&mut self, id: ContainerId) {
        if let Some(container) = self.live.get_mut(id) {
            container.sample_at = container.sample_at.min(self.now.mono + SAMPLE_AFTER_ALARM);
        }
    }

    pub(super) fn sampled(&mut self, id: ContainerId, sample: Sample) {
        let Some(container) = self.live.get_mut(id).filter(|container| container.is_running()) else { return };
        let size = container.sizer.applied().size.clone();
        container.consumption.advance(&size, Some(sample.used.mem), sample.cpu_time, self.now);
        container.usage = Some(Usage { id, used: sample.used, peak: sample.peak });
        container.is_idle = sample.is_idle;
        container.sample_interval = sample.interval;
        container.sample_at = self.now.mono + sample.interval;
        let is_limit_pending = container.pending_limit.is_some();
        // On cgroup v1 the kernel kills only the largest process, and the rest would carry on without it.
        if let Some(reason) = sample.out_of_memory {
            self.kill(id, reason, None);
        }
        if !is_limit_pending {
            self.step_sizer(id, None);
        }
    }

    pub(super) fn limit_answered(&mut self, id: ContainerId, limit: Memory, answer: LimitAnswer) {
        if let Some(container) = self.live.get_mut(id)
            && container.pending_limit == Some(limit)
        {
            container.pending_limit = None;
            self.step_sizer(id, Some((limit, answer)));
        }
    }

    fn step_sizer(&mut self, id: ContainerId, answer: Option<(Memory, LimitAnswer)>) {
        self.idle.containers.remove(&id);
        let shortest_interval = spacing_for(self.live.len() - self.idle.containers.len());
        let Some(container) = self.live.get_mut(id).filter(|container| container.is_running()) else { return };
        let Some(usage) = &container.usage else { return };
        let recorder = Recorder {
            answer: Cell::new(answer),
            is_announcing: Cell::new(container.is_announcing),
            requests: RefCell::default(),
        };
        let wanted = container.sizer.step(&usage.used, &recorder, &mut self.node, self.now);
        let usual_time = self.now.mono + container.sample_interval;
        container.sample_at = usual_time;
        if container.is_idle && (wanted.is_none() || container.sizer.is_settled(self.now.mono)) {
            container.sample_at = on_sample_grid(usual_time);
            // Its sizer wants samples sooner than that, so the guard must watch for its growth.
            if wanted.is_some() {
                self.idle.containers.insert(id);
                self.guard_due = self.guard_due.map(|due| due.min(self.now.mono + SAMPLE_STEADY_AFTER));
            }
        } else if let Some(wanted) = wanted
            && !self.follows_sample_intervals
        {
            container.sample_at = usual_time.min(self.now.mono + wanted.max(shortest_interval));
        }

        // The sizer may have changed its mind while the kernel was lowering the limit. The kernel must then follow it back.
        if let Some((_, LimitAnswer::Lowered(Lowering::Done))) = recorder.answer.get() {
            self.effects.push(Effect::RaiseLimit { id, limit: container.sizer.limit() });
        }
        for request in recorder.requests.into_inner() {
            self.carry_out(id, request);
        }
        self.update_cap(id);
        self.report_size(id);
    }

    fn carry_out(&mut self, id: ContainerId, request: Request) {
        let Some(container) = self.live.get_mut(id) else { return };
        match request {
            Request::SetShare(cpu, class) => self.set_share(id, cpu, class),
            Request::RaiseLimit(limit) => {
                container.pending_limit = Some(limit);
                self.effects.push(Effect::RaiseLimit { id, limit });
            }
            Request::LowerLimit(limit) => {
                container.pending_limit = Some(limit);
                // On cgroup v2 a group is frozen while its limit is lowered.
                container.may_be_paused |= self.isolation == Isolation::Cgroup2;
                self.effects.push(Effect::LowerLimit { id, limit });
            }
            Request::SetPaused(has_outgrown) => {
                container.has_outgrown = has_outgrown;
                let paused = has_outgrown || container.is_to_be_frozen();
                container.pause_time_limit(paused, self.now.mono);
                // A pause is repeated at every sample, which catches a process that was being forked.
                let may_have_been_paused = mem::replace(&mut container.may_be_paused, paused);
                if paused || may_have_been_paused {
                    self.effects.push(Effect::SetPaused { id, paused });
                }
            }
            Request::Announce(size) if container.is_announcing => container.next_announcement = Some(size),
            Request::Announce(size) => {
                container.is_announcing = true;
                self.effects.push(Effect::AnnounceSize { id, size, signal: container.resize_signal });
            }
        }
    }

    pub(super) fn size_announced(&mut self, id: ContainerId) {
        let Some(container) = self.live.get_mut(id).filter(|container| container.is_running()) else { return };
        container.is_announcing = false;
        match container.next_announcement.take() {
            Some(size) => self.carry_out(id, Request::Announce(size)),
            // A decrease has waited for the announcement. The next step of the sizer carries it out, and reports it.
            None => container.sample_at = self.now.mono,
        }
    }

    /// The agent is told of a size only once the task can read it in its size file.
    fn report_size(&mut self, id: ContainerId) {
        let (Some(container), Some(kept)) = (self.live.get(id), self.kept.get_mut(&id)) else { return };
        let applied = container.sizer.applied();
        if !container.is_announcing && kept.applied != *applied {
            kept.applied.clone_from(applied);
            if applied.class == Class::Opportunistic {
                kept.promise.top = None;
            }
            self.effects.push(Effect::ToAgent(FromKeeper::Sized { id, applied: applied.clone() }));
        }
    }
}
