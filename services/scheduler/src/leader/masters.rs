//! Briefing a job's master, and carrying out its orders.

use std::collections::BTreeSet;

use neap_ledger::{History, Job, Ledger, Record};
use neap_messages::{
    Ask, AskId, Code, JobId, Millis, Moment, PeerName, Refusal, TaskIndex, Token, codec,
    inbox::check_size,
    limits,
    master::{Brief, Order, Orders, Refused, Setback, Tenure},
};

use super::{BACKLOG, Leader};
use crate::Effect;

impl Leader {
    /// Makes the submitted tasks of each job that may begin into an ask, so that a planner can place them. A submit is
    /// opened in its own batch. Jobs that are set free by the thousand take as many batches as they need.
    pub(super) fn open_jobs(&mut self) {
        while let Some(&job) = self.ledger().unopened().first() {
            // At level 1 the ask is written out in full, so it needs a draft with room.
            self.seal_if_full();
            if self.resigned || self.sealed.len() >= BACKLOG {
                return;
            }
            // Every instance of the built-in master claims its jobs with the default token.
            let tenure = Tenure::claim(self.ledger().jobs()[&job].tenure, Token::default());
            self.write(Record::Opened { job, tenure });
        }
    }

    pub(super) fn remind_masters(&mut self) {
        self.due_jobs.extend(self.replica.ledger().need_master().iter().take(limits::PAGE_ITEMS));
    }

    pub(super) fn brief(&self, id: JobId) -> Option<Effect> {
        let job = self.ledger().jobs().get(&id).filter(|job| job.needs_master())?;
        let brief = Brief {
            job: id,
            tenure: job.tenure,
            recovery: job.spec.recovery,
            unasked: None,
            setbacks: job.undecided.iter().take(limits::PAGE_ITEMS).filter_map(|index| setback(job, index)).collect(),
        };
        Some(Effect::ToMaster(PeerName::builtin(), brief.into()))
    }

    pub(super) fn obey(&mut self, master: PeerName, Orders { job, tenure, orders }: Orders) {
        // A brief can cross with the job's end, and there is nothing to say about that.
        if self.ledger().jobs().get(&job).is_none_or(|job| job.ended.is_some()) {
            return;
        }
        // Task indices can take far more room in the journal than they did as sent.
        let obeyed = check_size(codec::encode(&orders).len()).and_then(|()| self.admit(&master, job, tenure));
        let obeyed = obeyed.and_then(|()| orders.into_iter().try_for_each(|order| self.order(job, order)));
        if let Err(refusal) = obeyed {
            self.tell(Effect::ToMaster(master, Refused { job, tenure, refusal }.into()));
        }
    }

    fn admit(&mut self, master: &PeerName, id: JobId, tenure: Tenure) -> Result<(), Refusal> {
        let job = self.ledger().job(id)?;
        if *master != PeerName::builtin() {
            return Err(Code::Denied.because(format!("job {id} is run by the built-in master")));
        }
        if tenure == Tenure::claim(job.tenure, tenure.instance) && job.tenure != Some(tenure) {
            self.write(Record::MasterChanged { job: id, tenure });
        } else if job.tenure != Some(tenure) {
            return Err(Code::Conflict.because(format!("another master has taken job {id} over")));
        }
        Ok(())
    }

    /// An order that has been carried out already, or that events have overtaken, does nothing.
    fn order(&mut self, id: JobId, order: Order) -> Result<(), Refusal> {
        let job = self.ledger().job(id)?;
        let awaits = |index, attempt| job.undecided.contains(index) && job.history(index).attempts == attempt;
        let record = match order {
            _ if job.ended.is_some() => None,
            Order::Resize { index, resizing } => return self.resize_for_master(id, index, resizing),
            Order::Ask { id: ask_id, ask } => new_ask(job, ask_id, ask)?,
            Order::Seal if !job.unasked.is_empty() => {
                return Err(Code::Invalid.because(format!("job {id} cannot be sealed while tasks have no ask")));
            }
            Order::Seal => (!job.sealed).then_some(Record::Sealed { job: id }),
            Order::Retry { index, attempt, after } if awaits(index, attempt) => {
                self.alarms.extend((after > Millis(0)).then_some((self.now.mono + after.duration(), id, index)));
                Some(Record::Retried { job: id, index, after })
            }
            Order::Retry { .. } => None,
            Order::Release { .. } | Order::Finish { .. } => {
                return Err(Code::Denied.because("that order is for a job's own master"));
            }
            Order::GiveUp { index, attempt } => awaits(index, attempt).then_some(Record::GaveUp { job: id, index }),
        };
        record.into_iter().for_each(|record| self.write(record));
        Ok(())
    }

    pub(super) fn wake_rested(&mut self) {
        for _ in 0..limits::PAGE_ITEMS {
            let due = self.alarms.first().filter(|(time, ..)| *time <= self.now.mono && !self.resigned);
            let Some(&(_, job, index)) = due else { return };
            self.alarms.pop_first();
            if self.ledger().jobs().get(&job).is_some_and(|job| job.resting.contains_key(&index)) {
                self.write(Record::Rested { job, index });
            }
        }
    }
}

pub(super) fn alarms(ledger: &Ledger, now: Moment) -> BTreeSet<(Moment, JobId, TaskIndex)> {
    let resting = ledger.jobs().values().flat_map(|job| job.resting.iter().map(move |rest| (job.id, rest)));
    resting.map(|(job, (index, rest))| (now + rest.duration(), job, *index)).collect()
}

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
