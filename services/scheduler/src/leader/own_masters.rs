//! Masters that a job brings along. They speak through admin as the job's owner, and are missed when they fall silent.

use neap_ledger::{Job, Record};
use neap_messages::{
    Ask, AskId, Code, JobId, MasterKind, Refusal, codec,
    command::Caller,
    inbox::check_size,
    limits,
    master::{Attach, Order, Orders, Tenure},
};

use super::Leader;

impl Leader {
    pub(super) fn attach(&mut self, caller: &Caller, Attach { job: id, instance }: Attach) -> Result<(), Refusal> {
        let current = self.open_job(caller, id)?.own_tenure;
        let tenure = Tenure::claim(current, instance);
        if current != Some(tenure) {
            self.write(Record::Attached { job: id, tenure });
        }
        self.masters_heard.insert(id, self.now.mono);
        Ok(())
    }

    pub(super) fn obey_own(
        &mut self,
        caller: &Caller,
        Orders { job: id, tenure, orders }: Orders,
    ) -> Result<(), Refusal> {
        let job = self.ledger().job(id)?;
        caller.must_own(id, &job.owner)?;
        if job.own_tenure != Some(tenure) {
            return Err(Code::Conflict.because(format!("another master has taken job {id} over")));
        }
        check_size(codec::encode(&orders).len())?;
        self.masters_heard.insert(id, self.now.mono);
        orders.into_iter().try_for_each(|order| self.own_order(caller, id, order))
    }

    fn own_order(&mut self, caller: &Caller, id: JobId, order: Order) -> Result<(), Refusal> {
        if matches!(order, Order::Finish { .. }) && self.ledger().job(id)?.verdict.is_some() {
            return Ok(());
        }
        let job = self.open_job(caller, id)?;
        let record = match order {
            Order::Ask { id: ask_id, ask } => further_ask(job, ask_id, ask)?,
            Order::Release { tasks } => return self.cancel(caller.clone(), id, Some(tasks)).map(drop),
            Order::Resize { index, resizing } => return self.resize_for_master(id, index, resizing),
            Order::Finish { succeeded } => Some(Record::Finished { job: id, succeeded }),
            Order::Seal | Order::Retry { .. } | Order::GiveUp { .. } => {
                return Err(Code::Denied.because("that order is for the built-in master, which sees to retries"));
            }
        };
        record.into_iter().for_each(|record| self.write(record));
        Ok(())
    }

    fn open_job(&self, caller: &Caller, id: JobId) -> Result<&Job, Refusal> {
        let job = self.ledger().job(id)?;
        caller.must_own(id, &job.owner)?;
        if job.spec.master == MasterKind::Builtin {
            return Err(Code::Denied.because(format!("job {id} is run by the built-in master")));
        }
        if job.verdict.is_some() || !job.sealed {
            return Err(Code::Conflict
                .because(format!("job {id} {}", if job.verdict.is_some() { "has ended" } else { "has not begun" })));
        }
        Ok(job)
    }

    /// As with nodes, silence counts only while this scheduler certainly led and was connected.
    pub(super) fn check_masters(&mut self) {
        let (ledger, mut missed) = (self.replica.ledger(), Vec::new());
        self.masters_heard.retain(|job, _| ledger.watched().contains(job));
        for id in ledger.watched() {
            let heard = *self.masters_heard.entry(*id).or_insert(self.now.mono);
            let silence = self.last_stored.since(heard.max(self.connected_since));
            missed.extend((silence > ledger.jobs()[id].spec.master_timeout.duration()).then_some(*id));
        }
        missed.into_iter().take(limits::PAGE_ITEMS).for_each(|job| self.write(Record::Abandoned { job }));
    }
}

/// Its tasks are new to the job, unless it is a repeat.
fn further_ask(job: &Job, id: AskId, ask: Ask) -> Result<Option<Record>, Refusal> {
    ask.validate()?;
    let is_known = ask.tasks.is_subset(job.indices()) && !ask.tasks.iter().any(|index| job.is_master(index));
    let standing = job.asks.get(&id);
    if is_known && standing.is_none_or(|standing| standing.ask == ask) {
        return Ok(None);
    }
    if standing.is_some() || !ask.tasks.common(job.indices()).is_empty() {
        return Err(Code::Conflict.because(format!("job {} already has an ask {id}, or one of its tasks", job.id)));
    }
    let unfinished = job.unfinished();
    let open = job.asks.values().filter(|standing| !standing.ask.tasks.common(&unfinished).is_empty());
    if open.count() >= limits::ASKS_PER_JOB || job.indices().len() + ask.tasks.len() > limits::TASKS_PER_JOB {
        let (asks, tasks) = (limits::ASKS_PER_JOB, limits::TASKS_PER_JOB);
        return Err(
            Code::TooLarge.because(format!("a job is limited to {asks} unfinished asks, and {tasks} tasks in all"))
        );
    }
    Ok(Some(Record::Asked { job: job.id, id, ask: ask.into() }))
}
