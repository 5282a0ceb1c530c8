//! What the records about whole jobs do to the ledger.

use std::mem;

use neap_journal::LaunchFailure;
use neap_messages::{
    AskId, Indices, JobId, JobSpec, MasterKind, Millis, NodeName, Reason, State, TaskIndex, UserName,
    event::What,
    master::Tenure,
    resize::SizeChange,
    upgrade::{JobOptions, Level},
};

use super::Fold;
use crate::{ForcedEnd, Job};

impl Fold<'_> {
    /// Every change to a job goes through here, so that the indexes follow and the job ends with its last task.
    pub(super) fn update<T>(&mut self, id: JobId, change: impl FnOnce(&mut Job) -> T) -> T {
        self.changes.reservations_to_review.extend(self.ledger.reserved_nodes(Some(id)).map(|node| node.name.clone()));
        let job = self.ledger.jobs.get_mut(&id).expect("a record's job is in the ledger");
        let finished_before = self.ledger.index.followers.contains_key(&id).then(|| job.counts().finished());
        let result = change(job);
        if let Some(state) = job.master_ended() {
            self.ends_to_force.push((id, ForcedEnd { state, note: None }));
        }
        let has_ended = job.conclude(self.changes.time);
        self.ledger.index.update_job(job);
        self.changes.jobs.insert(id);
        if finished_before.is_some_and(|before| job.counts().finished() > before) {
            self.followed.insert(id);
        }
        if has_ended {
            let state = job.state();
            let counts = job.counts();
            let note = job.note().cloned();
            self.ledger.index.remove_dependencies(job);
            let awaited = mem::take(&mut job.awaited);
            if job.skipped().is_some() {
                job.controls_mut().unmet = awaited;
            } else if job.controls.is_some() {
                // Nobody can continue a job that has ended, and a retry is meant to run.
                job.set_suspended(None, false);
            }
            self.ledger.finished.push_back(id);
            self.ledger.index.finished_tasks += counts.total();
            self.count_job(id, state);
            self.emit(What::JobEnded { job: id, state, counts, note });
            self.release_dependents(id, state);
        }
        result
    }

    pub(super) fn force_end(&mut self, id: JobId, end: ForcedEnd) {
        let job = &self.ledger.jobs[&id];
        if job.ended.is_none() {
            let tasks = job.unfinished();
            self.update(id, |job| {
                job.progress.forced_end.get_or_insert(end);
            });
            self.stop_tasks(id, &tasks);
        }
    }

    pub(super) fn submit(&mut self, owner: UserName, spec: JobSpec, options: JobOptions) {
        let id = self.ledger.last_job.next();
        self.ledger.last_job = id;
        let job = Job::new(id, owner.clone(), spec, options, self.changes.time);
        self.emit(What::JobSubmitted {
            job: id,
            name: job.spec.name.clone(),
            owner,
            queue: job.spec.queue.clone(),
            tasks: job.indices().len(),
        });
        self.ledger.jobs.insert(job);
        self.count_job(id, State::Pending);
        // Nothing is changed, but the job gets into the indexes.
        self.update(id, |_| ());
        self.catch_up_with_dependencies(id);
    }

    pub(super) fn end_postponement(&mut self, id: JobId) {
        if let Some(time) = self.update(id, |job| job.controls_mut().not_before.take()) {
            self.ledger.index.postponed.remove(&(time, id));
        }
    }

    pub(super) fn cancel(&mut self, id: JobId, tasks: Option<Indices>, by: UserName) {
        let job = &self.ledger.jobs[&id];
        let named = match &tasks {
            Some(tasks) => job.unfinished_among(tasks),
            None => job.unfinished(),
        };
        if tasks.is_none() && job.spec.master != MasterKind::Builtin {
            self.ends_to_force.push((id, ForcedEnd { state: State::Cancelled, note: None }));
        }
        // A job's own master releases tasks in its owner's name, which is no news to the owner.
        let is_by_hand = tasks.is_none() || job.spec.master == MasterKind::Builtin;
        if is_by_hand && self.keeps_incidents() {
            self.update(id, |job| job.progress.incidents.get_or_insert_default().cancelled_by = Some(by.clone()));
        }
        // A retry must not bring back what has been cancelled by hand.
        if let Some(skipped) = self.ledger.jobs[&id].skipped() {
            let given_up = tasks.unwrap_or(skipped.clone());
            self.update(id, |job| job.controls_mut().skipped.remove_all(&given_up));
        }
        self.emit(What::CancelRequested { job: id, by, tasks: named.len() });
        self.stop_tasks(id, &named);
    }

    pub(super) fn stop_tasks(&mut self, id: JobId, tasks: &Indices) {
        for index in self.update(id, |job| job.cancel(tasks)) {
            match self.ledger.jobs[&id].container_of(index) {
                Some(container) => self.amend(container, |container| container.stop = Some(Reason::Cancelled)),
                None => self.finish_task(id, index, State::Cancelled),
            }
        }
    }

    /// Ends a job as its own master says. A master that runs as a task is left to exit by itself.
    pub(super) fn finish(&mut self, id: JobId, succeeded: bool) {
        let job = &self.ledger.jobs[&id];
        let state = if succeeded { State::Succeeded } else { State::Failed };
        let workers = job.unfinished().iter().filter(|index| !job.is_master(*index)).collect();
        self.update(id, |job| job.progress.forced_end = Some(ForcedEnd { state, note: None }));
        self.stop_tasks(id, &workers);
    }

    pub(super) fn abandon(&mut self, id: JobId) {
        let note = Some(format!("its master stayed away for more than {}", self.ledger.jobs[&id].spec.master_timeout));
        self.ends_to_force.push((id, ForcedEnd { state: State::Failed, note }));
    }

    pub(super) fn attach(&mut self, id: JobId, tenure: Tenure) {
        self.emit(What::MasterAttached { job: id, generation: tenure.generation });
        self.update(id, |job| job.progress.own_tenure = Some(tenure));
    }

    pub(super) fn reopen(&mut self, id: JobId, by: UserName, size: Option<SizeChange>) {
        let job = &self.ledger.jobs[&id];
        let failed = job.progress.failed.clone();
        let had_ended = job.ended.is_some();
        self.take_from_history(id);
        self.emit(What::RetryRequested { job: id, by: by.clone(), tasks: failed.len() });
        self.update(id, if self.ledger.level >= Level::TWO { Job::reopen } else { Job::reopen_at_level_1 });
        match size {
            Some(size) if had_ended => self.resize(id, None, size, Some(by)),
            // The job's other tasks keep their size.
            Some(size) => {
                for index in failed.iter() {
                    self.resize(id, Some(index), size, Some(by.clone()));
                }
            }
            None => {}
        }
        self.revive_dependents(id);
    }

    pub(super) fn retry(&mut self, id: JobId, index: TaskIndex, after: Millis) {
        self.emit(What::TaskRequeued { job: id, index, after });
        if self.keeps_incidents() {
            self.update(id, |job| job.note_restart(index));
        }
        self.update(id, |job| job.requeue(index, after));
    }

    pub(super) fn fail_launch(&mut self, id: JobId, ask: AskId, node: NodeName, failure: LaunchFailure) {
        let earlier = self.ledger.jobs[&id].launch_failures(ask).and_then(|known| known.get(&node));
        let was_for_all_tasks = earlier.is_some_and(|earlier| earlier.only_for.is_none());
        if failure.is_passed_over && failure.only_for.is_none() && !was_for_all_tasks {
            self.emit(What::NodePassedOver { job: id, node: node.clone() });
        }
        self.update(id, |job| job.note_launch_failure(ask, node, failure));
    }

    fn keeps_incidents(&self) -> bool {
        self.ledger.level >= Level::TWO
    }

    /// Makes a job that has ended unfinished again. The caller must give it a task to run, or its next update ends it.
    pub(super) fn take_from_history(&mut self, id: JobId) {
        let job = self.ledger.jobs.get_mut(&id).expect("a record's job is in the ledger");
        if job.ended.take().is_some() {
            self.ledger.index.add_dependencies(job);
            self.ledger.finished.retain(|finished| *finished != id);
            self.ledger.index.finished_tasks -= job.counts().total();
        }
    }

    pub(super) fn forget_oldest(&mut self) {
        let id = self.ledger.finished.pop_front().expect("only a finished job is forgotten");
        let job = self.ledger.jobs.remove(&id).expect("a finished job is in the ledger");
        self.ledger.index.finished_tasks -= job.counts().total();
        if let Some(archive) = &mut self.archive {
            archive.remove(&id);
        }
        self.changes.jobs.insert(id);
    }
}
