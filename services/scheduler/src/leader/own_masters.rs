//! Masters that a job brings along. They speak through admin as the job's owner, and are missed when they fall silent.

use neap_ledger::{Job, Record};
use neap_messages::{
    Ask, AskId, Code, JobId, MasterKind, Refusal, codec,
    command::Caller,
    inbox::check_size,
    limits,
    master::{Attach, Order, Orders, Tenure},
};
use neap_policy::queue_rules;

use super::Leader;

impl Leader {
    pub(super) fn attach(&mut self, caller: &Caller, Attach { job: id, instance }: Attach) -> Result<(), Refusal> {
        let current = self.job_for_own_master(caller, id)?.progress.own_tenure;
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
        if job.progress.own_tenure != Some(tenure) {
            return Err(Code::Conflict.because(format!("another master has taken job {id} over")));
        }
        check_size(codec::encode(&orders).len())?;
        self.masters_heard.insert(id, self.now.mono);
        for order in join_releases(&self.ledger().jobs()[&id], orders) {
            self.own_order(caller, id, order)?;
            self.seal_if_full();
        }
        Ok(())
    }

    fn own_order(&mut self, caller: &Caller, id: JobId, order: Order) -> Result<(), Refusal> {
        if matches!(order, Order::Finish { .. }) && self.ledger().job(id)?.progress.forced_end.is_some() {
            return Ok(());
        }
        let job = self.job_for_own_master(caller, id)?;
        match order {
            Order::Ask { id: ask_id, mut ask } => {
                // A repeat is not refused by rules that have changed since.
                let rules = self.ledger().rules_of(&job.spec.queue);
                let mut admitted = Ok(());
                match job.asks.get(&ask_id) {
                    Some(earlier) => queue_rules::fill_in_as_before(&mut ask, &earlier.ask.unpack()),
                    None => admitted = rules.check_user(&job.owner).and(rules.admit(&mut ask)),
                }
                if let Some(record) = further_ask(job, ask_id, ask)? {
                    admitted?;
                    self.check_weight(&job.owner)?;
                    self.write(record);
                }
            }
            Order::Release { tasks } => {
                self.cancel(caller.clone(), id, Some(tasks))?;
            }
            Order::Resize { index, resizing } => self.resize_for_master(id, index, resizing)?,
            Order::Finish { succeeded } => self.write(Record::Finished { job: id, succeeded }),
            Order::Seal | Order::Retry { .. } | Order::GiveUp { .. } => {
                return Err(Code::Denied.because("that order is for the built-in master, which sees to retries"));
            }
        }
        Ok(())
    }

    /// The job, if it has a master of its own and is under way.
    fn job_for_own_master(&self, caller: &Caller, id: JobId) -> Result<&Job, Refusal> {
        let job = self.ledger().job(id)?;
        caller.must_own(id, &job.owner)?;
        if job.spec.master == MasterKind::Builtin {
            return Err(Code::Denied.because(format!("job {id} is run by the built-in master")));
        }
        if job.progress.forced_end.is_some() {
            return Err(Code::Conflict.because(format!("job {id} has ended")));
        }
        if !job.sealed {
            return Err(Code::Conflict.because(format!("job {id} has not begun")));
        }
        Ok(job)
    }

    /// Ends the jobs whose own master has stayed away. As with nodes, silence counts only while this scheduler
    /// certainly led and was connected.
    pub(super) fn check_masters(&mut self) {
        let ledger = self.replica.ledger();
        let mut missed = Vec::new();
        self.masters_heard.retain(|job, _| ledger.watched().contains(job));
        for id in ledger.watched() {
            let heard = *self.masters_heard.entry(*id).or_insert(self.now.mono);
            let silence = self.last_stored.since(heard.max(self.connected_since));
            if silence > ledger.jobs()[id].spec.master_timeout.duration() {
                missed.push(*id);
            }
        }
        for job in missed.into_iter().take(limits::PAGE_ITEMS) {
            self.write(Record::Abandoned { job });
        }
    }
}

/// Makes one order of each run of orders that release a single task. A master that scales down can send many thousands,
/// and each would cost a record and an event.
fn join_releases(job: &Job, orders: Vec<Order>) -> Vec<Order> {
    let mut joined: Vec<Order> = Vec::new();
    let mut run_length = 0;
    for order in orders {
        match &order {
            Order::Release { tasks } if tasks.len() == 1 && tasks.is_subset(job.indices()) => {
                if let Some(Order::Release { tasks: run }) = joined.last_mut()
                    && (1..limits::PAGE_ITEMS).contains(&run_length)
                {
                    run.add_all(tasks);
                    run_length += 1;
                    continue;
                }
                run_length = 1;
            }
            _ => run_length = 0,
        }
        joined.push(order);
    }
    joined
}

/// The record for an ask that adds tasks to the job. `None` for a repeat.
fn further_ask(job: &Job, id: AskId, ask: Ask) -> Result<Option<Record>, Refusal> {
    ask.validate()?;
    let is_known = ask.tasks.is_subset(job.indices()) && !ask.tasks.iter().any(|index| job.is_master(index));
    let earlier = job.asks.get(&id);
    if is_known && earlier.is_none_or(|earlier| earlier.ask.unpack() == ask) {
        return Ok(None);
    }
    if earlier.is_some() || !ask.tasks.common(job.indices()).is_empty() {
        return Err(Code::Conflict.because(format!("job {} already has an ask {id}, or one of its tasks", job.id)));
    }
    let unfinished = job.unfinished();
    let unfinished_asks = job.asks.values().filter(|open| !open.ask.tasks.common(&unfinished).is_empty()).count();
    if unfinished_asks >= limits::ASKS_PER_JOB || job.indices().len() + ask.tasks.len() > limits::TASKS_PER_JOB {
        return Err(Code::TooLarge.because(format!(
            "a job is limited to {} unfinished asks, and {} tasks in all",
            limits::ASKS_PER_JOB,
            limits::TASKS_PER_JOB
        )));
    }
    Ok(Some(Record::Asked { job: job.id, id, ask: ask.into() }))
}
