//! Requests about jobs.

use std::time::{Duration, Instant};

use neap_messages::{
    Code, JobRef, LinePage, Lines, NodeName, Refusal, Revision,
    admin::{self, LONGEST_WAIT},
    command::{Action, Caller, Receipt},
    limits,
    master::{Attach, Attached},
    upgrade::{ExtendedAction, SubmitWithOptions},
    view::JobView,
};
use tokio::time::timeout;

use super::{Handlers, SERVICE_TIMEOUT};
use crate::{Fit, Views, uploads::Reader};

/// A page of tasks reads no further page of lines after this long, so that it is ready while the client still waits.
const MAX_TIME_FOR_LINES: Duration = Duration::from_millis(500);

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
        let action = ExtendedAction::Submit { job: job.into(), options };
        self.submitted(self.extended_command(caller, request, action).await?).await
    }

    async fn submitted(&self, receipt: Receipt) -> Result<admin::Submitted, Refusal> {
        let id = receipt.job.ok_or_else(|| Code::Invalid.because("the scheduler named no job"))?;
        // The job has been accepted, so the caller must get its id even if the warnings cannot be read.
        let has_arrived = |_: &Revision| self.views.borrow().ledger().last_job() >= id;
        _ = timeout(SERVICE_TIMEOUT, self.revision.subscribe().wait_for(has_arrived)).await;
        let views = self.views.borrow();
        let warnings = views.ledger().jobs().get(&id).map(|job| views.warnings(job)).unwrap_or_default();
        Ok(admin::Submitted { id, warnings })
    }

    pub(super) async fn cancel(&self, caller: &Caller, cancel: admin::Cancel) -> Result<admin::Cancelled, Refusal> {
        let job = self.read(|views| views.find_unfinished(caller, &cancel.job)).await?;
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
            let lines = if caller.owns(&job.owner) { job.spec.work.launch.without_env().lines } else { None };
            Ok((views.tasks(caller, job, &status.filter), Reader::of(job), lines))
        };
        let (mut page, reader, lines) = self.read(query).await?;
        if let Some(lines) = lines {
            self.add_lines(&mut page, &reader, &lines).await?;
        }
        Ok(page.fitted())
    }

    /// Gives each task on the page its `--each-line` line, and cuts the page short if the lines are too large, or take too
    /// long to read. A line that is lost is left out.
    async fn add_lines(&self, page: &mut admin::TaskPage, reader: &Reader, lines: &Lines) -> Result<(), Refusal> {
        let began = Instant::now();
        let mut bytes = 0;
        let mut start_of_read = None;
        let mut read: Option<LinePage> = None;
        for position in 0..page.tasks.len() {
            let task = &mut page.tasks[position];
            let start = lines.page_of(task.index);
            let must_read = start != start_of_read;
            let is_late = position > 0 && must_read && began.elapsed() > MAX_TIME_FOR_LINES;
            if is_late || bytes > limits::PAGE_BYTES {
                page.next = Some(task.index);
                page.tasks.truncate(position);
                break;
            }
            if must_read {
                start_of_read = start;
                read = match self.uploads.page(reader, lines, task.index).await {
                    Err(refusal) if refusal.code.is_outage() => return Err(refusal),
                    found => found.ok(),
                };
            }
            task.line = read.as_ref().and_then(|read| read.line(task.index)).cloned();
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

    pub(super) async fn attach(&self, caller: &Caller, attach: Attach) -> Result<Attached, Refusal> {
        self.tell_scheduler(caller, Action::Attach(attach.clone())).await?;
        let query = |views: &Views| {
            let job = views.ledger().job(attach.job)?;
            let events_from = views.ledger().last_event().next();
            let tenure = job.progress.own_tenure.filter(|tenure| tenure.instance == attach.instance);
            let tenure = tenure
                .ok_or_else(|| Code::Conflict.because(format!("another master has taken job {} over", job.id)))?;
            Ok(Attached { tenure, timeout: job.spec.master_timeout, events_from })
        };
        self.read(query).await
    }
}
