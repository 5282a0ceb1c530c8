//! Users' commands, which admin passes on.

use neap_ledger::{Ledger, Record};
use neap_messages::{
    Code, Indices, JobId, JobSpec, Refusal,
    command::{Action, Caller, Command, Receipt},
    inbox::ReplyTo,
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
        };
        self.write(Record::Answered { request, receipt });
        Ok(receipt)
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
