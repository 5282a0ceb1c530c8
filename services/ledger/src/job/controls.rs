//! What keeps a job's tasks back, other than a lack of room: a time, a suspension, or the tasks of other jobs.

use std::collections::{BTreeMap, BTreeSet};

use neap_messages::{AskId, Indices, JobId, JobSpec, State, TaskIndex, Timestamp, upgrade::JobOptions};

use super::Job;

/// Level 1 cannot store these, so no job has them there.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Controls {
    /// The job is not opened while this is set.
    pub not_before: Option<Timestamp>,
    /// Whether the whole job is suspended, with any task that its master may yet add.
    pub is_suspended: bool,
    /// The tasks for which the opposite holds.
    pub suspension_exceptions: Indices,
    /// For each job that this one follows task by task, the indices that have yet to succeed there.
    pub awaited_tasks: BTreeMap<JobId, Indices>,
    /// Tasks that were cancelled because of how another job ended. A retry of that job brings them back.
    pub skipped: Indices,
    /// If the job has ended with skipped tasks, the whole jobs for which it was still waiting then.
    pub unmet: BTreeSet<JobId>,
    /// Whether its time limit has been changed, so that its running containers may know another.
    pub has_new_time_limit: bool,
}

impl Controls {
    pub(super) fn at_submission(spec: &JobSpec, options: &JobOptions) -> Option<Box<Self>> {
        let controls = Self {
            not_before: options.not_before,
            is_suspended: options.suspended,
            awaited_tasks: options.after_each.iter().map(|other| (*other, spec.work.tasks.clone())).collect(),
            ..Self::default()
        };
        (controls != Self::default()).then(|| controls.into())
    }
}

impl Job {
    pub(crate) fn controls_mut(&mut self) -> &mut Controls {
        self.controls.get_or_insert_default()
    }

    pub fn not_before(&self) -> Option<Timestamp> {
        self.controls.as_ref()?.not_before
    }

    pub fn has_new_time_limit(&self) -> bool {
        self.controls.as_ref().is_some_and(|controls| controls.has_new_time_limit)
    }

    pub fn is_suspended(&self, index: TaskIndex) -> bool {
        let Some(controls) = &self.controls else { return false };
        controls.is_suspended != controls.suspension_exceptions.contains(index)
    }

    /// How many of its unfinished tasks are suspended.
    pub fn count_suspended(&self) -> u64 {
        if self.controls.is_some() { self.suspended_among(&self.unfinished()).len() } else { 0 }
    }

    fn suspended_among(&self, tasks: &Indices) -> Indices {
        let Some(controls) = &self.controls else { return Indices::default() };
        if !controls.is_suspended {
            return tasks.common(&controls.suspension_exceptions);
        }
        let mut suspended = tasks.clone();
        suspended.remove_all(&controls.suspension_exceptions);
        suspended
    }

    /// Suspends or continues these tasks, or with `None` the whole job.
    pub(crate) fn set_suspended(&mut self, tasks: Option<&Indices>, is_suspended: bool) {
        let controls = self.controls_mut();
        match tasks {
            None => {
                controls.is_suspended = is_suspended;
                controls.suspension_exceptions = Indices::default();
            }
            Some(tasks) if is_suspended == controls.is_suspended => controls.suspension_exceptions.remove_all(tasks),
            Some(tasks) => controls.suspension_exceptions.add_all(tasks),
        }
        self.line_up_again(&tasks.unwrap_or(&self.indices).clone());
    }

    /// The jobs that it follows task by task, each with the indices that have yet to succeed there.
    pub fn awaited_tasks(&self) -> impl Iterator<Item = (JobId, &Indices)> {
        self.controls.iter().flat_map(|controls| &controls.awaited_tasks).map(|(other, tasks)| (*other, tasks))
    }

    /// The jobs of its `after_any` and `after_failure`, until it has been opened.
    pub(crate) fn awaits_ends(&self) -> Vec<JobId> {
        if self.sealed {
            return Vec::new();
        }
        self.options.after_any.iter().chain(&self.options.after_failure).copied().collect()
    }

    /// Whether it has a failed task, and every cancelled one was only skipped.
    pub(super) fn has_failed(&self) -> bool {
        let none_by_hand = self.progress.cancelled.is_empty()
            || self.skipped().is_some_and(|skipped| self.progress.cancelled.is_subset(skipped));
        !self.progress.failed.is_empty() && none_by_hand
    }

    /// Whether the job may start as far as `other` goes, now that `other` has ended in `state`.
    pub fn may_start_after(&self, other: JobId, state: State) -> bool {
        let wants_the_opposite = if state == State::Succeeded { &self.options.after_failure } else { &self.spec.after };
        !wants_the_opposite.contains(&other)
    }

    /// The tasks that were cancelled because of how another job ended. `None` if there are none.
    pub fn skipped(&self) -> Option<&Indices> {
        self.controls.as_ref().map(|controls| &controls.skipped).filter(|skipped| !skipped.is_empty())
    }

    /// The whole jobs for which it was still waiting when it ended with skipped tasks.
    pub fn unmet(&self) -> impl Iterator<Item = JobId> {
        self.controls.iter().flat_map(|controls| &controls.unmet).copied()
    }

    /// Has these tasks of an ask wait for room, or keeps them back.
    pub(super) fn line_up(&mut self, ask: AskId, mut tasks: Indices) {
        let mut kept_back = self.suspended_among(&tasks);
        for (_, awaited) in self.awaited_tasks() {
            kept_back.add_all(&tasks.common(awaited));
        }
        tasks.remove_all(&kept_back);
        let open = self.open_ask(ask);
        open.waiting.add_all(&tasks);
        open.kept_back.add_all(&kept_back);
    }

    /// To be called when these tasks may have a new reason to be kept back, or may have lost one.
    pub(crate) fn line_up_again(&mut self, tasks: &Indices) {
        for ask in self.asks.keys().copied().collect::<Vec<_>>() {
            let open = self.open_ask(ask);
            let mut in_line = open.waiting.common(tasks);
            in_line.add_all(&open.kept_back.common(tasks));
            open.waiting.remove_all(&in_line);
            open.kept_back.remove_all(&in_line);
            self.line_up(ask, in_line);
        }
    }
}
