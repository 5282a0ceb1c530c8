//! Suspending, requeueing, changing and retrying a job, and opening one whose time has come.

use neap_ledger::{Job, Record};
use neap_messages::{
    Code, ContainerId, Indices, JobId, MasterKind, Refusal,
    command::{Caller, Receipt},
    control::{Control, JobChange},
    limits,
    resize::SizeChange,
    upgrade::Capability,
};

use super::{Leader, gangs::must_name_all_members};

/// While other tasks of a job are unfinished, each failed task must be given its new size by itself.
const TASKS_RESIZED_ONE_BY_ONE: u64 = 1_000;

impl Leader {
    pub(super) fn control(&mut self, caller: Caller, id: JobId, control: Control) -> Result<Receipt, Refusal> {
        self.ledger().must_be_upgraded()?;
        let job = self.ledger().job(id)?;
        caller.must_own(id, &job.owner)?;
        let tasks = match &control {
            Control::Suspend { tasks } => {
                must_name_all_members(job, tasks.as_ref(), "suspend")?;
                self.check_nodes_obey(job.containers_among(tasks.as_ref()))?;
                unfinished_among(job, tasks.as_ref())?
            }
            Control::Continue { tasks } => {
                must_name_all_members(job, tasks.as_ref(), "continue")?;
                unfinished_among(job, tasks.as_ref())?
            }
            Control::Requeue { tasks } => self.check_requeue(job, tasks.as_ref())?,
            Control::Update { change } => self.check_change(job, change)?,
            _ => return Err(Code::Invalid.because("this scheduler does not know that command: upgrade it")),
        };
        self.write(Record::Controlled { job: id, control, by: caller.name });
        Ok(Receipt { job: Some(id), tasks })
    }

    /// A node of 0.1.0 would leave its containers as they are.
    fn check_nodes_obey(&self, containers: impl Iterator<Item = ContainerId>) -> Result<(), Refusal> {
        for container in containers.map(|id| &self.ledger().containers()[&id]) {
            if !self.ledger().nodes()[&container.node].capabilities.contains(&Capability::JOB_CONTROL) {
                let task = format!("task {}/{}", container.attempt.job, container.attempt.index);
                return Err(
                    Code::Conflict.because(format!("{task} is on {}, which is too old for that", container.node))
                );
            }
        }
        Ok(())
    }

    /// Returns how many tasks would be requeued.
    fn check_requeue(&self, job: &Job, tasks: Option<&Indices>) -> Result<u64, Refusal> {
        job.must_have_tasks(tasks)?;
        self.check_nodes_obey(job.containers_among(tasks))?;
        let is_staying = |id: &ContainerId| self.ledger().containers()[id].stop.is_none();
        let running = job.containers_among(tasks).filter(is_staying).count() as u64;
        if running == 0 {
            let advice = format!("`neap retry {}` runs failed tasks again", job.id);
            return Err(Code::Conflict
                .because(format!("none of those tasks is running, or all are being stopped already: {advice}")));
        }
        Ok(running)
    }

    /// Returns how many tasks are unfinished. A job that has ended may be changed for the sake of its retry.
    fn check_change(&self, job: &Job, change: &JobChange) -> Result<u64, Refusal> {
        let id = job.id;
        if *change == JobChange::default() {
            return Err(Code::Invalid.because("the request names nothing to change"));
        }
        if job.ended.is_some() && job.counts().failed == 0 && job.skipped().is_none() {
            return Err(Code::Conflict.because(format!("job {id} has ended")));
        }
        if job.spec.master != MasterKind::Builtin && (change.time_limit.is_some() || change.max_parallel.is_some()) {
            return Err(Code::Conflict.because(format!("job {id} has a master of its own, which sets those limits")));
        }
        if job.is_gang() && change.max_parallel_after(None).is_some() {
            return Err(Code::Conflict.because(format!("job {id} is a gang, whose members all run at once")));
        }
        if change.time_limit.is_some() {
            self.check_nodes_obey(job.containers(None))?;
            self.check_lent_room(job, change)?;
            if let Some(warn) = job.options.warn {
                warn.must_come_within(change.time_limit_after(None))?;
            }
        }
        if let Some(queue) = &change.queue {
            self.ledger().must_have_queue(queue)?;
            if let Some(full) = self.ledger().limiting_move(job, queue) {
                let max = &self.ledger().queue(&full).max;
                return Err(Code::OverLimit.because(format!(
                    "the running tasks of job {id} would take the queue {full} past its maximum of [{max}]"
                )));
            }
        }
        self.check_rules_for_change(job, change)?;
        Ok(job.unfinished().len())
    }

    /// A task was lent a gang's room because it would end in time, so it may not take longer.
    fn check_lent_room(&self, job: &Job, change: &JobChange) -> Result<(), Refusal> {
        let Some(before) = job.spec.work.launch.time_limit else { return Ok(()) };
        let is_longer = change.time_limit_after(Some(before)).is_none_or(|after| after > before);
        match self.ledger().lender_to(job) {
            Some(gang) if is_longer => Err(Code::Conflict.because(format!(
                "job {} runs in room that is reserved for job {gang}, and was let in for its time limit of {before}",
                job.id
            ))),
            Some(_) | None => Ok(()),
        }
    }

    pub(super) fn retry(&mut self, caller: Caller, id: JobId, size: Option<SizeChange>) -> Result<Receipt, Refusal> {
        let job = self.ledger().job(id)?;
        caller.must_own(id, &job.owner)?;
        self.ledger().must_have_queue(&job.spec.queue)?;
        let tasks = job.counts().failed;
        if tasks == 0 && job.skipped().is_some() {
            let advice = match self.ledger().failure_behind(job) {
                Some(cause) => format!("It was cancelled because of job {cause}, so retry that one"),
                None => {
                    "It was cancelled because of another job, and no retry can bring it back: submit it again".into()
                }
            };
            return Err(Code::Conflict.because(format!("job {id} has no failed tasks. {advice}")));
        }
        if job.spec.master != MasterKind::Builtin {
            return Err(Code::Conflict.because(format!("job {id} has a master of its own: submit it again")));
        }
        if tasks == 0 {
            let advice = if size.is_some() && job.ended.is_none() {
                ": `neap resize` changes the size of its others"
            } else {
                ""
            };
            return Err(Code::Conflict.because(format!("job {id} has no failed tasks{advice}")));
        }
        if job.options.live_input.is_some() {
            return Err(Code::Conflict.because(format!("job {id} had its input from `neap run`: run it again")));
        }
        if let Some(size) = &size {
            self.ledger().must_be_upgraded()?;
            check_size_for_retry(job, size)?;
        }
        self.check_rules_for_retry(job, size)?;
        self.write(Record::Reopened { job: id, by: caller.name, size });
        Ok(Receipt { job: Some(id), tasks })
    }

    pub(super) fn end_postponements(&mut self) {
        for _ in 0..limits::PAGE_ITEMS {
            let Some(job) = self.ledger().job_whose_time_has_come(self.now.wall) else { return };
            self.write(Record::TimeCame { job });
        }
    }
}

/// How many of these tasks, or with `None` of all, are unfinished. It is refused if there is nothing left to act on.
fn unfinished_among(job: &Job, tasks: Option<&Indices>) -> Result<u64, Refusal> {
    job.must_have_tasks(tasks)?;
    let unfinished = job.unfinished_among(tasks.unwrap_or(job.indices())).len();
    if job.ended.is_some() {
        return Err(Code::Conflict.because(format!("job {} has ended", job.id)));
    }
    if unfinished == 0 && tasks.is_some() {
        return Err(Code::Conflict.because(format!("those tasks of job {} have ended", job.id)));
    }
    Ok(unfinished)
}

fn check_size_for_retry(job: &Job, size: &SizeChange) -> Result<(), Refusal> {
    size.validate()?;
    job.spec.work.size.with(&job.progress.resized.sum).with(size).validate()?;
    if job.ended.is_none() && job.counts().failed > TASKS_RESIZED_ONE_BY_ONE {
        return Err(Code::TooLarge.because(format!(
            "while a job runs, at most {TASKS_RESIZED_ONE_BY_ONE} failed tasks can get another size: wait for its end, or \
             resize all its tasks with `neap resize {}`",
            job.id
        )));
    }
    Ok(())
}
