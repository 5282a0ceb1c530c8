//! A container's life: its start, its stop, its deadlines, and how it ended.

use std::time::Duration;

use neap_messages::{Class, ContainerId, Exit, Memory, Millis, Moment, Reason, Start, limits, node::Status, shorten};

use super::{
    Keeper,
    container::{Container, Emptying, Phase, START_TIMEOUT, Stop},
    yielding::HURRY_FOR,
};
use crate::{
    Effect, Signal, Spawn, StartFailure, Totals,
    protocol::{FromKeeper, Kept, StartOrder, note_log_bytes},
    sizing::Sizer,
};

/// How long a task's other processes may outlast its init process. The end of a pipeline, as in `tee >(gzip)`, needs that.
const LINGER: Duration = Duration::from_secs(1);
/// The time between checks for leftover processes doubles from the first of these to the second.
const FIRST_CHECK_INTERVAL: Duration = Duration::from_millis(1);
const LONGEST_CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// SIGKILL is sent again after this long, since it misses a process that is being forked.
const KILL_AGAIN_AFTER: Duration = Duration::from_millis(250);

const LEASE_NOTE: &str = "its node could not reach the scheduler, and it was to stop then";
pub(super) const CLIENT_GONE_NOTE: &str = "the `neap run` that was sending its input has fallen silent";
const LOST_AT_START_NOTE: &str = "its keeper or its machine died as it started";

impl Keeper {
    pub(super) fn start(&mut self, order: StartOrder) {
        let id = order.id;
        if self.kept.contains_key(&id) {
            return;
        }
        let is_late = [order.lease, order.expires].into_iter().flatten().any(|deadline| deadline <= self.now.mono);
        if self.is_closing || is_late {
            self.tell_agent(FromKeeper::Changed { id, status: Status::Declined, consumed: None });
            return;
        }
        let sizer = Sizer::new(&order, &mut self.node, self.now.mono);
        let limit = sizer.limit();
        let container = Container::new(&order, sizer, self.now.mono);
        let share = container.share;
        self.kept.insert(id, Kept::new(&order));
        self.live.insert(id, container);
        self.update_yielding();
        self.update_memory_limit(false);
        if share.class == Class::Opportunistic {
            self.wake_guard();
        } else {
            self.keep_guard_running();
        }
        let exit = Exit::new(Reason::NodeLost, self.now.wall).noting(LOST_AT_START_NOTE);
        let record = Kept { status: Some(Status::Ended { start: None, exit }), ..self.kept[&id].clone() };
        let priority = self.priority(id);
        if let Some(container) = self.live.get_mut(id) {
            container.first_priority = Some(priority);
        }
        let protection = &self.node.limits.protection;
        let spawn = Spawn {
            private: order.private.and(protection.private()),
            max_processes: protection.max_processes,
            yields: self.node.limits.yields,
            priority,
            order,
            record,
            limit,
            share,
        };
        self.effects.push(Effect::Spawn(Box::new(spawn)));
    }

    /// A start is told without waiting for its record. If the keeper dies in between, the record from before the start
    /// says that the task is lost.
    pub(super) fn started(&mut self, id: ContainerId, start: Start) {
        let (Some(container), Some(kept)) = (self.live.get_mut(id), self.kept.get_mut(&id)) else { return };
        container.phase = Phase::Running { start };
        container.start_ends = None;
        container.consumption.begin(self.now.mono);
        container.pause_time_limit(false, self.now.mono);
        // The shell cannot tell a process that was killed before its exec from one that has become its program.
        if container.has_hung() {
            return;
        }
        kept.status = Some(Status::Running { start });
        let first_priority = container.first_priority.take();
        self.effects.push(Effect::SaveRecord(Box::new(kept.clone())));
        // A change of priority during the start may have found no process yet.
        let priority = self.priority(id);
        if first_priority != Some(priority) {
            self.effects.push(Effect::SetPriority { id, priority });
        }
        self.tell_agent(FromKeeper::Changed { id, status: Status::Running { start }, consumed: None });
    }

    pub(super) fn not_started(&mut self, id: ContainerId, failure: StartFailure) {
        let Some(container) = self.live.get(id) else { return };
        let status = match failure {
            StartFailure::Node { note } => Status::Faulted { note: shorten(&note, limits::NOTE_BYTES) },
            StartFailure::Task { code, note } => {
                let exit = Exit { code, ..Exit::new(Reason::LaunchFailed, self.now.wall) };
                Status::Ended { start: None, exit: exit.noting(&note) }
            }
            StartFailure::GivenUp => {
                let stop = container.stop.as_ref().expect("only a container that was told to stop is signalled");
                let note = stop.note.as_deref().unwrap_or("it was stopped before its program had started");
                Status::Ended { start: None, exit: Exit::new(stop.reason, self.now.wall).noting(note) }
            }
        };
        self.finish(id, status, None);
    }

    /// Sends SIGTERM at once, and SIGKILL after the stop timeout.
    pub(super) fn stop(&mut self, id: ContainerId, reason: Reason, note: Option<&str>) {
        if self.begin_stop(id, reason, note) {
            if reason == Reason::Preempted || self.node.limits.wants_room {
                self.hurry(id);
            }
            if !self.give_notice(id, reason) {
                self.effects.push(Effect::Signal { id, signal: Signal::Terminate });
            }
        }
    }

    /// Sends SIGKILL at once.
    pub(super) fn kill(&mut self, id: ContainerId, reason: Reason, note: Option<&str>) {
        self.begin_stop(id, reason, note);
        self.send_sigkill(id);
    }

    /// Returns false if the container is stopping already. The first reason stands.
    fn begin_stop(&mut self, id: ContainerId, reason: Reason, note: Option<&str>) -> bool {
        let Some(container) = self.live.get_mut(id) else { return false };
        // A node that is shutting down gives its room to nobody.
        let is_for_room = matches!(reason, Reason::Preempted | Reason::Evicted | Reason::NodeLost) && !self.is_closing;
        if is_for_room || self.node.limits.wants_room || container.share.class == Class::Opportunistic {
            container.cap_stop_timeout(self.node.limits.protection.max_stop_timeout().duration(), self.now.mono);
        }
        if container.stop.is_some() || container.is_finishing() {
            return false;
        }
        container.stop = Some(Stop { reason, note: note.map(String::from) });
        container.kill_at = Some(self.now.mono + container.stop_timeout);
        // The sizer wakes a paused container at its next sample.
        container.sizer.begin_stopping();
        container.sample_at = self.now.mono;
        true
    }

    fn send_sigkill(&mut self, id: ContainerId) {
        if let Some(container) = self.live.get_mut(id) {
            container.kill_at = Some(self.now.mono + KILL_AGAIN_AFTER);
            container.is_killed = true;
            self.hurry(id);
            self.effects.push(Effect::Signal { id, signal: Signal::Kill });
        }
    }

    /// A process acts on a signal, even on SIGKILL, only when it runs.
    pub(super) fn hurry(&mut self, id: ContainerId) {
        let Some(container) = self.live.get_mut(id) else { return };
        // The guard repeats its kills, so waking it for each would keep it running without a pause.
        let is_watched = self.now.mono < container.hurry_until;
        container.hurry_until = self.now.mono + HURRY_FOR;
        if !is_watched {
            self.wake_guard();
        }
    }

    /// The node wants room back, so the containers that are stopping for another reason must not take long either.
    pub(super) fn cap_stop_timeouts(&mut self) {
        let longest = self.node.limits.protection.max_stop_timeout().duration();
        for id in self.live.ids() {
            if let Some(container) = self.live.get_mut(id).filter(|container| container.stop.is_some()) {
                container.cap_stop_timeout(longest, self.now.mono);
            }
        }
    }

    pub(super) fn renew_leases(&mut self, ids: &[ContainerId], until: Moment) {
        for id in ids {
            if let Some(container) = self.live.get_mut(*id)
                && let Some(lease) = &mut container.lease
            {
                *lease = until.max(*lease);
            }
        }
    }

    /// A suspend counts against a lease, but not against the time that a task has to run or to stop.
    pub(super) fn resumed(&mut self, slept: Duration) {
        for id in self.live.ids() {
            let Some(container) = self.live.get_mut(id) else { continue };
            container.time_limit_ends = container.time_limit_ends.map(|deadline| deadline + slept);
            container.start_ends = container.start_ends.map(|deadline| deadline + slept);
            container.kill_at = container.kill_at.map(|deadline| deadline + slept);
            container.terminate_at = container.terminate_at.map(|deadline| deadline + slept);
            container.running_since = container.running_since.map(|since| since + slept);
        }
    }

    /// Acts on each of the container's deadlines that has passed.
    pub(super) fn meet_deadlines(&mut self, id: ContainerId) {
        self.warn_if_due(id);
        let now = self.now.mono;
        let Some(container) = self.live.get_mut(id) else { return };
        let has_passed = |deadline: &mut Moment| *deadline <= now;
        let lease_has_ended = container.lease.take_if(has_passed).is_some();
        let time_is_up = container.time_limit_ends.take_if(has_passed).is_some();
        let start_has_hung = container.start_ends.take_if(has_passed).is_some();
        let notice_is_over = container.terminate_at.take_if(has_passed).is_some();
        let kill_is_due = container.kill_at.take_if(has_passed).is_some();

        if lease_has_ended {
            self.kill(id, Reason::NodeLost, Some(LEASE_NOTE));
        }
        if start_has_hung {
            let note = format!(
                "it had not started after {}: its folder, program or output file does not answer",
                Millis::from(START_TIMEOUT)
            );
            self.kill(id, Reason::LaunchFailed, Some(&note));
        }
        if time_is_up {
            self.stop(id, Reason::TimeLimit, None);
        }
        if notice_is_over {
            self.effects.push(Effect::Signal { id, signal: Signal::Terminate });
        }
        if kill_is_due {
            self.send_sigkill(id);
        }
        self.check_empty_if_due(id);
    }

    /// A task ends when its init process does. Whatever that leaves behind gets a moment to finish, and is then killed.
    pub(super) fn exited(&mut self, id: ContainerId, code: Option<i32>, signal: Option<i32>) {
        let Some(container) = self.live.get_mut(id) else { return };
        let Phase::Running { start } = container.phase else { return };
        let was_stopped = container.stop.is_some();
        if container.terminate_at.take().is_some() {
            self.effects.push(Effect::Signal { id, signal: Signal::Terminate });
        }
        // After a SIGTERM the other processes have until the SIGKILL, since init is often a shell that dies at once.
        let grace = if was_stopped { container.stop_timeout } else { LINGER };
        container.phase = Phase::Emptying(Emptying {
            start,
            code,
            signal,
            was_stopped,
            deadline: self.now.mono + grace,
            has_killed_leftovers: false,
            check_at: self.now.mono,
            check_interval: FIRST_CHECK_INTERVAL,
        });
        self.check_empty_if_due(id);
    }

    fn check_empty_if_due(&mut self, id: ContainerId) {
        let now = self.now.mono;
        let Some(Container { phase: Phase::Emptying(emptying), .. }) = self.live.get_mut(id) else { return };
        if now < emptying.check_at {
            return;
        }
        if now < emptying.deadline {
            emptying.check_at = emptying.deadline.min(now + emptying.check_interval);
            self.effects.push(Effect::CheckEmpty(id));
        } else {
            if !emptying.has_killed_leftovers {
                emptying.has_killed_leftovers = true;
                emptying.check_interval = FIRST_CHECK_INTERVAL;
            }
            emptying.check_at = now + emptying.check_interval;
            self.effects.push(Effect::KillLeftovers(id));
        }
        emptying.check_interval = LONGEST_CHECK_INTERVAL.min(2 * emptying.check_interval);
    }

    pub(super) fn emptied(&mut self, id: ContainerId, totals: Totals) {
        let Some(container) = self.live.get_mut(id) else { return };
        let Phase::Emptying(emptying) = &container.phase else { return };
        if totals.out_of_memory == Some(Reason::Evicted) {
            container.sizer.note_peak(totals.peak.mem, &mut self.node);
        }
        let size = container.sizer.applied().size.clone();
        container.consumption.advance(&size, None, totals.cpu_time, self.now);
        if let Some(kept) = self.kept.get_mut(&id) {
            kept.consumed = Some(container.consumption.total());
        }
        let own_reason = if emptying.signal.is_some() { Reason::Signalled } else { Reason::Exited };
        let mut exit = Exit {
            code: emptying.code,
            signal: emptying.signal,
            peak: Some(totals.peak),
            cpu_time: self.cpu_remainder.settle(totals.cpu_time),
            ..Exit::new(totals.out_of_memory.unwrap_or(own_reason), self.now.wall)
        };
        if emptying.was_stopped
            && let Some(stop) = &container.stop
        {
            exit.reason = stop.reason;
            exit.note.clone_from(&stop.note);
        } else if exit.reason == own_reason
            && let Some(warning) = &container.warning
            && let Some(cause) = warning.cause_of_end(exit.succeeded(), self.now.mono)
        {
            exit.reason = cause;
            exit.note = Some("it ended after its warning".into());
        } else if emptying.has_killed_leftovers {
            exit.note = Some("processes that it left running were killed".into());
        }

        let limit = container.sizer.limit();
        let group_is_as_new =
            container.first_limit == Some(limit) && container.share.cap.is_none() && !container.may_be_paused;
        // The signal of an announcement that is under way must not reach the group's next task.
        let is_reusable = group_is_as_new && exit.reason == Reason::Exited && !container.is_announcing;
        let start = if container.has_hung() { None } else { Some(emptying.start) };
        let status = Status::Ended { start, exit };
        self.finish(id, status, is_reusable.then_some(limit));
    }

    fn finish(&mut self, id: ContainerId, mut status: Status, reusable_with: Option<Memory>) {
        let Some(container) = self.live.get_mut(id) else { return };
        container.sizer.end(&mut status, &mut self.node);
        let record = Kept { status: Some(status.clone()), ..self.kept[&id].clone() };
        container.phase = Phase::Finishing { status };
        self.effects.push(Effect::Finish { record: Box::new(record), reusable_with });
    }

    pub(super) fn finished(&mut self, id: ContainerId, log_bytes: u64) {
        let Some(Container { phase: Phase::Finishing { mut status }, .. }) = self.live.remove(id) else {
            panic!("container {id} was finished without being told to");
        };
        self.idle.containers.remove(&id);
        note_log_bytes(&mut status, log_bytes);
        let mut consumed = None;
        if let Some(kept) = self.kept.get_mut(&id) {
            kept.status = Some(status.clone());
            consumed = kept.consumed;
        }
        self.tell_agent(FromKeeper::Changed { id, status, consumed });
        self.update_yielding();
    }
}
