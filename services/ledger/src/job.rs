//! A job's books: where each of its tasks stands.
//!
//! A task that has never been placed is only a member of a set, so a million of them cost next to nothing.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use neap_journal::history::HistoryPages;
use neap_messages::{
    Ask, AskId, Attempt, Class, ContainerId, Counts, Generation, Indices, JobId, JobSpec, MasterKind, Memory, Millis,
    NodeName, Reason, Resources, State, TaskIndex, Timestamp, UserName,
    master::Tenure,
    resize::{SizeChange, SizeRange},
    upgrade::JobOptions,
};

use crate::{Filed, History, Outcome};

#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub id: JobId,
    pub owner: UserName,
    pub spec: JobSpec,
    pub options: JobOptions,
    pub submitted: Timestamp,
    pub ended: Option<Timestamp>,
    /// The unfinished jobs after which it starts.
    pub awaited: BTreeSet<JobId>,
    /// Of the built-in master. That decides on retries also where the job has a master of its own.
    pub tenure: Option<Tenure>,
    pub own_tenure: Option<Tenure>,
    /// How it ends, whatever becomes of its tasks.
    pub verdict: Option<Verdict>,
    /// The built-in master has asked for what was submitted.
    pub sealed: bool,
    /// Submitted tasks that no ask covers yet.
    pub unasked: Indices,
    pub asks: BTreeMap<AskId, Standing>,
    /// Unfinished tasks that have been placed at least once.
    pub tasks: BTreeMap<TaskIndex, Task>,
    /// Those of them that wait for their master's verdict.
    pub undecided: Indices,
    /// Those of them that rest before their next attempt, and for how long.
    pub resting: BTreeMap<TaskIndex, Millis>,
    /// Its opportunistic containers of the class `any`.
    pub promotable: BTreeSet<ContainerId>,
    /// Tasks that have been started, or have failed to start, at least once.
    pub attempted: Indices,
    /// How the whole job has been resized. It is kept apart from the asks, since one of those may still be on its way.
    pub resized: Resizes,
    /// Unfinished tasks whose size is not that of their ask.
    pub exceptions: BTreeMap<TaskIndex, Exception>,
    /// The most that any finished attempt used.
    pub peak: Option<Resources>,
    /// A task was stopped before its end, so it might have come to use more.
    pub cut_short: bool,
    pub(crate) indices: Indices,
    pub(crate) running: Indices,
    pub(crate) succeeded: Indices,
    pub(crate) failed: Indices,
    pub(crate) cancelled: Indices,
    /// The histories of failed tasks, which may yet be retried.
    pub(crate) failures: HistoryPages,
    pub(crate) filed: Filed,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub state: State,
    pub note: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Exception {
    pub resized: Resizes,
    /// What an earlier attempt turned out to need. An elastic task starts with that.
    pub needs: Memory,
}

/// What all requests so far come to. The last can be taken back.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Resizes {
    pub sum: SizeChange,
    pub(crate) before: SizeChange,
}

impl Resizes {
    pub(crate) fn add(&mut self, change: &SizeChange) {
        (self.before, self.sum) = (self.sum, self.sum.then(change));
    }

    pub(crate) fn take_back(&mut self, change: &SizeChange) {
        if self.before.then(change) == self.sum {
            self.sum = self.before;
        }
    }
}

/// An ask, and how far it has been met.
#[derive(Clone, Debug, PartialEq)]
pub struct Standing {
    pub ask: Ask,
    pub waiting: Indices,
    /// How many containers it has.
    pub placed: u32,
}

impl Standing {
    /// How many more containers it may have at this moment.
    pub fn placeable(&self) -> u64 {
        let slots = self.ask.max_parallel.map_or(u64::MAX, |limit| limit.get().saturating_sub(self.placed).into());
        slots.min(self.waiting.len())
    }

    pub fn is_placeable(&self) -> bool {
        !self.waiting.is_empty() && self.ask.max_parallel.is_none_or(|limit| self.placed < limit.get())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub ask: AskId,
    pub stage: Stage,
    pub history: History,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Waiting,
    Placed(ContainerId),
    /// Its attempt did not succeed, and its master has yet to say whether it runs again.
    Undecided,
    Resting,
}

impl Job {
    pub(crate) fn new(id: JobId, owner: UserName, spec: JobSpec, options: JobOptions, submitted: Timestamp) -> Self {
        let is_outside = spec.master == MasterKind::Outside;
        let indices = if is_outside { Indices::default() } else { spec.work.tasks.clone() };
        Self {
            id,
            owner,
            unasked: indices.clone(),
            indices,
            awaited: spec.after.iter().copied().collect(),
            spec,
            options,
            submitted,
            ended: None,
            tenure: None,
            own_tenure: None,
            verdict: None,
            sealed: is_outside,
            asks: BTreeMap::new(),
            tasks: BTreeMap::new(),
            undecided: Indices::default(),
            resting: BTreeMap::new(),
            promotable: BTreeSet::new(),
            attempted: Indices::default(),
            resized: Resizes::default(),
            exceptions: BTreeMap::new(),
            peak: None,
            cut_short: false,
            running: Indices::default(),
            succeeded: Indices::default(),
            failed: Indices::default(),
            cancelled: Indices::default(),
            failures: HistoryPages::default(),
            filed: Filed::default(),
        }
    }

    pub fn indices(&self) -> &Indices {
        &self.indices
    }

    /// Rises whenever either of its masters is replaced.
    pub fn master_generation(&self) -> Generation {
        Generation([self.tenure, self.own_tenure].into_iter().flatten().map(|tenure| tenure.generation.0).sum())
    }

    pub fn is_master(&self, index: TaskIndex) -> bool {
        self.spec.master == MasterKind::Container && index == TaskIndex(0)
    }

    /// How its master's task has ended, if that leaves the job to be wound up.
    pub(crate) fn master_ended(&self) -> Option<State> {
        let is_open = self.is_master(TaskIndex(0)) && self.verdict.is_none();
        is_open.then(|| self.state_of(TaskIndex(0))).filter(|state| state.is_final())
    }

    pub(crate) fn is_watched(&self) -> bool {
        // A master that waits for room to run in is not to blame for its silence.
        let could_speak = || self.own_tenure.is_some() && self.running.contains(TaskIndex(0));
        self.verdict.is_none() && (self.spec.master == MasterKind::Outside || could_speak())
    }

    pub fn note(&self) -> Option<&String> {
        self.verdict.as_ref()?.note.as_ref()
    }

    pub(crate) fn is_unopened(&self) -> bool {
        self.ended.is_none() && self.awaited.is_empty() && !self.sealed
    }

    /// Whether the built-in master has yet to say if some of its tasks run again.
    pub fn needs_master(&self) -> bool {
        self.ended.is_none() && !self.undecided.is_empty()
    }

    /// Whether a planner might have something of `class` to give it, if there were room.
    pub(crate) fn could_use(&self, class: Class) -> bool {
        let allows =
            |ask: &Ask| self.resized.sum.class.unwrap_or(ask.size.class).allows(class) || !self.exceptions.is_empty();
        (class == Class::Guaranteed && !self.promotable.is_empty())
            || self.asks.values().any(|standing| standing.is_placeable() && allows(&standing.ask))
    }

    pub fn counts(&self) -> Counts {
        let mut counts = Counts {
            pending: 0,
            running: self.running.len(),
            succeeded: self.succeeded.len(),
            failed: self.failed.len(),
            cancelled: self.cancelled.len(),
        };
        counts.pending = self.indices().len() - counts.total();
        counts
    }

    pub fn state(&self) -> State {
        if let Some((verdict, _)) = self.verdict.as_ref().zip(self.ended) {
            return verdict.state;
        }
        match self.ended {
            None if self.running.is_empty() => State::Pending,
            None => State::Running,
            Some(_) if !self.cancelled.is_empty() => State::Cancelled,
            Some(_) if !self.failed.is_empty() => State::Failed,
            Some(_) => State::Succeeded,
        }
    }

    /// A task is running from its node's report of the start, so that it has a pid, until its fate is decided.
    pub fn in_state(&self, state: State) -> Cow<'_, Indices> {
        Cow::Borrowed(match state {
            State::Running => &self.running,
            State::Succeeded => &self.succeeded,
            State::Failed => &self.failed,
            State::Cancelled => &self.cancelled,
            State::Pending => {
                let mut pending = self.unfinished();
                pending.remove_all(&self.running);
                return Cow::Owned(pending);
            }
        })
    }

    pub fn state_of(&self, index: TaskIndex) -> State {
        let others = [State::Running, State::Succeeded, State::Failed, State::Cancelled];
        others.into_iter().find(|state| self.in_state(*state).contains(index)).unwrap_or(State::Pending)
    }

    pub fn unfinished(&self) -> Indices {
        let mut unfinished = self.indices().clone();
        [&self.succeeded, &self.failed, &self.cancelled].into_iter().for_each(|set| unfinished.remove_all(set));
        unfinished
    }

    /// Of a task that is unfinished or has failed. [`Replica::history`](crate::Replica::history) knows the others.
    pub fn history(&self, index: TaskIndex) -> Cow<'_, History> {
        match self.tasks.get(&index) {
            Some(task) => Cow::Borrowed(&task.history),
            None => Cow::Owned(self.failure_history(index)),
        }
    }

    fn failure_history(&self, index: TaskIndex) -> History {
        self.failures.get(index).map(History::from).unwrap_or_default()
    }

    /// How often an unfinished task has been placed.
    pub fn turn(&self, index: TaskIndex) -> u32 {
        self.tasks.get(&index).map_or(0, |task| task.history.turns)
    }

    /// Whether the task waits in `ask` for the placement that is its `turn`.
    pub fn awaits(&self, ask: AskId, index: TaskIndex, turn: u32) -> bool {
        self.asks.get(&ask).is_some_and(|standing| standing.waiting.contains(index)) && self.turn(index) == turn
    }

    /// The ask that a task belongs to, or will.
    pub fn ask_of(&self, index: TaskIndex) -> &Ask {
        let standing = self.asks.values().find(|standing| standing.ask.tasks.contains(index));
        standing.map_or(&self.spec.work, |standing| &standing.ask)
    }

    pub fn range(&self, ask: &Ask, index: TaskIndex) -> SizeRange {
        let own = self.exceptions.get(&index).map(|exception| exception.resized.sum).unwrap_or_default();
        ask.size.with(&self.resized.sum.then(&own))
    }

    /// The size with which the task's next container is placed.
    pub fn first_size(&self, ask: &Ask, index: TaskIndex) -> Resources {
        let needs = self.exceptions.get(&index).map(|exception| exception.needs).unwrap_or_default();
        neap_policy::sizes::first_size(&self.range(ask, index), needs)
    }

    /// The node from which the task's last attempt was evicted, if it was.
    pub fn evicted_from(&self, index: TaskIndex) -> Option<&NodeName> {
        let history = &self.tasks.get(&index)?.history;
        history
            .node_of(history.attempts)
            .filter(|_| history.last.iter().any(|last| last.exit.reason == Reason::Evicted))
    }

    /// Of one task, or of all.
    pub fn containers(&self, index: Option<TaskIndex>) -> impl Iterator<Item = ContainerId> + '_ {
        let indices = index.map_or(TaskIndex(0)..=TaskIndex(u32::MAX), |index| index..=index);
        self.tasks.range(indices).filter_map(|(index, _)| self.container_of(*index))
    }

    pub fn container_of(&self, index: TaskIndex) -> Option<ContainerId> {
        match self.tasks.get(&index)?.stage {
            Stage::Placed(container) => Some(container),
            Stage::Waiting | Stage::Undecided | Stage::Resting => None,
        }
    }

    pub(crate) fn all_resizes(&mut self) -> impl Iterator<Item = &mut Resizes> {
        self.exceptions.values_mut().map(|exception| &mut exception.resized).chain([&mut self.resized])
    }

    pub(crate) fn standing(&mut self, ask: AskId) -> &mut Standing {
        self.asks.get_mut(&ask).expect("a task's ask is in the ledger")
    }

    pub(crate) fn task(&mut self, index: TaskIndex) -> &mut Task {
        self.tasks.get_mut(&index).expect("a task that has been placed is in the ledger")
    }

    pub(crate) fn ask(&mut self, id: AskId, ask: Ask) {
        let mut added = ask.tasks.clone();
        added.remove_all(&self.indices);
        if !added.is_empty() {
            let unfinished = self.unfinished();
            self.asks.retain(|_, standing| !standing.ask.tasks.common(&unfinished).is_empty());
            self.indices.add_all(&added);
            self.unasked.add_all(&added);
        }
        // Some may have been cancelled while the ask was on its way.
        let waiting = ask.tasks.common(&self.unasked);
        self.unasked.remove_all(&waiting);
        self.asks.insert(id, Standing { ask, waiting, placed: 0 });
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
        let standing = self.standing(ask);
        assert!(standing.waiting.remove(index), "only a waiting task is placed");
        standing.placed += 1;
        let task = self.tasks.entry(index).or_insert(Task { ask, stage: Stage::Waiting, history: History::default() });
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
        let known = self.asks.iter().find(|(_, standing)| standing.ask.tasks.contains(index));
        let ask = known.map_or(AskId(u32::MAX), |(id, _)| *id);
        let standing =
            self.asks.entry(ask).or_insert(Standing { ask: stand_in, waiting: Indices::default(), placed: 0 });
        standing.ask.tasks.insert(index);
        standing.waiting.insert(index);
        self.indices.insert(index);
        self.undecided.remove(index);
        self.resting.remove(&index);
        self.running.remove(index);
        self.place(ask, index, container);
        self.task(index).history.attempts = number - 1;
        ask
    }

    pub(crate) fn start(&mut self, index: TaskIndex) {
        self.attempted.insert(index);
        self.running.insert(index);
    }

    pub(crate) fn record(&mut self, index: TaskIndex, node: &NodeName, outcome: Outcome, interrupted: bool) {
        self.attempted.insert(index);
        if let Some(needs) = outcome.exit.needs {
            let known = &mut self.exceptions.entry(index).or_default().needs;
            *known = needs.max(*known);
        }
        if let Some(peak) = &outcome.exit.peak {
            self.peak = Some(self.peak.take().unwrap_or_default().join(peak));
        }
        self.task(index).history.record(node, outcome, interrupted);
    }

    pub(crate) fn await_verdict(&mut self, index: TaskIndex) {
        self.task(index).stage = Stage::Undecided;
        self.undecided.insert(index);
    }

    pub(crate) fn requeue(&mut self, index: TaskIndex, after: Millis) {
        self.undecided.remove(index);
        self.running.remove(index);
        if after > Millis(0) {
            self.task(index).stage = Stage::Resting;
            self.resting.insert(index, after);
            return;
        }
        self.resting.remove(&index);
        let task = self.task(index);
        task.stage = Stage::Waiting;
        let ask = task.ask;
        self.standing(ask).waiting.insert(index);
    }

    /// Finishes a task that has been placed before, and has no container now. Returns what is for the archive.
    #[must_use]
    pub(crate) fn finish(&mut self, index: TaskIndex, state: State) -> Option<History> {
        let task = self.tasks.remove(&index).expect("a task that has been placed is in the ledger");
        self.exceptions.remove(&index);
        self.resting.remove(&index);
        self.cut_short |= task.history.last.as_ref().is_none_or(|last| last.exit.reason != Reason::Exited);
        self.undecided.remove(index);
        self.running.remove(index);
        match state {
            State::Succeeded => self.succeeded.insert(index),
            State::Failed => self.failed.insert(index),
            State::Cancelled => self.cancelled.insert(index),
            State::Pending | State::Running => unreachable!("{state} is no way to finish"),
        };
        if state == State::Failed {
            self.failures.put(index, &task.history.into());
            return None;
        }
        Some(task.history)
    }

    /// Cancels those of `tasks` that have never been placed, and returns the others, none of which waits any more.
    pub(crate) fn cancel(&mut self, tasks: &Indices) -> Vec<TaskIndex> {
        let queues = self.asks.values_mut().map(|standing| &mut standing.waiting).chain([&mut self.unasked]);
        for queue in queues {
            self.cancelled.add_all(&queue.common(tasks));
            queue.remove_all(tasks);
        }
        self.tasks.keys().copied().filter(|index| tasks.contains(*index)).collect()
    }

    /// Each failed task gets its retries anew.
    pub(crate) fn reopen(&mut self) {
        (self.sealed, self.cut_short) = (true, !self.cancelled.is_empty());
        if !self.asks.contains_key(&AskId(0)) {
            // Whoever read its output has gone.
            Arc::make_mut(&mut self.spec.work.launch).attached = false;
        }
        let fresh = || Standing { ask: self.spec.work.clone(), waiting: Indices::default(), placed: 0 };
        self.asks.entry(AskId(0)).or_insert_with(fresh).waiting.add_all(&self.failed);
        for index in std::mem::take(&mut self.failed).iter() {
            let mut history = self.failure_history(index);
            history.failures = 0;
            self.tasks.insert(index, Task { ask: AskId(0), stage: Stage::Waiting, history });
        }
        self.failures = HistoryPages::default();
    }

    /// Ends the job if its last task has finished, and says whether it did.
    pub(crate) fn conclude(&mut self, time: Timestamp) -> bool {
        let is_closed = self.spec.master == MasterKind::Builtin || self.verdict.is_some();
        let is_done = || self.tasks.is_empty() && self.counts().finished() == self.indices().len();
        let concluded = self.ended.is_none() && is_closed && is_done();
        if concluded {
            self.ended = Some(time);
            // An empty map that was once in use still holds memory, and the job may be kept for long.
            self.tasks.clear();
            self.asks.clear();
            self.exceptions.clear();
        }
        concluded
    }
}
