//! Holding jobs to the rules of their queue, whenever a user asks for more than a job has.
//!
//! A change of the rules does not touch the jobs that are there. They meet the new rules if they are retried or moved.

use neap_ledger::Job;
use neap_messages::{Code, JobSpec, QueueName, Refusal, UserName, control::JobChange, resize::SizeChange};

use super::Leader;

impl Leader {
    /// Checks a new job, and gives it its queue's defaults.
    pub(super) fn admit_job(&self, owner: &UserName, spec: &mut JobSpec) -> Result<(), Refusal> {
        let rules = self.ledger().rules_of(&spec.queue);
        rules.check_user(owner)?;
        rules.check_priority(spec.priority)?;
        rules.admit(&mut spec.work)?;
        self.ledger().check_job_limit(owner, &spec.queue, None)
    }

    pub(super) fn check_rules_for_change(&self, job: &Job, change: &JobChange) -> Result<(), Refusal> {
        if let Some(queue) = &change.queue
            && *queue != job.spec.queue
        {
            self.check_whole_job(job, queue, change, &SizeChange::default())?;
            if job.ended.is_none() {
                self.ledger().check_job_limit(&job.owner, queue, Some(&job.spec.queue))?;
            } else if job.skipped().is_some() {
                self.check_move_of_skipped_job(job, queue)?;
            }
            return self.ledger().check_user_limits_for_move(job, queue);
        }
        let rules = self.ledger().rules_of(&job.spec.queue);
        if let Some(priority) = change.priority {
            rules.check_priority(priority)?;
        }
        if change.time_limit.is_some() {
            for ask in job.all_asks() {
                rules.check_time_limit(change.time_limit_after(None), ask.launch.stop_timeout)?;
            }
        }
        Ok(())
    }

    /// A retry of another job brings a skipped one back without any check, so it must not wait for that behind a limit.
    fn check_move_of_skipped_job(&self, job: &Job, queue: &QueueName) -> Result<(), Refusal> {
        for (name, rules) in self.ledger().rules_of(queue).0 {
            if rules.max_user_jobs.is_some() && !name.covers(&job.spec.queue) {
                return Err(Code::OverLimit.because(format!(
                    "the queue {name} limits each user's unfinished jobs: move job {} there once a retry has brought it back",
                    job.id
                )));
            }
        }
        Ok(())
    }

    pub(super) fn check_rules_for_retry(&self, job: &Job, size: Option<SizeChange>) -> Result<(), Refusal> {
        self.check_whole_job(job, &job.spec.queue, &JobChange::default(), &size.unwrap_or_default())?;
        if job.ended.is_some() {
            self.ledger().check_job_limit(&job.owner, &job.spec.queue, None)?;
        }
        Ok(())
    }

    /// Checks the job as it would be in `queue`, after `change` and with `size`.
    fn check_whole_job(
        &self,
        job: &Job,
        queue: &QueueName,
        change: &JobChange,
        size: &SizeChange,
    ) -> Result<(), Refusal> {
        let rules = self.ledger().rules_of(queue);
        rules.check_user(&job.owner)?;
        rules.check_priority(change.priority.unwrap_or(job.spec.priority))?;
        for ask in job.all_asks() {
            rules.check_time_limit(change.time_limit_after(ask.launch.time_limit), ask.launch.stop_timeout)?;
            rules.check_size(&ask.size.with(&job.progress.resized.sum).with(size))?;
        }
        for exception in job.progress.exceptions.values() {
            rules.check_size_change(&exception.resized.sum.then(size))?;
        }
        // An elastic task may have grown past what the queue allows.
        if *queue != job.spec.queue {
            for container in job.containers(None).map(|id| &self.ledger().containers()[&id]) {
                rules.check_size(&container.sizes.charge().clone().into())?;
            }
        }
        Ok(())
    }
}
