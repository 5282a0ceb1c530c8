//! Requests about jobs.

use neap_bus::now;
use neap_messages::{
    Code, JobRef, NodeName, Refusal, Revision, Token,
    admin::{self, LONGEST_WAIT},
    command::{Action, Caller, Receipt},
    inbox::ToNode,
    limits, logs,
    master::{Attach, Attached},
    upgrade::{ExtendedAction, ExtendedCommand, SubmitWithOptions},
    view::JobView,
};
use tokio::time::timeout;

use super::{Handlers, SERVICE_TIMEOUT};
use crate::{Views, uploads::LineSource};

impl Handlers {
    pub(super) async fn submit(&self, caller: &Caller, submit: admin::Submit) -> Result<admin::Submitted, Refusal> {
        submit.job.validate()?;
        let receipt = self.command(caller, submit.request, Action::Submit { job: submit.job }).await?;
        self.submitted(receipt).await
    }

    pub(super) async fn submit_with_options(
        &self,
        caller: &Caller,
        submit: SubmitWithOptions,
    ) -> Result<admin::Submitted, Refusal> {
        let SubmitWithOptions { request, options, job, .. } = submit;
        // Without options it can go under the verb that every scheduler knows.
        if options.is_empty() {
            return self.submit(caller, admin::Submit { request, job }).await;
        }
        job.validate()?;
        // The scheduler checks this too. But at too low a level it may be too old to know the verb, and so to say why.
        options.validate(self.level().await?)?;
        self.throttle.borrow_mut().admit(&caller.name, now().mono)?;
        let action = ExtendedAction::Submit { job: job.into(), options };
        let command = ExtendedCommand::new(request.unwrap_or_else(Token::random), caller.clone(), action);
        self.submitted(self.bus.request(None, command, SERVICE_TIMEOUT).await?).await
    }

    async fn submitted(&self, receipt: Receipt) -> Result<admin::Submitted, Refusal> {
        let id = receipt.job.ok_or_else(|| Code::Invalid.because("the scheduler named no job"))?;
        // The job has been accepted, so the caller must get its id even if the warnings cannot be read.
        let warnings = self.read(|views| Ok(views.warnings(views.ledger().job(id)?))).await.unwrap_or_default();
        Ok(admin::Submitted { id, warnings })
    }

    pub(super) async fn cancel(&self, caller: &Caller, cancel: admin::Cancel) -> Result<admin::Cancelled, Refusal> {
        let job = self.read(|views| views.find_to_cancel(caller, &cancel.job)).await?;
        let receipt = self.command(caller, cancel.request, Action::Cancel { job, tasks: cancel.tasks }).await?;
        Ok(admin::Cancelled { id: receipt.job.unwrap_or(job), tasks: receipt.tasks })
    }

    pub(super) async fn resize(&self, caller: &Caller, resize: admin::Resize) -> Result<admin::Resized, Refusal> {
        let admin::Resize { request, job, index, resizing, wait } = resize;
        let job = self.read(|views| Ok(views.find(caller, &job)?.id)).await?;
        let receipt = self.command(caller, request, Action::Resize { job, index, resizing }).await?;
        let progress = |views: &Views| {
            views.resized(views.ledger().job(receipt.job.unwrap_or(job))?, index, &resizing, receipt.tasks)
        };
        self.read(progress).await?;
        let first_seen = *self.revision.borrow();
        let is_over = |_: &Revision| match progress(&self.views.borrow()) {
            Ok(resized) => resized.unapplied == 0,
            Err(_) => true,
        };
        _ = timeout(wait.min(LONGEST_WAIT).duration(), self.revision.subscribe().wait_for(is_over)).await;
        self.read_from(first_seen, progress).await
    }

    /// A node may speak for the owner of a task that it runs, and only about that task.
    pub(super) async fn resize_self(&self, node: NodeName, resize: admin::Resize) -> Result<admin::Resized, Refusal> {
        let owner = |views: &Views| match (&resize.job, resize.index) {
            (JobRef::Id(id), Some(index)) if views.host_of(views.ledger().job(*id)?, index) == Some(&node) => {
                Ok(Caller { name: views.ledger().job(*id)?.owner.clone(), operator: false })
            }
            _ => Err(Code::Denied.because(format!("that task does not run on {node}"))),
        };
        let owner = self.read(owner).await?;
        self.resize(&owner, resize).await
    }

    pub(super) async fn status(&self, caller: &Caller, status: admin::Status) -> Result<admin::TaskPage, Refusal> {
        let query = |views: &Views| {
            let job = views.find(caller, &status.job)?;
            let lines = if caller.owns(&job.owner) { LineSource::of(job) } else { None };
            Ok((views.tasks(caller, job, &status.filter), lines))
        };
        let (mut page, lines) = self.read(query).await?;
        if let Some(source) = lines {
            self.add_lines(&mut page, &source).await?;
        }
        Ok(page)
    }

    /// Gives each task on the page its `--each-line` line, and cuts the page short if the lines make it too large.
    async fn add_lines(&self, page: &mut admin::TaskPage, source: &LineSource) -> Result<(), Refusal> {
        let mut bytes = 0;
        for position in 0..page.tasks.len() {
            let task = &mut page.tasks[position];
            if bytes > limits::PAGE_BYTES {
                page.next = Some(task.index);
                page.tasks.truncate(position);
                break;
            }
            task.line = match self.uploads.page(source, task.index).await {
                Ok(lines) => lines.line(task.index).cloned(),
                Err(refusal) if refusal.code == Code::Unavailable => return Err(refusal),
                Err(_) => None,
            };
            bytes += task.line.as_ref().map_or(0, String::len);
        }
        Ok(())
    }

    pub(super) async fn wait(&self, caller: &Caller, wait: admin::Wait) -> Result<JobView, Refusal> {
        let id = self.read(|views| Ok(views.find(caller, &wait.job)?.id)).await?;
        let first_seen = *self.revision.borrow();
        let ended = |_: &Revision| self.views.borrow().ledger().jobs().get(&id).is_none_or(|job| job.ended.is_some());
        _ = timeout(wait.wait.min(LONGEST_WAIT).duration(), self.revision.subscribe().wait_for(ended)).await;
        self.read_from(first_seen, |views| Ok(views.job_view(caller, views.ledger().job(id)?))).await
    }

    pub(super) async fn logs(&self, caller: &Caller, logs: admin::Logs) -> Result<logs::Output, Refusal> {
        let query = |views: &Views| {
            let job = views.find(caller, &logs.job)?;
            caller.must_own(job.id, &job.owner)?;
            views.locate(job, logs.index, logs.attempt)
        };
        let Some((node, attempt)) = self.read(query).await? else { return Ok(logs::Output::default()) };
        self.bus.request(Some(&node.into()), logs::Read { attempt, cursor: logs.cursor }, SERVICE_TIMEOUT).await
    }

    /// Tells the nodes that run a job that someone is following its output.
    pub(super) async fn follow(
        &self,
        caller: &Caller,
        admin::Follow { job: id }: admin::Follow,
    ) -> Result<(), Refusal> {
        let pass_on = |views: &Views| {
            let job = views.ledger().job(id)?;
            caller.must_own(id, &job.owner)?;
            for node in views.hosts_of(job) {
                self.bus.send(Some(&node.clone().into()), &ToNode::from(logs::Following { job: id }));
            }
            Ok(())
        };
        self.read(pass_on).await
    }

    pub(super) async fn retry(&self, caller: &Caller, retry: admin::Retry) -> Result<admin::Retried, Refusal> {
        let job = self.read(|views| Ok(views.find(caller, &retry.job)?.id)).await?;
        let receipt = self.command(caller, retry.request, Action::Retry { job }).await?;
        Ok(admin::Retried { id: receipt.job.unwrap_or(job), tasks: receipt.tasks })
    }

    pub(super) async fn attach(&self, caller: &Caller, attach: Attach) -> Result<Attached, Refusal> {
        self.command(caller, None, Action::Attach(attach.clone())).await?;
        let query = |views: &Views| {
            let job = views.ledger().job(attach.job)?;
            let events_from = views.ledger().last_event().next();
            let tenure = job.own_tenure.filter(|tenure| tenure.instance == attach.instance);
            let tenure = tenure
                .ok_or_else(|| Code::Conflict.because(format!("another master has taken job {} over", job.id)))?;
            Ok(Attached { tenure, timeout: job.spec.master_timeout, events_from })
        };
        self.read(query).await
    }
}
