//! What a container's owner has asked for: suspension, another time limit, signals, and a warning before the end.

use neap_messages::{ContainerId, Millis, Moment, Reason, control::SignalContainers};

use super::{Keeper, container::Phase};
use crate::{Effect, Priority, protocol::Controls};

/// A container remembers this many requests for a signal, to know their repeats.
const SIGNAL_REQUESTS_KEPT: usize = 64;
/// A warning may put SIGTERM off by at most the node's longest stop timeout divided by this.
const NOTICE_DIVISOR: u32 = 2;

impl Keeper {
    pub(super) fn control(&mut self, id: ContainerId, controls: Controls) {
        let (Some(container), Some(kept)) = (self.live.get_mut(id), self.kept.get_mut(&id)) else { return };
        kept.priority = controls.priority;
        kept.own_priority = controls.own_priority;
        if container.is_suspended != controls.is_suspended {
            container.is_suspended = controls.is_suspended;
            // The sizer's next step freezes or thaws it.
            container.sample_at = self.now.mono;
        }
        if let Some(limit) = controls.new_time_limit {
            container.set_time_limit((limit > Millis(0)).then(|| limit.duration()), self.now.mono);
        }
    }

    pub(super) fn signal(&mut self, request: &SignalContainers) {
        let SignalContainers { request: token, signal, every_process, .. } = *request;
        for &id in &request.containers {
            let Some(container) = self.live.get_mut(id).filter(|container| container.is_running()) else { continue };
            if container.signal_requests.contains(&token) {
                continue;
            }
            if container.signal_requests.len() >= SIGNAL_REQUESTS_KEPT {
                container.signal_requests.remove(0);
            }
            container.signal_requests.push(token);
            self.effects.push(Effect::SendSignal { id, signal, every_process });
        }
    }

    pub(super) fn expect_preemption(&mut self, id: ContainerId, time: Option<Moment>) {
        if let Some(warning) = self.live.get_mut(id).and_then(|container| container.warning.as_mut()) {
            warning.expect_preemption(time, self.now.mono);
        }
    }

    pub(super) fn warn_if_due(&mut self, id: ContainerId) {
        let Some(container) = self.live.get_mut(id).filter(|container| container.can_be_warned()) else { return };
        if let Some(warning) = &mut container.warning
            && warning.take_if_due(container.time_limit_ends, self.now.mono)
        {
            self.effects.push(Effect::SendSignal { id, signal: warning.signal, every_process: false });
        }
    }

    /// For a container that has just been told to stop. If it is owed a warning, this puts its SIGTERM off and returns true.
    /// The container still has to be gone within the node's longest stop timeout, if its room is wanted.
    pub(super) fn give_notice(&mut self, id: ContainerId, reason: Reason) -> bool {
        let now = self.now.mono;
        let longest = self.node.limits.protection.max_stop_timeout().duration();
        let Some(container) = self.live.get_mut(id) else { return false };
        let (Phase::Running { .. }, Some(warning), Reason::Preempted | Reason::Requeued) =
            (&container.phase, &container.warning, reason)
        else {
            return false;
        };
        let owed = warning.notice_owed(now);
        let notice = owed.time_left.min(longest / NOTICE_DIVISOR);
        if notice.is_zero() || (reason == Reason::Requeued && warning.skips_requeue) {
            return false;
        }
        if !owed.is_sent {
            self.effects.push(Effect::SendSignal { id, signal: warning.signal, every_process: false });
        }
        let time_to_leave = notice.saturating_add(container.stop_timeout);
        container.terminate_at = Some(now + notice);
        container.kill_at = Some(now + time_to_leave.min(longest.max(container.stop_timeout)));
        true
    }

    /// Whether it is waiting for more memory, so that a further process would be frozen too.
    pub fn is_paused(&self, id: ContainerId) -> bool {
        self.live.get(id).is_some_and(|container| container.has_outgrown)
    }

    /// The priority for a further process in the container, or else why it can have none.
    pub fn admit_process(&self, id: ContainerId) -> Result<Priority, &'static str> {
        match self.live.get(id) {
            Some(container) if !matches!(container.phase, Phase::Running { .. }) => Err("is not running"),
            Some(container) if container.stop.is_some() => Err("is being stopped"),
            Some(container) if container.is_suspended => Err("is suspended"),
            Some(_) => Ok(self.priority(id)),
            None => Err("has ended"),
        }
    }
}
