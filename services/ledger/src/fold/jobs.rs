//! What the records about whole jobs do to the ledger.

use neap_messages::{
    Indices, JobId, JobSpec, MasterKind, Reason, State, UserName, event::What, master::Tenure, upgrade::JobOptions,
};

use super::Fold;
use crate::{Job, Verdict};

impl Fold<'_> {
    /// Every change to a job goes through here, so that the indexes follow and the job ends with its last task.
    pub(super) fn update<T>(&mut self, id: JobId, change: impl FnOnce(&mut Job) -> T) -> T {
        self.changes.reservations_to_review.extend(self.ledger.reserved_nodes(Some(id)).map(|node| node.name.clone()));
        let job = self.ledger.jobs.get_mut(&id).expect("a record's job is in the ledger");
        let result = change(job);
        let (master_ended, concluded) = (job.master_ended(), job.conclude(self.changes.time));
        self.ledger.index.file(job);
        self.changes.jobs.insert(id);
        self.verdicts.extend(master_ended.map(|state| (id, Verdict { state, note: None })));
        if concluded {
            let (state, counts, note) = (job.state(), job.counts(), job.note().cloned());
            self.ledger.index.forget_dependence(id, &std::mem::take(&mut job.awaited));
            self.ledger.finished.push_back(id);
            self.ledger.index.finished_tasks += counts.total();
            self.emit(What::JobEnded { job: id, state, counts, note });
            self.release_dependents(id, state);
        }
        result
    }

    fn release_dependents(&mut self, ended: JobId, state: State) {
        let dependents = self.ledger.index.dependents.remove(&ended).unwrap_or_default();
        for id in dependents {
            if state == State::Succeeded {
                self.update(id, |job| job.awaited.remove(&ended));
            } else {
                let note = Some(format!("job {ended}, after which it was to start, ended as {state}"));
                self.verdicts.push((id, Verdict { state: State::Cancelled, note }));
            }
        }
    }

    /// A verdict may lead to others, down a chain of dependents that is too long for recursion.
    pub(super) fn pass_verdicts(&mut self) {
        while let Some((id, verdict)) = self.verdicts.pop() {
            let job = &self.ledger.jobs[&id];
            if job.ended.is_none() {
                let tasks = job.unfinished();
                self.update(id, |job| _ = job.verdict.get_or_insert(verdict));
                self.stop_tasks(id, &tasks);
            }
        }
    }

    pub(super) fn submit(&mut self, owner: UserName, spec: JobSpec, options: JobOptions) {
        let id = self.ledger.last_job.next();
        self.ledger.last_job = id;
        let mut job = Job::new(id, owner.clone(), spec, options, self.changes.time);
        job.awaited.retain(|other| self.ledger.jobs[other].ended.is_none());
        self.ledger.index.depend(&job);
        let (name, queue, tasks) = (job.spec.name.clone(), job.spec.queue.clone(), job.indices().len());
        self.emit(What::JobSubmitted { job: id, name, owner, queue, tasks });
        self.ledger.jobs.insert(id, job);
        self.update(id, |_| ());
    }

    pub(super) fn cancel(&mut self, id: JobId, tasks: Option<Indices>, by: UserName) {
        let job = &self.ledger.jobs[&id];
        let named = tasks.as_ref().map_or_else(|| job.unfinished(), |tasks| tasks.common(&job.unfinished()));
        if tasks.is_none() && job.spec.master != MasterKind::Builtin {
            self.verdicts.push((id, Verdict { state: State::Cancelled, note: None }));
        }
        self.emit(What::CancelRequested { job: id, by, tasks: named.len() });
        self.stop_tasks(id, &named);
    }

    fn stop_tasks(&mut self, id: JobId, tasks: &Indices) {
        for index in self.update(id, |job| job.cancel(tasks)) {
            match self.ledger.jobs[&id].container_of(index) {
                Some(container) => self.amend(container, |container| container.stop = Some(Reason::Cancelled)),
                None => self.finish_task(id, index, State::Cancelled),
            }
        }
    }

    /// A master that runs as a task is left to exit by itself.
    pub(super) fn finish(&mut self, id: JobId, succeeded: bool) {
        let (job, state) = (&self.ledger.jobs[&id], if succeeded { State::Succeeded } else { State::Failed });
        let workers = job.unfinished().iter().filter(|index| !job.is_master(*index)).collect();
        self.update(id, |job| job.verdict = Some(Verdict { state, note: None }));
        self.stop_tasks(id, &workers);
    }

    pub(super) fn abandon(&mut self, id: JobId) {
        let note = Some(format!("its master stayed away for more than {}", self.ledger.jobs[&id].spec.master_timeout));
        self.verdicts.push((id, Verdict { state: State::Failed, note }));
    }

    pub(super) fn attach(&mut self, id: JobId, tenure: Tenure) {
        self.emit(What::MasterAttached { job: id, generation: tenure.generation });
        self.update(id, |job| job.own_tenure = Some(tenure));
    }

    pub(super) fn reopen(&mut self, id: JobId, by: UserName) {
        self.take_from_history(id);
        self.emit(What::RetryRequested { job: id, by, tasks: self.ledger.jobs[&id].counts().failed });
        self.update(id, Job::reopen);
    }

    /// If it has ended. It must be given a task to run, or its next update ends it again.
    pub(super) fn take_from_history(&mut self, id: JobId) {
        let job = self.ledger.jobs.get_mut(&id).expect("a record's job is in the ledger");
        if job.ended.take().is_some() {
            self.ledger.finished.retain(|finished| *finished != id);
            self.ledger.index.finished_tasks -= job.counts().total();
        }
    }

    pub(super) fn forget_oldest(&mut self) {
        let id = self.ledger.finished.pop_front().expect("only a finished job is forgotten");
        let job = self.ledger.jobs.remove(&id).expect("a finished job is in the ledger");
        self.ledger.index.finished_tasks -= job.counts().total();
        self.archive.as_mut().map(|archive| archive.remove(&id));
        self.changes.jobs.insert(id);
    }
}
