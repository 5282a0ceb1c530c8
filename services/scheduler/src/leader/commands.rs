//! Users' commands, which admin passes on.

use neap_ledger::{Ledger, Node, Record, capacity_of};
use neap_messages::{
    Code, Indices, JobId, JobSpec, MasterKind, Memory, Refusal, State, UserName,
    capacity::Via,
    command::{Action, Caller, Command, Receipt},
    inbox::ReplyTo,
    limits, shorten,
    upgrade::{ExtendedAction, ExtendedCommand, JobOptions, Level},
};
use neap_policy::sizes::kinds::default_kind;

use super::{Leader, gangs::must_name_all_members};
use crate::Effect;

/// In a cluster that has its limit of jobs, a user may still have that limit divided by this.
const SHARE_OF_JOBS_FOR_ANYONE: usize = 100;
/// The commands, environments and task lists of one user's unfinished jobs.
const BACKLOG_PER_USER: Memory = Memory::gib(1);

impl Leader {
    pub(super) fn answer(&mut self, reply: Option<ReplyTo>, result: Result<Receipt, Refusal>) {
        if let Some(reply) = reply {
            self.tell(Effect::Reply(reply, result));
        }
    }

    pub(super) fn carry_out_extended(&mut self, command: ExtendedCommand) -> Result<Receipt, Refusal> {
        let ExtendedCommand { request, caller, action, .. } = command;
        let request = Ledger::receipt_key(request, &caller, action.kind());
        if let Some(receipt) = self.ledger().receipt(request) {
            return Ok(receipt);
        }
        let receipt = match action {
            ExtendedAction::Submit { job, options } => self.submit(caller, *job, options)?,
            // A repeat of this changes nothing, so it needs no receipt.
            ExtendedAction::RaiseLevel { level } => {
                return self.raise_level(caller, level).map(|()| Receipt::default());
            }
            ExtendedAction::ForgetNode { node } => self.forget_node(caller, node).map(|()| Receipt::default())?,
            ExtendedAction::ForgetKind { owner, name } => {
                self.forget_kind(&caller, owner, name).map(|()| Receipt::default())?
            }
            ExtendedAction::Control { job, control } => self.control(caller, job, control)?,
            ExtendedAction::Retry { job, size } => self.retry(caller, job, Some(size))?,
            ExtendedAction::SetQueue { queue, change, rules } => {
                self.set_queue_with_rules(caller, queue, *change, &rules)?
            }
            _ => return Err(Code::Invalid.because("this scheduler does not know that command: upgrade it")),
        };
        self.write(Record::Answered { request, receipt });
        Ok(receipt)
    }

    pub(super) fn carry_out(&mut self, Command { request, caller, action }: Command) -> Result<Receipt, Refusal> {
        let request = Ledger::receipt_key(request, &caller, action.kind());
        if let Some(receipt) = self.ledger().receipt(request) {
            return Ok(receipt);
        }
        let receipt = match action {
            Action::Ping => return Ok(Receipt::default()),
            Action::Submit { job } => self.submit(caller, job, JobOptions::default())?,
            Action::Cancel { job, tasks } => self.cancel(caller, job, tasks)?,
            Action::Resize { job, index, resizing } => {
                caller.must_own(job, &self.ledger().job(job)?.owner)?;
                Receipt { job: Some(job), tasks: self.resize(job, index, resizing, Some(caller.name))? }
            }
            Action::Retry { job } => self.retry(caller, job, None)?,
            // Masters' requests can be repeated as they are, and are too frequent to be worth a receipt.
            Action::Attach(attach) => return self.attach(&caller, attach).map(|()| Receipt::default()),
            Action::Order(orders) => return self.obey_own(&caller, orders).map(|()| Receipt::default()),
            Action::SetQueue { queue, change } => self.operate(caller, |this, by| this.set_queue(queue, change, by))?,
            Action::SetProfile { profile, size } => self.operate(caller, |this, _| this.set_profile(profile, size))?,
            Action::SetNode { node, change } => self.operate(caller, |this, by| {
                let Node { terms, supply, .. } = this.ledger().node(&node)?;
                let terms = terms.changed(&change, &supply.configured, Via::Scheduler, Some(by))?;
                let capacity = capacity_of(supply, &terms.lending);
                Ok(Record::TermsSet { node, terms: terms.into(), capacity })
            })?,
            Action::Drain { node, grace, why } => self.operate(caller, |this, by| {
                this.ledger().node(&node)?;
                Ok(Record::Drained { node, grace, by, why: shortened(why) })
            })?,
            Action::Resume { node, why } => self.operate(caller, |this, by| {
                this.ledger().node(&node)?;
                Ok(Record::Resumed { node, by, why: shortened(why) })
            })?,
        };
        self.write(Record::Answered { request, receipt });
        Ok(receipt)
    }

    /// Writes the record that `decide` gives, if the caller is an operator.
    pub(super) fn operate(
        &mut self,
        caller: Caller,
        decide: impl FnOnce(&Self, UserName) -> Result<Record, Refusal>,
    ) -> Result<Receipt, Refusal> {
        if !caller.operator {
            return Err(Code::Denied.because("only an operator may change nodes, queues and profiles"));
        }
        self.write(decide(self, caller.name)?);
        Ok(Receipt::default())
    }

    fn submit(&mut self, caller: Caller, mut spec: JobSpec, mut options: JobOptions) -> Result<Receipt, Refusal> {
        spec.validate()?;
        options.validate(self.ledger().level())?;
        self.ledger().must_have_queue(&spec.queue)?;
        self.admit_job(&caller.name, &mut spec)?;
        options.validate_for(&spec)?;
        self.check_backlog(&caller.name)?;
        self.check_dependencies(&spec, &options)?;
        options.not_before.take_if(|time| *time <= self.now.wall);
        if options.kind.is_none() && self.ledger().level() >= Level::TWO {
            options.kind = default_kind(&spec);
        }
        let tasks = spec.work.tasks.len();
        self.write(Record::Submitted { owner: caller.name, spec: spec.into(), options });
        let id = self.ledger().last_job();
        self.open_job(id);
        Ok(Receipt { job: Some(id), tasks })
    }

    fn check_dependencies(&self, spec: &JobSpec, options: &JobOptions) -> Result<(), Refusal> {
        for id in &spec.after {
            let state = self.ledger().job(*id)?.state();
            if state.is_final() && state != State::Succeeded {
                return Err(
                    Code::Conflict.because(format!("job {id} has ended as {state}, so nothing can start after it"))
                );
            }
        }
        for id in options.dependencies() {
            self.ledger().job(id)?;
        }
        for id in &options.after_each {
            let other = self.ledger().job(*id)?;
            if other.spec.master != MasterKind::Builtin {
                let problem = format!("job {id} has a master of its own, so no job can wait for it task by task");
                return Err(Code::Invalid.because(problem));
            }
            if self.ledger().count_followers(*id) >= limits::FOLLOWERS {
                return Err(Code::OverLimit.because(format!(
                    "at most {} unfinished jobs can follow job {id} task by task: put many tasks in one job with --array",
                    limits::FOLLOWERS
                )));
            }
            other.must_have_tasks(Some(&spec.work.tasks)).map_err(|lack| {
                Code::Invalid.because(format!("{lack}, so this job's task of that index could never start"))
            })?;
        }
        Ok(())
    }

    /// Refuses a user's next job if there are too many, but not because somebody else has filled the cluster.
    fn check_backlog(&self, user: &UserName) -> Result<(), Refusal> {
        let advice = "wait until some have ended, or put many tasks in one job with --array or --each-line";
        let limit = self.settings.max_jobs;
        let own = self.ledger().backlog_of(user);
        let unfinished = self.ledger().jobs().len() - self.ledger().finished().len();
        let has_few = own.jobs < limit.div_ceil(SHARE_OF_JOBS_FOR_ANYONE) && unfinished < limit.saturating_mul(2);
        if unfinished >= limit && !has_few {
            return Err(
                Code::OverLimit.because(format!("the cluster has its limit of {limit} unfinished jobs: {advice}"))
            );
        }
        self.check_weight(user)
    }

    /// Refuses more work from a user whose unfinished jobs take too much of every control service's memory.
    pub(super) fn check_weight(&self, user: &UserName) -> Result<(), Refusal> {
        if self.ledger().backlog_of(user).weight < BACKLOG_PER_USER.0 {
            return Ok(());
        }
        Err(Code::OverLimit.because(format!(
            "the commands, environments and task lists of {user}'s unfinished jobs take their limit of \
             {BACKLOG_PER_USER}: wait until some have ended"
        )))
    }

    pub(super) fn cancel(&mut self, caller: Caller, id: JobId, tasks: Option<Indices>) -> Result<Receipt, Refusal> {
        let job = self.ledger().job(id)?;
        caller.must_own(id, &job.owner)?;
        job.must_have_tasks(tasks.as_ref())?;
        must_name_all_members(job, tasks.as_ref(), "cancel")?;
        let named = tasks.as_ref().unwrap_or(job.indices());
        let unfinished = job.unfinished_among(named).len();
        let could_come_back = job.skipped().is_some_and(|skipped| !skipped.common(named).is_empty());
        if unfinished > 0 || could_come_back || (tasks.is_none() && job.ended.is_none()) {
            self.write(Record::Cancelled { job: id, tasks, by: caller.name });
        }
        Ok(Receipt { job: Some(id), tasks: unfinished })
    }
}

fn shortened(why: Option<String>) -> Option<String> {
    why.map(|why| shorten(&why, limits::NOTE_BYTES))
}
