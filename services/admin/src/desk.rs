//! Serving one request: the waiting and the I/O around a look at the [`Books`].

use std::{cell::RefCell, time::Duration};

use neap_bus::{Bus, Fault, Journal};
use neap_messages::{
    Code, EventSeq, JobRef, LinePage, NodeName, Refusal, Revision, Token,
    admin::{self, LONGEST_WAIT},
    capacity::Impact,
    command::{Action, Caller, Command, Receipt},
    event::Event,
    inbox::{Envelope, ToAdmin, ToNode},
    limits, logs,
    node::FetchLines,
    subject::Role,
    view::{JobView, NodeView},
};
use tokio::{sync::watch, time::timeout};

use crate::{
    Books,
    event_log::EventLog,
    uploads::{Source, Uploads},
};

/// How long to wait for another service. After that the caller is told to ask again.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Desk {
    pub books: RefCell<Books>,
    pub bus: Bus,
    pub journal: Journal,
    pub events: EventLog,
    pub uploads: Uploads,
    /// The revision that the books have reached.
    pub revision: watch::Sender<Revision>,
    pub stored_event: watch::Receiver<EventSeq>,
}

pub fn unavailable(fault: Fault) -> Refusal {
    Code::Unavailable.because(fault.to_string())
}

impl Desk {
    pub async fn serve(&self, Envelope { from, reply, message }: Envelope<ToAdmin>) {
        let caller = &Caller { name: from.name.clone().into(), operator: from.role == Role::Operator };
        macro_rules! answer {
            ($served:expr) => {{
                let result = $served.await;
                reply.inspect(|to| self.bus.reply(to, result));
            }};
        }
        match message {
            ToAdmin::Ping(_) => answer!(self.ping(caller)),
            ToAdmin::Submit(submit) => answer!(self.submit(caller, submit)),
            ToAdmin::Upload(upload) => answer!(self.uploads.put(&caller.name, upload)),
            ToAdmin::Cancel(cancel) => answer!(self.cancel(caller, cancel)),
            ToAdmin::Resize(resize) => answer!(self.resize(caller, resize)),
            ToAdmin::ResizeSelf(resize) => answer!(self.resize_self(from.name.into(), resize.0)),
            ToAdmin::Jobs(jobs) => answer!(self.read(|books| Ok(books.jobs(caller, &jobs)))),
            ToAdmin::Status(status) => answer!(self.status(caller, status)),
            ToAdmin::Wait(wait) => answer!(self.wait(caller, wait)),
            ToAdmin::Logs(logs) => answer!(self.logs(caller, logs)),
            ToAdmin::Follow(follow) => answer!(self.follow(caller, follow)),
            ToAdmin::Nodes(nodes) => answer!(self.read(|books| Ok(books.nodes(&nodes)))),
            ToAdmin::ShowNode(show) => answer!(self.node(&show.node)),
            ToAdmin::SetNode(set) => answer!(self.set_node(caller, set)),
            ToAdmin::Drain(admin::Drain { request, node, grace, why }) => {
                answer!(self.on_node(caller, request, &node, Action::Drain { node: node.clone(), grace, why }));
            }
            ToAdmin::Resume(admin::Resume { request, node, why }) => {
                answer!(self.on_node(caller, request, &node, Action::Resume { node: node.clone(), why }));
            }
            ToAdmin::Events(events) => answer!(self.events(caller, events)),
            ToAdmin::Lines(fetch) => answer!(self.lines(from.name.into(), fetch)),
        }
    }

    /// Looks at the books once they have all that was stored before this call, so callers read their own writes.
    pub async fn read<T>(&self, look: impl FnOnce(&Books) -> Result<T, Refusal>) -> Result<T, Refusal> {
        let stored = self.journal.revision().await.map_err(unavailable)?;
        let mut revision = self.revision.subscribe();
        if timeout(PATIENCE, revision.wait_for(|reached| *reached >= stored)).await.is_err() {
            return Err(Code::Unavailable.because("the admin service is still reading the journal"));
        }
        look(&self.books.borrow())
    }

    async fn command(&self, caller: &Caller, request: Option<Token>, action: Action) -> Result<Receipt, Refusal> {
        let command = Command { request: request.unwrap_or_else(Token::random), caller: caller.clone(), action };
        self.bus.request(None, command, PATIENCE).await
    }

    async fn ping(&self, caller: &Caller) -> Result<admin::Pong, Refusal> {
        self.command(caller, None, Action::Ping).await?;
        Ok(admin::Pong { version: env!("CARGO_PKG_VERSION").into() })
    }

    async fn submit(&self, caller: &Caller, submit: admin::Submit) -> Result<admin::Submitted, Refusal> {
        submit.job.work.validate()?;

        let receipt = self.command(caller, submit.request, Action::Submit { job: submit.job }).await?;
        let id = receipt.job.ok_or_else(|| Code::Invalid.because("the scheduler named no job"))?;
        // The job is in, so nothing may fail from here on.
        let warnings = self.read(|books| Ok(books.warnings(books.ledger().job(id)?))).await.unwrap_or_default();
        Ok(admin::Submitted { id, warnings })
    }

    async fn cancel(&self, caller: &Caller, cancel: admin::Cancel) -> Result<admin::Cancelled, Refusal> {
        let job = self.read(|books| books.find_to_cancel(caller, &cancel.job)).await?;
        let receipt = self.command(caller, cancel.request, Action::Cancel { job, tasks: cancel.tasks }).await?;
        Ok(admin::Cancelled { id: receipt.job.unwrap_or(job), tasks: receipt.tasks })
    }

    async fn resize(&self, caller: &Caller, resize: admin::Resize) -> Result<admin::Resized, Refusal> {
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
    async fn resize_self(&self, node: NodeName, resize: admin::Resize) -> Result<admin::Resized, Refusal> {
        let owner = |books: &Books| match (&resize.job, resize.index) {
            (JobRef::Id(id), Some(index)) if books.host_of(books.ledger().job(*id)?, index) == Some(&node) => {
                Ok(Caller { name: books.ledger().job(*id)?.owner.clone(), operator: false })
            }
            _ => Err(Code::Denied.because(format!("that task does not run on {node}"))),
        };
        let owner = self.read(owner).await?;
        self.resize(&owner, resize).await
    }

    async fn node(&self, node: &NodeName) -> Result<NodeView, Refusal> {
        self.read(|books| Ok(books.node_view(books.ledger().node(node)?))).await
    }

    async fn set_node(
        &self,
        caller: &Caller,
        admin::SetNode { request, node, change }: admin::SetNode,
    ) -> Result<Impact, Refusal> {
        let impact = self.read(|books| books.impact(&node, &change)).await?;
        if !change.dry_run {
            self.command(caller, request, Action::SetNode { node, change }).await?;
        }
        Ok(impact)
    }

    async fn on_node(
        &self,
        caller: &Caller,
        request: Option<Token>,
        node: &NodeName,
        action: Action,
    ) -> Result<NodeView, Refusal> {
        self.command(caller, request, action).await?;
        self.node(node).await
    }

    async fn status(&self, caller: &Caller, status: admin::Status) -> Result<admin::TaskPage, Refusal> {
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

    async fn wait(&self, caller: &Caller, wait: admin::Wait) -> Result<JobView, Refusal> {
        let id = self.read(|books| Ok(books.find(caller, &wait.job)?.id)).await?;
        let ended = |_: &Revision| self.books.borrow().ledger().jobs().get(&id).is_none_or(|job| job.ended.is_some());
        _ = timeout(wait.wait.min(LONGEST_WAIT).duration(), self.revision.subscribe().wait_for(ended)).await;
        let books = self.books.borrow();
        Ok(books.job_view(caller, books.ledger().job(id)?))
    }

    async fn logs(&self, caller: &Caller, logs: admin::Logs) -> Result<logs::Output, Refusal> {
        let look = |books: &Books| {
            let job = books.find(caller, &logs.job)?;
            caller.must_own(job.id, &job.owner)?;
            books.locate(job, logs.index, logs.attempt)
        };
        let Some((node, attempt)) = self.read(look).await? else { return Ok(logs::Output::default()) };
        self.bus.request(Some(&node.into()), logs::Read { attempt, cursor: logs.cursor }, PATIENCE).await
    }

    async fn follow(&self, caller: &Caller, admin::Follow { job: id }: admin::Follow) -> Result<(), Refusal> {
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

    async fn events(&self, caller: &Caller, query: admin::Events) -> Result<admin::EventPage, Refusal> {
        let look = |books: &Books| {
            let job = query.job.as_ref().map(|job| books.find(caller, job).map(|job| job.id)).transpose()?;
            query.node.as_ref().map(|node| books.ledger().node(node)).transpose()?;
            Ok((job, books.ledger().last_event()))
        };
        let (job, happened) = self.read(look).await?;
        let mut stored = self.stored_event.clone();
        if timeout(PATIENCE, stored.wait_for(|stored| *stored >= happened)).await.is_err() {
            return Err(Code::Unavailable.because("the latest events are still being stored"));
        }
        let from = query.from.max(EventSeq(1));
        _ = timeout(query.wait.min(LONGEST_WAIT).duration(), stored.wait_for(|stored| *stored >= from)).await;
        let latest = *stored.borrow();

        let reached = |event: &Event| event.seq >= from && query.since.is_none_or(|since| event.time >= since);
        let wanted = |event: &Event| {
            let topic = event.what.topic();
            (job.is_none() || topic.job == job) && (query.node.is_none() || topic.node == query.node.as_ref())
        };
        let scan = self.events.scan(reached, wanted).await.map_err(unavailable)?;
        let missed = scan.oldest_kept.unwrap_or(latest.next()).0.saturating_sub(from.0);
        let next = scan.through.unwrap_or(latest).next().max(from);
        Ok(admin::EventPage { events: scan.events, next, latest, missed })
    }

    async fn lines(&self, node: NodeName, FetchLines { job, index }: FetchLines) -> Result<LinePage, Refusal> {
        let look = |books: &Books| {
            let job = books.ledger().job(job)?;
            let source = Source::of(job).filter(|_| books.hosts_of(job).contains(&node));
            source.ok_or_else(|| Code::Denied.because(format!("job {} has no lines for {node}", job.id)))
        };
        let source = self.read(look).await?;
        Ok(LinePage::clone(&*self.uploads.page(&source, index).await?))
    }
}
