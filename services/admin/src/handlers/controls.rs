//! Requests that steer a job: suspending, requeueing, changing, retrying and signalling it.

use futures_util::future::join_all;
use neap_bus::now;
use neap_messages::{
    Code, JobId, Refusal, State, Token, admin,
    command::{Action, Caller, Receipt},
    control::{ControlJob, Controlled, RetryWithSize, SignalContainers, SignalTasks},
    limits,
    upgrade::ExtendedAction,
};

use super::Handlers;
use crate::Views;

// The scheduler checks the level too. But at too low a level it may be too old to know the verb, and so to say why.
impl Handlers {
    pub(super) async fn control(&self, caller: &Caller, request: ControlJob) -> Result<Controlled, Refusal> {
        let ControlJob { request, job, control, .. } = request;
        let find = |views: &Views| {
            views.ledger().must_be_upgraded()?;
            views.find_unfinished(caller, &job)
        };
        let job = self.read(find).await?;
        let receipt = self.extended_command(caller, request, ExtendedAction::Control { job, control }).await?;
        Ok(Controlled::new(receipt.job.unwrap_or(job), receipt.tasks))
    }

    pub(super) async fn retry(&self, caller: &Caller, retry: admin::Retry) -> Result<admin::Retried, Refusal> {
        let job = self.read(|views| Ok(views.find(caller, &retry.job)?.id)).await?;
        self.retried(job, self.command(caller, retry.request, Action::Retry { job }).await?).await
    }

    pub(super) async fn retry_with_size(
        &self,
        caller: &Caller,
        retry: RetryWithSize,
    ) -> Result<admin::Retried, Refusal> {
        let find = |views: &Views| {
            views.ledger().must_be_upgraded()?;
            Ok(views.find(caller, &retry.job)?.id)
        };
        let job = self.read(find).await?;
        let action = ExtendedAction::Retry { job, size: retry.size };
        self.retried(job, self.extended_command(caller, retry.request, action).await?).await
    }

    async fn retried(&self, job: JobId, receipt: Receipt) -> Result<admin::Retried, Refusal> {
        let id = receipt.job.unwrap_or(job);
        // The retry has taken effect, so the caller must learn that even if the dependents cannot be read.
        let dependents = self.read(|views| Ok(views.ledger().dependents_of(id, limits::PAGE_ITEMS))).await;
        Ok(admin::Retried { id, tasks: receipt.tasks, dependents: dependents.unwrap_or_default() })
    }

    pub(super) async fn signal(&self, caller: &Caller, request: SignalTasks) -> Result<Controlled, Refusal> {
        let SignalTasks { request, job, tasks, signal, every_process, .. } = request;
        let find = |views: &Views| {
            let job = views.ledger().job(views.find_unfinished(caller, &job)?)?;
            caller.must_own(job.id, &job.owner)?;
            job.must_have_tasks(tasks.as_ref())?;
            let running = job.in_state(State::Running).common(tasks.as_ref().unwrap_or(job.indices()));
            Ok((job.id, views.containers_by_node(job, Some(&running))))
        };
        let (job, by_node) = self.read(find).await?;
        let count = by_node.values().map(|containers| containers.len() as u64).sum();
        if count == 0 {
            return Err(Code::Conflict.because(format!("none of those tasks of job {job} is running")));
        }
        self.throttle.borrow_mut().admit(&caller.name, now().mono)?;
        let request = request.unwrap_or_else(Token::random);
        let send = async |(node, containers)| {
            self.ask_node(&node, SignalContainers::new(request, containers, signal, every_process)).await
        };
        for answer in join_all(by_node.into_iter().map(send)).await {
            if let Err(refusal) = answer {
                return Err(refusal.code.because(format!("not every task of job {job} has got {signal}: {refusal}")));
            }
        }
        Ok(Controlled::new(job, count))
    }
}
