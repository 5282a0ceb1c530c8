//! A job, and where each of its tasks stands.
//!
//! A task that has never been placed is only a member of a set, so a million of them cost next to nothing.

mod changes;
mod controls;
mod incidents;
mod packed;
mod progress;
mod table;
mod weight;

use std::{borrow::Cow, collections::BTreeSet};

use internment::ArcIntern;
use litemap::LiteMap;
use neap_messages::{
    AskId, Class, Code, ContainerId, Counts, Generation, Indices, JobId, JobSpec, KindName, MasterKind, Memory,
    NodeName, Reason, Refusal, State, TaskIndex, Timestamp, UserName, inherited, master::Tenure, resize::SizeRange,
    upgrade::JobOptions,
};
use neap_policy::sizes::LEAST_GUESS;

pub use self::{
    controls::Controls,
    incidents::{Incidents, LaunchFailures},
    packed::{Environment, PackedAsk, PackedLaunch, PackedSpec},
    progress::{Exception, ForcedEnd, LazyProgress, Progress, Resizes, Stage, Task},
    table::Jobs,
};
use crate::{History, index::IndexFlags};

#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub id: JobId,
    pub owner: UserName,
    pub spec: ArcIntern<PackedSpec>,
    pub options: ArcIntern<JobOptions>,
    pub submitted: Timestamp,
    pub ended: Option<Timestamp>,
    /// The unfinished jobs after which it starts.
    pub awaited: BTreeSet<JobId>,
    /// Which instance of the built-in master has the job. That master decides on retries, even for a job that has a
    /// master of its own.
    pub tenure: Option<Tenure>,
    /// Whether all the tasks that were submitted have been made into an ask.
    pub sealed: bool,
    /// Submitted tasks that no ask covers yet.
    pub unasked: Indices,
    /// This is a sorted list. A tree would take ten times the memory for a job's one ask.
    pub asks: LiteMap<AskId, OpenAsk>,
    pub progress: LazyProgress,
    /// Most jobs have none.
    pub(crate) controls: Option<Box<Controls>>,
    /// Roughly how many bytes its commands, environments and sets of tasks take.
    pub(crate) weight: u64,
    pub(crate) indices: Indices,
    pub(crate) index_flags: IndexFlags,
}

/// An ask, and how far it has been met.
#[derive(Clone, Debug, PartialEq)]
pub struct OpenAsk {
    pub ask: ArcIntern<PackedAsk>,
    /// The tasks that wait for room.
    pub waiting: Indices,
    /// How many containers the ask has.
    pub placed: u32,
    /// The tasks that would wait for room, but are suspended or wait for a task of another job.
    pub kept_back: Indices,
}

impl OpenAsk {
    /// An ask with no task in line yet.
    fn new(ask: ArcIntern<PackedAsk>) -> Self {
        Self { ask, waiting: Indices::default(), placed: 0, kept_back: Indices::default() }
    }

    /// How many more containers the ask may have at this moment.
    pub fn placeable(&self) -> u64 {
        let slots = self.ask.max_parallel.map_or(u64::MAX, |limit| limit.get().saturating_sub(self.placed).into());
        slots.min(self.waiting.len())
    }

    pub fn is_placeable(&self) -> bool {
        !self.waiting.is_empty() && self.ask.max_parallel.is_none_or(|limit| self.placed < limit.get())
    }
}

impl Job {
    pub(crate) fn new(id: JobId, owner: UserName, spec: JobSpec, options: JobOptions, submitted: Timestamp) -> Self {
        let is_outside = spec.master == MasterKind::Outside;
        let indices = if is_outside { Indices::default() } else { spec.work.tasks.clone() };
        let mut job = Self {
            id,
            owner,
            unasked: indices.clone(),
            indices,
            awaited: spec.after.iter().chain(&options.after_any).chain(&options.after_failure).copied().collect(),
            controls: Controls::at_submission(&spec, &options),
            weight: 0,
            spec: PackedSpec::new(spec),
            options: ArcIntern::new(options),
            submitted,
            ended: None,
            tenure: None,
            sealed: is_outside,
            asks: LiteMap::with_capacity(1),
            progress: LazyProgress::default(),
            index_flags: IndexFlags::default(),
        };
        job.weigh();
        job
    }

    pub fn indices(&self) -> &Indices {
        &self.indices
    }

    pub fn must_have_tasks(&self, tasks: Option<&Indices>) -> Result<(), Refusal> {
        let mut unknown = tasks.cloned().unwrap_or_default();
        unknown.remove_all(&self.indices);
        match unknown.iter().next() {
            Some(index) => Err(Code::NotFound.because(format!("job {} has no task {index}", self.id))),
            None => Ok(()),
        }
    }

    /// A number that rises whenever either of the job's masters is replaced.
    pub fn master_generation(&self) -> Generation {
        Generation(
            [self.tenure, self.progress.own_tenure].into_iter().flatten().map(|tenure| tenure.generation.0).sum(),
        )
    }

    pub fn is_master(&self, index: TaskIndex) -> bool {
        self.spec.master == MasterKind::Container && index == TaskIndex(0)
    }

    /// How the task that is the job's own master has ended, if the job has yet to end with it.
    pub(crate) fn master_ended(&self) -> Option<State> {
        if !self.is_master(TaskIndex(0)) || self.progress.forced_end.is_some() {
            return None;
        }
        let state = self.state_of(TaskIndex(0));
        if state.is_final() { Some(state) } else { None }
    }

    /// Whether the job is ended if its own master stays away.
    pub(crate) fn is_watched(&self) -> bool {
        if self.progress.forced_end.is_some() {
            return false;
        }
        // A master that waits for room to run in, or is suspended, is not to blame for its silence.
        let can_speak = || self.progress.running.contains(TaskIndex(0)) && !self.is_suspended(TaskIndex(0));
        self.spec.master == MasterKind::Outside || (self.progress.own_tenure.is_some() && can_speak())
    }

    pub fn note(&self) -> Option<&String> {
        self.progress.forced_end.as_ref()?.note.as_ref()
    }

    pub(crate) fn is_unopened(&self) -> bool {
        self.ended.is_none() && self.awaited.is_empty() && !self.sealed && self.not_before().is_none()
    }

    /// Whether the built-in master has yet to say if some of its tasks run again.
    pub fn needs_master(&self) -> bool {
        self.ended.is_none() && !self.progress.undecided.is_empty() && !self.is_placed_gang()
    }

    /// Whether a planner might have something of `class` to give it, if there were room.
    pub fn could_use(&self, class: Class) -> bool {
        if class == Class::Guaranteed && !self.progress.promotable.is_empty() {
            return true;
        }
        if self.is_gang() && !self.is_waiting_gang() {
            return false;
        }
        // A task that has been resized by itself may have another class than its ask.
        let allows = |ask: &PackedAsk| {
            self.progress.resized.sum.class.unwrap_or(ask.size.class).allows(class)
                || !self.progress.exceptions.is_empty()
        };
        // Asks are mostly served in order, so the last one is the most likely to wait.
        self.asks.values().rev().any(|open| open.is_placeable() && allows(&open.ask))
    }

    pub fn counts(&self) -> Counts {
        let mut counts = Counts {
            pending: 0,
            running: self.progress.running.len(),
            succeeded: self.progress.succeeded.len(),
            failed: self.progress.failed.len(),
            cancelled: self.progress.cancelled.len(),
        };
        counts.pending = self.indices().len() - counts.total();
        counts
    }

    pub fn state(&self) -> State {
        if self.ended.is_some()
            && let Some(end) = &self.progress.forced_end
        {
            return end.state;
        }
        match self.ended {
            None if self.progress.running.is_empty() => State::Pending,
            None => State::Running,
            Some(_) if self.has_failed() => State::Failed,
            Some(_) if !self.progress.cancelled.is_empty() => State::Cancelled,
            Some(_) => State::Succeeded,
        }
    }

    /// The tasks in `state`. A task counts as running from its node's report of the start, so that it has a pid, until it
    /// has finished or waits again.
    pub fn in_state(&self, state: State) -> Cow<'_, Indices> {
        Cow::Borrowed(match state {
            State::Running => &self.progress.running,
            State::Succeeded => &self.progress.succeeded,
            State::Failed => &self.progress.failed,
            State::Cancelled => &self.progress.cancelled,
            State::Pending => {
                let mut pending = self.unfinished();
                pending.remove_all(&self.progress.running);
                return Cow::Owned(pending);
            }
        })
    }

    pub fn state_of(&self, index: TaskIndex) -> State {
        let others = [State::Running, State::Succeeded, State::Failed, State::Cancelled];
        others.into_iter().find(|state| self.in_state(*state).contains(index)).unwrap_or(State::Pending)
    }

    pub fn unfinished(&self) -> Indices {
        self.without_finished(self.indices().clone())
    }

    /// Those of `tasks` that the job has, and that have not finished.
    pub fn unfinished_among(&self, tasks: &Indices) -> Indices {
        self.without_finished(tasks.common(self.indices()))
    }

    fn without_finished(&self, mut unfinished: Indices) -> Indices {
        for finished in [&self.progress.succeeded, &self.progress.failed, &self.progress.cancelled] {
            unfinished.remove_all(finished);
        }
        unfinished
    }

    /// The history of a task that is unfinished or has failed.
    /// [`Replica::history`](crate::Replica::history) knows the others.
    pub fn history(&self, index: TaskIndex) -> Cow<'_, History> {
        match self.progress.tasks.get(&index) {
            Some(task) => Cow::Borrowed(&task.history),
            None => Cow::Owned(self.failure_history(index)),
        }
    }

    fn failure_history(&self, index: TaskIndex) -> History {
        let mut history = self.progress.failures.get(index).map(History::from).unwrap_or_default();
        // A task that has been brought back has all its retries again.
        if !self.progress.failed.contains(index) {
            history.failures = 0;
        }
        history
    }

    /// How often an unfinished task has been placed.
    pub fn turn(&self, index: TaskIndex) -> u32 {
        self.history(index).turns
    }

    /// Whether the task waits in `ask` for the placement that is its `turn`.
    pub fn awaits(&self, ask: AskId, index: TaskIndex, turn: u32) -> bool {
        self.asks.get(&ask).is_some_and(|open| open.waiting.contains(index)) && self.turn(index) == turn
    }

    /// The ask that a task belongs to, or will belong to once the job is opened.
    pub fn ask_of(&self, index: TaskIndex) -> &PackedAsk {
        let open = self.asks.values().find(|open| open.ask.tasks.contains(index));
        open.map_or(&self.spec.work, |open| &open.ask)
    }

    /// Its open asks, and the work that was submitted.
    pub fn all_asks(&self) -> impl Iterator<Item = &PackedAsk> {
        self.asks.values().map(|open| &*open.ask).chain([&*self.spec.work])
    }

    /// The sizes that the task may have: those of its ask, after every resize of the job and of the task.
    pub fn range(&self, ask: &PackedAsk, index: TaskIndex) -> SizeRange {
        let own = self.progress.exceptions.get(&index).map(|exception| exception.resized.sum).unwrap_or_default();
        ask.size.with(&self.progress.resized.sum.then(&own))
    }

    /// The kind from which the task learns its size. A job's own master is not like the tasks that it asks for.
    pub fn kind_of(&self, index: TaskIndex) -> Option<&KindName> {
        self.options.kind.as_ref().filter(|_| !self.is_master(index))
    }

    pub fn has_kind_of(&self, other: &Self) -> bool {
        self.options.kind.is_some() && self.options.kind == other.options.kind && self.owner == other.owner
    }

    /// Whether the task has a kind and the default range of memory, whose low end nobody has chosen.
    pub fn memory_is_a_guess(&self, ask: &PackedAsk, index: TaskIndex) -> bool {
        let own_resizes =
            self.progress.exceptions.get(&index).map(|exception| exception.resized.sum).unwrap_or_default();
        self.kind_of(index).is_some()
            && ask.size.mem() == SizeRange::default().mem()
            && self.progress.resized.sum.then(&own_resizes).mem().is_none()
            && !ask.launch.env.contains_key(inherited::MEM_IS_STATED)
    }

    /// What takes the place of the low end of the task's range of memory, if that is only a guess.
    pub(crate) fn guessed_least(&self, ask: &PackedAsk, index: TaskIndex) -> Option<Memory> {
        if self.memory_is_a_guess(ask, index) { Some(LEAST_GUESS) } else { None }
    }

    /// Whether the task will not end by itself. A job's own master waits for the other tasks.
    pub fn is_lasting(&self, index: TaskIndex) -> bool {
        self.spec.recovery.service || self.is_master(index)
    }

    /// The node on which the task's last attempt went wrong, and which its next attempt should avoid. A preemption
    /// says nothing against a node.
    pub fn node_to_avoid(&self, index: TaskIndex) -> Option<NodeName> {
        let history = self.history(index);
        let exit = &history.last.as_ref()?.exit;
        if exit.succeeded() || exit.reason == Reason::Preempted {
            return None;
        }
        history.node_of(history.attempts).cloned()
    }

    /// The containers of one task, or of all.
    pub fn containers(&self, index: Option<TaskIndex>) -> impl Iterator<Item = ContainerId> + '_ {
        let indices = index.map_or(TaskIndex(0)..=TaskIndex(u32::MAX), |index| index..=index);
        self.progress.tasks.range(indices).filter_map(|(index, _)| self.container_of(*index))
    }

    /// The containers of these tasks, or with `None` of all.
    pub fn containers_among(&self, tasks: Option<&Indices>) -> impl Iterator<Item = ContainerId> {
        let named = self.progress.tasks.keys().filter(move |index| tasks.is_none_or(|tasks| tasks.contains(**index)));
        named.filter_map(|index| self.container_of(*index))
    }

    pub fn container_of(&self, index: TaskIndex) -> Option<ContainerId> {
        match self.progress.tasks.get(&index)?.stage {
            Stage::Placed(container) => Some(container),
            Stage::Waiting | Stage::Undecided | Stage::Resting => None,
        }
    }
}
