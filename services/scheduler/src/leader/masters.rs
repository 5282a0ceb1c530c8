//! Briefing a job's master, and carrying out its orders.

use std::collections::BTreeSet;

use neap_ledger::{History, Job, Ledger, Record};
use neap_messages::{
    Ask, AskId, Code, JobId, Millis, Moment, PeerName, Refusal, TaskIndex, Token, codec,
    inbox::check_size,
    limits,
    master::{Brief, Order, Orders, Refused, Setback, Tenure},
};
use neap_policy::retries::Decision;

use super::{Leader, gangs};
use crate::Effect;

impl Leader {
    /// Makes the job's submitted tasks into an ask, so that a planner can place them, unless it waits for another job.
    pub(super) fn open_job(&mut self, job: JobId) {
        if self.ledger().unopened().contains(&job) {
            // Every instance of the built-in master claims its jobs with the default token.
            let tenure = Tenure::claim(self.ledger().jobs()[&job].tenure, Token::default());
            self.write(Record::Opened { job, tenure });
        }
    }

    /// Opens the jobs whose dependencies have succeeded, as many as fit in the draft. At level 1 each ask is written
    /// out in full, so thousands of jobs can take many batches, and must not crowd out the nodes' messages meanwhile.
    pub(super) fn open_released_jobs(&mut self) {
        while !self.is_draft_full()
            && let Some(&job) = self.ledger().unopened().first()
        {
            self.open_job(job);
        }
    }

    pub(super) fn remind_masters(&mut self) {
        self.due_jobs.extend(self.replica.ledger().need_master().iter().take(limits::PAGE_ITEMS));
    }

    pub(super) fn brief(&self, id: JobId) -> Option<Effect> {
        let job = self.ledger().jobs().get(&id).filter(|job| job.needs_master())?;
        let setbacks = if job.is_gang() {
            Vec::from_iter(gangs::setback(job))
        } else {
            job.progress.undecided.iter().take(limits::PAGE_ITEMS).filter_map(|index| setback(job, index)).collect()
        };
        let brief = Brief { job: id, tenure: job.tenure, recovery: job.spec.recovery, unasked: None, setbacks };
        Some(Effect::ToMaster(PeerName::builtin(), brief.into()))
    }

    pub(super) fn obey(&mut self, master: PeerName, Orders { job, tenure, orders }: Orders) {
        // A brief can cross with the job's end, and there is nothing to say about that.
        if self.ledger().jobs().get(&job).is_none_or(|job| job.ended.is_some()) {
            return;
        }
        if let Err(refusal) = self.carry_out_orders(&master, job, tenure, orders) {
            self.tell(Effect::ToMaster(master, Refused { job, tenure, refusal }.into()));
        }
    }

    fn carry_out_orders(
        &mut self,
        master: &PeerName,
        job: JobId,
        tenure: Tenure,
        orders: Vec<Order>,
    ) -> Result<(), Refusal> {
        // Task indices can take far more room in the journal than they did as sent.
        check_size(codec::encode(&orders).len())?;
        self.admit(master, job, tenure)?;
        for order in orders {
            self.order(job, order)?;
            self.seal_if_full();
        }
        Ok(())
    }

    /// Checks that the master may give orders under `tenure`, and lets it take the job over if that is the next one.
    fn admit(&mut self, master: &PeerName, id: JobId, tenure: Tenure) -> Result<(), Refusal> {
        let job = self.ledger().job(id)?;
        if *master != PeerName::builtin() {
            return Err(Code::Denied.because(format!("job {id} is run by the built-in master")));
        }
        if job.tenure == Some(tenure) {
            return Ok(());
        }
        if tenure != Tenure::claim(job.tenure, tenure.instance) {
            return Err(Code::Conflict.because(format!("another master has taken job {id} over")));
        }
        self.write(Record::MasterChanged { job: id, tenure });
        Ok(())
    }

    /// An order that has been carried out already, or that events have overtaken, does nothing.
    fn order(&mut self, id: JobId, order: Order) -> Result<(), Refusal> {
        let job = self.ledger().job(id)?;
        if job.ended.is_some() {
            return Ok(());
        }
        let is_undecided =
            |index, attempt| job.progress.undecided.contains(index) && job.history(index).attempts == attempt;
        match order {
            Order::Resize { index, resizing } => self.resize_for_master(id, index, resizing)?,
            Order::Ask { id: ask_id, ask } => {
                if let Some(record) = new_ask(job, ask_id, ask)? {
                    self.write(record);
                }
            }
            Order::Seal => {
                if !job.unasked.is_empty() {
                    return Err(Code::Invalid.because(format!("job {id} cannot be sealed while tasks have no ask")));
                }
                if !job.sealed {
                    self.write(Record::Sealed { job: id });
                }
            }
            Order::Retry { index, attempt, after } if job.is_gang() => {
                self.decide_for_gang(id, index, attempt, Decision::Retry { after });
            }
            Order::GiveUp { index, attempt } if job.is_gang() => {
                self.decide_for_gang(id, index, attempt, Decision::GiveUp);
            }
            Order::Retry { index, attempt, after } => {
                if is_undecided(index, attempt) {
                    if after > Millis(0) {
                        self.wake_ups.insert((self.now.mono + after.duration(), id, index));
                    }
                    self.write(Record::Retried { job: id, index, after });
                }
            }
            Order::GiveUp { index, attempt } => {
                if is_undecided(index, attempt) {
                    self.write(Record::GaveUp { job: id, index });
                }
            }
            Order::Release { .. } | Order::Finish { .. } => {
                return Err(Code::Denied.because("that order is for a job's own master"));
            }
        }
        Ok(())
    }

    /// Has the tasks whose rest is over wait for room again.
    pub(super) fn wake_rested(&mut self) {
        for _ in 0..limits::PAGE_ITEMS {
            let Some(&(time, job, index)) = self.wake_ups.first() else { return };
            if time > self.now.mono || self.resigned {
                return;
            }
            self.wake_ups.pop_first();
            if self.ledger().jobs().get(&job).is_some_and(|job| job.progress.resting.contains_key(&index)) {
                self.write(Record::Rested { job, index });
            }
        }
    }
}

/// When a new leader wakes each resting task. It cannot know how much of a rest has passed, so each begins again.
pub(super) fn wake_ups(ledger: &Ledger, now: Moment) -> BTreeSet<(Moment, JobId, TaskIndex)> {
    let mut wake_ups = BTreeSet::new();
    for job in ledger.jobs().values() {
        for (index, rest) in &job.progress.resting {
            wake_ups.insert((now + rest.duration(), job.id, *index));
        }
    }
    wake_ups
}

/// `None` for a repeat.
fn new_ask(job: &Job, id: AskId, ask: Ask) -> Result<Option<Record>, Refusal> {
    if job.asks.contains_key(&id) {
        return Ok(None);
    }
    ask.validate()?;
    if job.sealed || !ask.tasks.is_subset(job.indices()) {
        return Err(Code::Invalid.because(format!("job {} is sealed, or lacks the tasks of ask {id}", job.id)));
    }
    if job.asks.len() >= limits::ASKS_PER_JOB {
        return Err(Code::TooLarge.because(format!("a job is limited to {} asks", limits::ASKS_PER_JOB)));
    }
    Ok(Some(Record::Asked { job: job.id, id, ask: ask.into() }))
}

fn setback(job: &Job, index: TaskIndex) -> Option<Setback> {
    let history = job.history(index);
    let reason = history.last.as_ref()?.exit.reason;
    let History { attempts: attempt, failures, short_runs, .. } = *history;
    Some(Setback { index, attempt, reason, failures, short_runs, is_master: job.is_master(index) })
}
