//! Requests about jobs.

use neap_messages::{
    Code, JobRef, NodeName, Refusal, Revision,
    admin::{self, LONGEST_WAIT},
    command::{Action, Caller},
    inbox::ToNode,
    limits, logs,
    master::{Attach, Attached},
    view::JobView,
};
use tokio::time::timeout;

use super::{Desk, PATIENCE};
use crate::{Books, uploads::Source};

impl Desk {
    pub(super) async fn submit(&self, caller: &Caller, submit: admin::Submit) -> Result<admin::Submitted, Refusal> {
        submit.job.validate()?;
        let receipt = self.command(caller, submit.request, Action::Submit { job: submit.job }).await?;
        let id = receipt.job.ok_or_else(|| Code::Invalid.because("the scheduler named no job"))?;
        // The job is in, so nothing may fail from here on.
        let warnings = self.read(|books| Ok(books.warnings(books.ledger().job(id)?))).await.unwrap_or_default();
        Ok(admin::Submitted { id, warnings })
    }

    pub(super) async fn cancel(&self, caller: &Caller, cancel: admin::Cancel) -> Result<admin::Cancelled, Refusal> {
        let job = self.read(|books| books.find_to_cancel(caller, &cancel.job)).await?;
        let receipt = self.command(caller, cancel.request, Action::Cancel { job, tasks: cancel.tasks }).await?;
        Ok(admin::Cancelled { id: receipt.job.unwrap_or(job), tasks: receipt.tasks })
    }

    pub(super) async fn resize(&self, caller: &Caller, resize: admin::Resize) -> Result<admin::Resized, Refusal> {
        let admin::Resize { request, job, index, resizing, wait } = resize;
        let job = self.read(|books| Ok(books.find(caller, &job)?.id)).await?;
        let receipt = self.command(caller, request, Action::Resize { job, index, resizing }).await?;
        let look = |books: &Books| {
            books.resized(books.ledger().job(receipt.job.unwrap_or(job))?, index, &resizing, receipt.tasks)
        };
        self.read(look).await?;
        let is_over = |_: &Revision| !look(&self.books.borrow()).is_ok_and(|resized| resized.unapplied > 0);
        _ = timeout(wait.min(LONGEST_WAIT).duration(), self.revision.subscribe().wait_for(is_over)).await;
        look(&self.books.borrow())
    }

    /// A node may speak for the owner of a task that it runs, and only about that task.
    pub(super) async fn resize_self(&self, node: NodeName, resize: admin::Resize) -> Result<admin::Resized, Refusal> {
        let owner = |books: &Books| match (&resize.job, resize.index) {
            (JobRef::Id(id), Some(index)) if books.host_of(books.ledger().job(*id)?, index) == Some(&node) => {
                Ok(Caller { name: books.ledger().job(*id)?.owner.clone(), operator: false })
            }
            _ => Err(Code::Denied.because(format!("that task does not run on {node}"))),
        };
        let owner = self.read(owner).await?;
        self.resize(&owner, resize).await
    }

    pub(super) async fn status(&self, caller: &Caller, status: admin::Status) -> Result<admin::TaskPage, Refusal> {
        let look = |books: &Books| {
            let job = books.find(caller, &status.job)?;
            Ok((books.tasks(caller, job, &status.filter), Source::of(job).filter(|_| caller.owns(&job.owner))))
        };
        let (mut page, source) = self.read(look).await?;
        let Some(source) = source else { return Ok(page) };
        let mut bytes = 0;
        for position in 0..page.tasks.len() {
            let task = &mut page.tasks[position];
            if bytes > limits::PAGE_BYTES {
                page.next = Some(task.index);
                page.tasks.truncate(position);
                break;
            }
            task.line = match self.uploads.page(&source, task.index).await {
                Ok(lines) => lines.line(task.index).cloned(),
                Err(refusal) if refusal.code == Code::Unavailable => return Err(refusal),
                Err(_) => None,
            };
            bytes += task.line.as_ref().map_or(0, String::len);
        }
        Ok(page)
    }

    pub(super) async fn wait(&self, caller: &Caller, wait: admin::Wait) -> Result<JobView, Refusal> {
        let id = self.read(|books| Ok(books.find(caller, &wait.job)?.id)).await?;
        let ended = |_: &Revision| self.books.borrow().ledger().jobs().get(&id).is_none_or(|job| job.ended.is_some());
        _ = timeout(wait.wait.min(LONGEST_WAIT).duration(), self.revision.subscribe().wait_for(ended)).await;
        let books = self.books.borrow();
        Ok(books.job_view(caller, books.ledger().job(id)?))
    }

    pub(super) async fn logs(&self, caller: &Caller, logs: admin::Logs) -> Result<logs::Output, Refusal> {
        let look = |books: &Books| {
            let job = books.find(caller, &logs.job)?;
            caller.must_own(job.id, &job.owner)?;
            books.locate(job, logs.index, logs.attempt)
        };
        let Some((node, attempt)) = self.read(look).await? else { return Ok(logs::Output::default()) };
        self.bus.request(Some(&node.into()), logs::Read { attempt, cursor: logs.cursor }, PATIENCE).await
    }

    pub(super) async fn follow(
        &self,
        caller: &Caller,
        admin::Follow { job: id }: admin::Follow,
    ) -> Result<(), Refusal> {
        let pass_on = |books: &Books| {
            let job = books.ledger().job(id)?;
            caller.must_own(id, &job.owner)?;
            for node in books.hosts_of(job) {
                self.bus.send(Some(&node.clone().into()), &ToNode::from(logs::Following { job: id }));
            }
            Ok(())
        };
        self.read(pass_on).await
    }

    pub(super) async fn retry(&self, caller: &Caller, retry: admin::Retry) -> Result<admin::Retried, Refusal> {
        let job = self.read(|books| Ok(books.find(caller, &retry.job)?.id)).await?;
        let receipt = self.command(caller, retry.request, Action::Retry { job }).await?;
        Ok(admin::Retried { id: receipt.job.unwrap_or(job), tasks: receipt.tasks })
    }

    pub(super) async fn attach(&self, caller: &Caller, attach: Attach) -> Result<Attached, Refusal> {
        self.command(caller, None, Action::Attach(attach.clone())).await?;
        let look = |books: &Books| {
            let (job, events_from) = (books.ledger().job(attach.job)?, books.ledger().last_event().next());
            let tenure = job.own_tenure.filter(|tenure| tenure.instance == attach.instance);
            let tenure = tenure
                .ok_or_else(|| Code::Conflict.because(format!("another master has taken job {} over", job.id)))?;
            Ok(Attached { tenure, timeout: job.spec.master_timeout, events_from })
        };
        self.read(look).await
    }
}
