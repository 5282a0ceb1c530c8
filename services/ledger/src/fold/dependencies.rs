//! What the end of a job or a task does to those that wait for it, and how a retry undoes that.

use std::{collections::BTreeSet, mem};

use neap_messages::{Indices, JobId, MasterKind, State, event::What, upgrade::Level};

use super::Fold;
use crate::{ForcedEnd, Job, Ledger};

impl Fold<'_> {
    /// Settles what a new job waits for that has happened already.
    pub(super) fn catch_up_with_dependencies(&mut self, id: JobId) {
        let job = &self.ledger.jobs[&id];
        let followed: Vec<JobId> = job.awaited_tasks().map(|(other, _)| other).collect();
        for other in job.awaited.clone() {
            let state = self.ledger.jobs[&other].state();
            if state.is_final() {
                self.note_end_of_dependency(id, other, state);
            }
        }
        self.ledger.index.add_dependencies(&self.ledger.jobs[&id]);
        for other in followed {
            self.follow(id, other);
        }
    }

    pub(super) fn release_dependents(&mut self, ended: JobId, state: State) {
        for id in self.ledger.index.dependents.remove(&ended).unwrap_or_default() {
            self.note_end_of_dependency(id, ended, state);
        }
    }

    fn note_end_of_dependency(&mut self, id: JobId, ended: JobId, state: State) {
        let job = &self.ledger.jobs[&id];
        if job.may_start_after(ended, state) {
            self.update(id, |job| job.awaited.remove(&ended));
            return;
        }
        let note = if state == State::Succeeded {
            format!("job {ended}, after whose failure it was to start, has succeeded")
        } else {
            format!("job {ended}, after which it was to start, ended as {state}")
        };
        if self.ledger.level >= Level::TWO {
            let tasks = job.unfinished();
            self.update(id, |job| job.controls_mut().skipped.add_all(&tasks));
        }
        self.ends_to_force.push((id, ForcedEnd { state: State::Cancelled, note: Some(note) }));
    }

    /// Tells the jobs that follow `upstream` task by task which of its tasks have finished.
    pub(super) fn release_followers(&mut self, upstream: JobId) {
        for id in self.ledger.index.followers.get(&upstream).cloned().unwrap_or_default() {
            self.follow(id, upstream);
        }
    }

    fn follow(&mut self, id: JobId, upstream: JobId) {
        let job = &self.ledger.jobs[&id];
        let Some((_, awaited)) = job.awaited_tasks().find(|(other, _)| *other == upstream) else { return };
        // When a job is revived, another that it follows may have left the history.
        let Some(followed) = self.ledger.jobs.get(&upstream) else { return };
        let released = awaited.common(&followed.progress.succeeded);
        let skipped = job.unfinished_among(&unsuccessful_among(followed, awaited));
        if released.is_empty() && skipped.is_empty() {
            return;
        }
        self.update(id, |job| {
            let controls = job.controls_mut();
            controls.awaited_tasks.entry(upstream).or_default().remove_all(&released);
            controls.skipped.add_all(&skipped);
            job.line_up_again(&released);
        });
        self.stop_tasks(id, &skipped);
    }

    /// Brings back the tasks that were skipped because of a job that now runs again, and so on down the chain. A job waits
    /// only for older ones, so one pass in the order of ids finds them all.
    pub(super) fn revive_dependents(&mut self, reopened: JobId) {
        let may_be_concerned = |job: &Job| job.skipped().is_some() || !job.awaits_ends().is_empty();
        let later_jobs = self.ledger.jobs.listed_from(reopened.next());
        let candidates: Vec<JobId> = later_jobs.filter(|job| may_be_concerned(job)).map(|job| job.id).collect();
        let mut run_again = BTreeSet::from([reopened]);
        for id in candidates {
            self.await_again(id, &run_again);
            let job = &self.ledger.jobs[&id];
            let is_concerned =
                job.unmet().chain(job.awaited_tasks().map(|(other, _)| other)).any(|other| run_again.contains(&other));
            if is_concerned && let Some(tasks) = self.ledger.tasks_to_revive(job) {
                self.revive(id, tasks);
                run_again.insert(id);
            }
        }
    }

    /// The earlier end of a job that runs again no longer counts, for a job that has yet to be opened.
    fn await_again(&mut self, id: JobId, run_again: &BTreeSet<JobId>) {
        let job = &self.ledger.jobs[&id];
        let mut others = job.awaits_ends();
        others.retain(|other| run_again.contains(other));
        if others.is_empty() {
            return;
        }
        if job.ended.is_none() {
            self.update(id, |job| job.awaited.extend(others));
            self.ledger.index.add_dependencies(&self.ledger.jobs[&id]);
        } else if job.skipped().is_some() {
            self.update(id, |job| job.controls_mut().unmet.extend(others));
        }
    }

    fn revive(&mut self, id: JobId, tasks: Indices) {
        self.take_from_history(id);
        self.emit(What::JobRevived { job: id, tasks: tasks.len() });
        self.update(id, |job| {
            let unmet = mem::take(&mut job.controls_mut().unmet);
            job.awaited.extend(unmet);
            job.revive(tasks);
        });
        self.catch_up_with_dependencies(id);
    }
}

impl Ledger {
    /// The job's skipped tasks for which all that they wait for has happened, or still can. `None` if there are none.
    fn tasks_to_revive(&self, job: &Job) -> Option<Indices> {
        if !self.can_run_again(job) {
            return None;
        }
        let mut tasks = job.skipped()?.clone();
        for (_, ruled_out) in self.obstacles(job, &tasks) {
            tasks.remove_all(&ruled_out);
        }
        if tasks.is_empty() { None } else { Some(tasks) }
    }

    /// Nobody would send a job its live input a second time.
    fn can_run_again(&self, job: &Job) -> bool {
        job.options.live_input.is_none() && self.must_have_queue(&job.spec.queue).is_ok()
    }

    /// Each job that rules some of these skipped tasks out, with those tasks. One that has left the history rules out all
    /// that waited for it.
    fn obstacles(&self, job: &Job, tasks: &Indices) -> Vec<(JobId, Indices)> {
        let mut obstacles = Vec::new();
        for other in job.unmet() {
            let state = self.jobs.get(&other).map(Job::state);
            if state.is_none_or(|state| state.is_final() && !job.may_start_after(other, state)) {
                obstacles.push((other, tasks.clone()));
            }
        }
        for (other, awaited) in job.awaited_tasks() {
            let awaited = awaited.common(tasks);
            match self.jobs.get(&other) {
                Some(followed) => obstacles.push((other, unsuccessful_among(followed, &awaited))),
                None => obstacles.push((other, awaited)),
            }
        }
        obstacles.retain(|(_, ruled_out)| !ruled_out.is_empty());
        obstacles
    }

    /// A job because of which a skipped task stays cancelled.
    pub fn cause_of_skipping(&self, job: &Job, tasks: &Indices) -> Option<JobId> {
        let obstacles = self.obstacles(job, &job.skipped()?.common(tasks));
        obstacles.first().map(|(other, _)| *other)
    }

    /// The job with failed tasks at the head of the chain because of which this one was skipped, if it can be retried.
    pub fn failure_behind<'a>(&'a self, mut job: &'a Job) -> Option<JobId> {
        while job.progress.failed.is_empty() && self.can_run_again(job) {
            job = self.jobs.get(&self.cause_of_skipping(job, job.indices())?)?;
        }
        (self.can_run_again(job) && job.spec.master == MasterKind::Builtin).then_some(job.id)
    }

    /// How many unfinished jobs follow this one task by task.
    pub fn count_followers(&self, job: JobId) -> usize {
        self.index.followers.get(&job).map_or(0, BTreeSet::len)
    }

    /// The unfinished jobs that wait for this one, directly or through others, in the order of their ids.
    pub fn dependents_of(&self, job: JobId, limit: usize) -> Vec<JobId> {
        let mut found = Vec::new();
        let mut to_visit = BTreeSet::from([job]);
        while found.len() < limit
            && let Some(id) = to_visit.pop_first()
        {
            if id != job {
                found.push(id);
            }
            for index in [&self.index.dependents, &self.index.followers] {
                to_visit.extend(index.get(&id).into_iter().flatten().take(limit));
            }
        }
        found
    }
}

/// Those of `tasks` that have failed or been cancelled in `job`.
fn unsuccessful_among(job: &Job, tasks: &Indices) -> Indices {
    let mut unsuccessful = tasks.common(&job.progress.failed);
    unsuccessful.add_all(&tasks.common(&job.progress.cancelled));
    unsuccessful
}
