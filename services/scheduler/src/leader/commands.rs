//! Users' commands, which admin passes on.

use neap_ledger::{Ledger, Node, Record};
use neap_messages::{
    Code, Indices, JobId, JobSpec, NodeName, Refusal,
    capacity::Via,
    command::{Action, Caller, Command, Receipt},
    inbox::ReplyTo,
    limits, shorten,
};

use super::Leader;
use crate::Effect;

impl Leader {
    pub(super) fn command(&mut self, command: Command, reply: Option<ReplyTo>) {
        let result = self.carry_out(command);
        if let Some(reply) = reply {
            self.tell(Effect::Reply(reply, result));
        }
    }

    fn carry_out(&mut self, command: Command) -> Result<Receipt, Refusal> {
        let (request, Command { caller, action, .. }) = (Ledger::receipt_key(&command), command);
        if let Some(receipt) = self.ledger().receipt(request) {
            return Ok(receipt);
        }
        let receipt = match action {
            Action::Ping => return Ok(Receipt::default()),
            Action::Submit { job } => self.submit(caller, job)?,
            Action::Cancel { job, tasks } => self.cancel(caller, job, tasks)?,
            Action::Resize { job, index, resizing } => {
                caller.must_own(job, &self.ledger().job(job)?.owner)?;
                Receipt { job: Some(job), tasks: self.resize(job, index, resizing, Some(caller.name))? }
            }
            Action::SetNode { node, change } => self.on_node(&caller, &node, |found| {
                let terms = found.terms.changed(
                    &change,
                    &found.supply.configured,
                    Via::Scheduler,
                    Some(caller.name.clone()),
                )?;
                Ok(Record::TermsSet { node: node.clone(), terms })
            })?,
            Action::Drain { node, grace, why } => self.on_node(&caller, &node, |_| {
                Ok(Record::Drained { node: node.clone(), grace, by: caller.name.clone(), why: brief(why) })
            })?,
            Action::Resume { node, why } => self.on_node(&caller, &node, |_| {
                Ok(Record::Resumed { node: node.clone(), by: caller.name.clone(), why: brief(why) })
            })?,
        };
        self.write(Record::Answered { request, receipt });
        Ok(receipt)
    }

    fn on_node(
        &mut self,
        caller: &Caller,
        node: &NodeName,
        decide: impl FnOnce(&Node) -> Result<Record, Refusal>,
    ) -> Result<Receipt, Refusal> {
        if !caller.operator {
            return Err(Code::Denied.because("only an operator may change a node"));
        }
        self.write(decide(self.ledger().node(node)?)?);
        Ok(Receipt::default())
    }

    fn submit(&mut self, caller: Caller, spec: JobSpec) -> Result<Receipt, Refusal> {
        spec.work.validate()?;
        let tasks = spec.work.tasks.len();
        self.write(Record::Submitted { owner: caller.name, spec });
        Ok(Receipt { job: Some(self.ledger().last_job()), tasks })
    }

    fn cancel(&mut self, caller: Caller, id: JobId, tasks: Option<Indices>) -> Result<Receipt, Refusal> {
        let job = self.ledger().job(id)?;
        caller.must_own(id, &job.owner)?;
        let named = tasks.as_ref().unwrap_or(job.indices());
        if let Some(stranger) = named.iter().find(|index| !job.indices().contains(*index)) {
            return Err(Code::NotFound.because(format!("job {id} has no task {stranger}")));
        }
        let unfinished = named.common(&job.unfinished()).len();
        if unfinished > 0 {
            self.write(Record::Cancelled { job: id, tasks, by: caller.name });
        }
        Ok(Receipt { job: Some(id), tasks: unfinished })
    }
}

fn brief(why: Option<String>) -> Option<String> {
    why.map(|why| shorten(&why, limits::NOTE_BYTES))
}
