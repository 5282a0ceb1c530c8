//! How a job changes as records are applied.

use std::{mem, sync::Arc};

use internment::ArcIntern;
use litemap::LiteMap;
use neap_messages::{
    Ask, AskId, Attempt, ContainerId, Indices, MasterKind, Millis, NodeName, Reason, State, TaskIndex, Timestamp,
    control::JobChange,
};

use super::{Job, OpenAsk, PackedAsk, PackedSpec, Resizes, Stage, Task};
use crate::{GANG_ASK, History, Outcome};

/// The ask of an adopted task whose own ask was lost with the store.
const STAND_IN_ASK: AskId = AskId(u32::MAX);

impl Job {
    pub(crate) fn all_resizes(&mut self) -> impl Iterator<Item = &mut Resizes> {
        let progress = &mut *self.progress;
        progress.exceptions.values_mut().map(|exception| &mut exception.resized).chain([&mut progress.resized])
    }

    pub(crate) fn open_ask(&mut self, ask: AskId) -> &mut OpenAsk {
        self.asks.get_mut(&ask).expect("a task's ask is in the ledger")
    }

    pub(crate) fn task(&mut self, index: TaskIndex) -> &mut Task {
        self.progress.tasks.get_mut(&index).expect("a task that has been placed is in the ledger")
    }

    pub(crate) fn ask(&mut self, id: AskId, ask: ArcIntern<PackedAsk>) {
        let mut added = ask.tasks.clone();
        added.remove_all(&self.indices);
        if !added.is_empty() {
            // Only a job's own master adds tasks. Its asks that have been served in full are dropped then.
            let unfinished = self.unfinished();
            self.asks.retain(|_, open| !open.ask.tasks.common(&unfinished).is_empty());
            if let Some(incidents) = &mut self.progress.incidents {
                incidents.launch_failures.retain(|ask, _| self.asks.contains_key(ask));
            }
            self.indices.add_all(&added);
            self.unasked.add_all(&added);
        }
        // Some tasks may have been cancelled while the ask was on its way.
        let waiting = ask.tasks.common(&self.unasked);
        self.unasked.remove_all(&waiting);
        self.asks.insert(id, OpenAsk::new(ask));
        self.line_up(id, waiting);
        self.weigh();
    }

    /// Makes the submitted tasks its ask 0.
    pub(crate) fn open(&mut self) {
        if !self.asks.contains_key(&AskId(0)) {
            self.ask(AskId(0), self.spec.work.clone());
        }
        self.sealed = true;
    }

    /// Returns the number of the attempt.
    pub(crate) fn place(&mut self, ask: AskId, index: TaskIndex, container: ContainerId) -> u32 {
        let open = self.open_ask(ask);
        assert!(open.waiting.remove(index), "only a waiting task is placed");
        open.placed += 1;
        if !self.progress.tasks.contains_key(&index) {
            let history = self.failure_history(index);
            self.progress.tasks.insert(index, Task { ask, stage: Stage::Waiting, history });
        }
        let task = self.task(index);
        task.stage = Stage::Placed(container);
        task.history.turns += 1;
        task.history.attempts + 1
    }

    /// Places an attempt that is running already, under `stand_in` if the job has no ask for its task.
    pub(crate) fn adopt(
        &mut self,
        Attempt { index, number, .. }: Attempt,
        container: ContainerId,
        stand_in: Ask,
    ) -> AskId {
        if self.unasked.contains(index) {
            self.ask(AskId(0), self.spec.work.clone());
            self.sealed = true;
        }
        let known = self.asks.iter().find(|(_, open)| open.ask.tasks.contains(index));
        let ask = known.map_or(STAND_IN_ASK, |(id, _)| *id);
        let open = self.asks.entry(ask).or_insert(OpenAsk::new(PackedAsk::new(stand_in)));
        open.ask = open.ask.changed(|ask| _ = ask.tasks.insert(index));
        open.waiting.insert(index);
        open.kept_back.remove(index);
        for awaited in self.controls.iter_mut().flat_map(|controls| controls.awaited_tasks.values_mut()) {
            awaited.remove(index);
        }
        self.indices.insert(index);
        self.progress.undecided.remove(index);
        self.progress.resting.remove(&index);
        self.progress.running.remove(index);
        self.place(ask, index, container);
        self.task(index).history.attempts = number - 1;
        self.weigh();
        ask
    }

    pub(crate) fn start(&mut self, index: TaskIndex) {
        self.progress.attempted.insert(index);
        self.progress.running.insert(index);
    }

    /// Notes how an attempt has ended.
    pub(crate) fn record(&mut self, index: TaskIndex, node: &NodeName, outcome: Outcome, interrupted: bool) {
        self.progress.attempted.insert(index);
        if let Some(needs) = outcome.exit.needs {
            let known = &mut self.progress.exceptions.entry(index).or_default().needs;
            *known = needs.max(*known);
        }
        if let Some(peak) = &outcome.exit.peak {
            self.progress.peak = Some(self.progress.peak.take().unwrap_or_default().join(peak));
        }
        self.task(index).history.record(node, outcome, interrupted);
    }

    pub(crate) fn await_decision(&mut self, index: TaskIndex) {
        self.task(index).stage = Stage::Undecided;
        self.progress.undecided.insert(index);
    }

    /// Has the task wait for room again, after a rest of this length.
    pub(crate) fn requeue(&mut self, index: TaskIndex, after: Millis) {
        self.progress.undecided.remove(index);
        self.progress.running.remove(index);
        if after > Millis(0) {
            self.task(index).stage = Stage::Resting;
            self.progress.resting.insert(index, after);
            return;
        }
        self.progress.resting.remove(&index);
        let task = self.task(index);
        task.stage = Stage::Waiting;
        let ask = task.ask;
        self.line_up(ask, Indices::single(index));
    }

    /// For a gang's member that is about to finish with the others, though it may be waiting again.
    pub(crate) fn take_out_of_line(&mut self, index: TaskIndex) {
        for (_, open) in &mut self.asks {
            open.waiting.remove(index);
            open.kept_back.remove(index);
        }
        let history = self.failure_history(index);
        self.progress.tasks.entry(index).or_insert(Task { ask: GANG_ASK, stage: Stage::Waiting, history });
    }

    /// Finishes a task that has been placed before, and has no container now. Returns its history if that is for the
    /// archive. The job itself keeps those of failed tasks.
    #[must_use]
    pub(crate) fn finish(&mut self, index: TaskIndex, state: State) -> Option<History> {
        let task = self.progress.tasks.remove(&index).expect("a task that has been placed is in the ledger");
        self.progress.exceptions.remove(&index);
        self.progress.resting.remove(&index);
        self.progress.cut_short |= task.history.last.as_ref().is_none_or(|last| last.exit.reason != Reason::Exited);
        self.progress.undecided.remove(index);
        self.progress.running.remove(index);
        match state {
            State::Succeeded => self.progress.succeeded.insert(index),
            State::Failed => self.progress.failed.insert(index),
            State::Cancelled => self.progress.cancelled.insert(index),
            State::Pending | State::Running => unreachable!("{state} is no way to finish"),
        };
        if state == State::Failed {
            let may_have_failed_before = task.history.attempts > task.history.failures;
            if may_have_failed_before {
                self.progress.failures.replace(index, &task.history.into());
            } else {
                self.progress.failures.put(index, &task.history.into());
            }
            return None;
        }
        Some(task.history)
    }

    /// Takes `tasks` out of line, and cancels those that were waiting. Returns the ones that have been placed at some
    /// time, which the caller must stop or finish.
    pub(crate) fn cancel(&mut self, tasks: &Indices) -> Vec<TaskIndex> {
        let queues = self.asks.iter_mut().flat_map(|(_, open)| [&mut open.waiting, &mut open.kept_back]);
        for queue in queues.chain([&mut self.unasked]) {
            self.progress.cancelled.add_all(&queue.common(tasks));
            queue.remove_all(tasks);
        }
        // Either set can be huge, so the smaller one is searched.
        if tasks.len() < self.progress.tasks.len() as u64 {
            tasks.iter().filter(|index| self.progress.tasks.contains_key(index)).collect()
        } else {
            self.progress.tasks.keys().copied().filter(|index| tasks.contains(*index)).collect()
        }
    }

    /// Has the failed tasks wait for room again, each with all its retries.
    pub(crate) fn reopen(&mut self) {
        self.progress.gang = None;
        self.sealed = true;
        self.progress.cut_short = !self.progress.cancelled.is_empty();
        let failed = mem::take(&mut self.progress.failed);
        self.line_up_finished(failed);
        if let Some(incidents) = &mut self.progress.incidents {
            incidents.launch_failures.clear();
        }
    }

    /// Brings skipped tasks back.
    pub(crate) fn revive(&mut self, tasks: Indices) {
        self.progress.forced_end = None;
        self.progress.cancelled.remove_all(&tasks);
        self.controls_mut().skipped.remove_all(&tasks);
        if self.sealed {
            self.line_up_finished(tasks);
        } else {
            self.detach();
            self.unasked.add_all(&tasks);
        }
    }

    /// Puts submitted tasks that had finished in line again.
    fn line_up_finished(&mut self, tasks: Indices) {
        if !self.asks.contains_key(&AskId(0)) {
            self.detach();
            self.asks.insert(AskId(0), OpenAsk::new(self.spec.work.clone()));
        }
        self.line_up(AskId(0), tasks);
    }

    /// The job had ended, so whoever read its output has gone.
    fn detach(&mut self) {
        let mut spec = self.spec.unpack();
        Arc::make_mut(&mut spec.work.launch).attached = false;
        self.spec = PackedSpec::new(spec);
    }

    pub(crate) fn change(&mut self, change: &JobChange) {
        let change_ask = |ask: &mut Ask| {
            ask.max_parallel = change.max_parallel_after(ask.max_parallel);
            Arc::make_mut(&mut ask.launch).time_limit = change.time_limit_after(ask.launch.time_limit);
        };
        let mut spec = self.spec.unpack();
        spec.priority = change.priority.unwrap_or(spec.priority);
        if let Some(queue) = &change.queue {
            spec.queue = queue.clone();
        }
        change_ask(&mut spec.work);
        self.spec = PackedSpec::new(spec);
        for (_, open) in &mut self.asks {
            open.ask = open.ask.changed(change_ask);
        }
        if change.time_limit.is_some() {
            self.controls_mut().has_new_time_limit = true;
        }
        self.weigh();
    }

    /// As [`Self::reopen`], and gives each task its entry at once, which is the state that neap 0.1.0 expects. For a
    /// million tasks that takes seconds.
    pub(crate) fn reopen_at_level_1(&mut self) {
        let failed = self.progress.failed.clone();
        self.reopen();
        for (index, history) in mem::take(&mut self.progress.failures).all() {
            if failed.contains(index) {
                let history = History { failures: 0, ..history.into() };
                self.progress.tasks.insert(index, Task { ask: AskId(0), stage: Stage::Waiting, history });
            }
        }
    }

    /// Ends the job if its last task has finished, and says whether it did.
    pub(crate) fn conclude(&mut self, time: Timestamp) -> bool {
        // A job's own master could still ask for more tasks.
        let may_get_more_tasks = self.spec.master != MasterKind::Builtin && self.progress.forced_end.is_none();
        if self.ended.is_some() || may_get_more_tasks {
            return false;
        }
        if !self.progress.tasks.is_empty() || self.counts().finished() != self.indices().len() {
            return false;
        }
        self.ended = Some(time);
        // An empty map that was once in use still holds memory, and the job may be kept for long.
        self.progress.tasks.clear();
        self.asks = LiteMap::new();
        self.progress.exceptions.clear();
        self.weigh();
        true
    }
}
