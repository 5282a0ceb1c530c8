//! The connection of a job's master to its job.

use std::{collections::VecDeque, env, time::Duration};

use neap_bus::Access;
use neap_messages::{
    Ask, AskId, ClassChoice, EventSeq, Indices, JobId, JobSpec, MasterKind, TaskIndex, Token,
    admin::{Events, LONGEST_WAIT, Submit, TaskFilter},
    event::What,
    master::{Attach, Attached, Order, Orders, Tenure},
    resize::{Resizing, SizeChange},
    view::TaskView,
};
use tokio::{task::JoinHandle, time::sleep};

use crate::{
    client::{Client, Patience},
    error::Error,
    listing::JobWithTasks,
};

/// A session shows that it is alive this often within the job's master timeout.
const KEEPALIVES_PER_TIMEOUT: u32 = 4;
const LONGEST_KEEPALIVE_PAUSE: Duration = Duration::from_secs(15);

/// One instance of a job's master. The job stays alive for as long as its session exists. Dropping the session leaves the
/// tasks running, for another instance to find within the job's master timeout. It needs a tokio runtime.
pub struct Session {
    client: Client,
    job: JobId,
    tenure: Tenure,
    found: Vec<TaskView>,
    next_index: u32,
    next_event: EventSeq,
    unread: VecDeque<What>,
    keepalive: JoinHandle<()>,
}

impl Session {
    /// Submits a job, such as [`JobSpec::outside`] with a queue and a name, and attaches to it.
    pub async fn start(access: &Access, job: JobSpec) -> Result<Self, Error> {
        let client = connect(access).await?;
        let job = client.ask(Submit { request: Some(Token::random()), job }).await?.id;
        Self::open(client, job).await
    }

    /// Attaches a program that was submitted with `--master` to its own job.
    pub async fn from_env() -> Result<Self, Error> {
        let job = env::var("NEAP_JOB").ok().and_then(|id| id.parse().ok()).ok_or(Error::NotATask)?;
        Self::attach(&Access::from_env()?, JobId(job)).await
    }

    /// Takes a job over. From then on the instance that had it can give no orders.
    pub async fn attach(access: &Access, job: JobId) -> Result<Self, Error> {
        Self::open(connect(access).await?, job).await
    }

    async fn open(client: Client, job: JobId) -> Result<Self, Error> {
        let Attached { tenure, timeout, events_from } = client.ask(Attach { job, instance: Token::random() }).await?;
        let keepalive = tokio::spawn(keep_alive(client.clone(), job, tenure, timeout.duration()));
        let mut session = Self {
            client,
            job,
            tenure,
            found: Vec::new(),
            next_index: 1,
            next_event: events_from,
            unread: VecDeque::new(),
            keepalive,
        };
        session.found = session.tasks().await?;
        if let Some(last) = session.found.last() {
            session.next_index = last.index.0.saturating_add(1);
        }
        Ok(session)
    }

    /// The id of the session's job.
    pub fn job(&self) -> JobId {
        self.job
    }

    /// The tasks that earlier instances asked for, as they were just after attaching. The first events may repeat that.
    pub fn found(&self) -> &[TaskView] {
        &self.found
    }

    /// The tasks that have been asked for, as they are now.
    pub async fn tasks(&self) -> Result<Vec<TaskView>, Error> {
        let JobWithTasks { job, mut tasks, .. } = self.client.tasks(self.job, TaskFilter::default()).await?;
        if job.master == MasterKind::Container {
            // Task 0 is the master itself.
            tasks.retain(|task| task.index != TaskIndex(0));
        }
        Ok(tasks)
    }

    /// Adds `count` tasks like `ask`, and returns the indices that they got. They are run again by the job's own
    /// `retries` and `requeue`.
    pub async fn ask(&mut self, count: u32, ask: Ask) -> Result<Indices, Error> {
        let first = self.next_index;
        self.next_index = first.saturating_add(count);
        let tasks: Indices = (first..self.next_index).map(TaskIndex).collect();
        if count > 0 {
            self.order(Order::Ask { id: AskId(first), ask: Ask { tasks: tasks.clone(), ..ask } }).await?;
        }
        Ok(tasks)
    }

    /// Cancels tasks, whether they wait or run.
    pub async fn release(&self, tasks: Indices) -> Result<(), Error> {
        self.order(Order::Release { tasks }).await
    }

    /// Returns once the request stands. [`What::TaskResized`] says when a running task has the size.
    pub async fn resize(&self, index: TaskIndex, size: SizeChange) -> Result<(), Error> {
        self.order(Order::Resize { index, resizing: Resizing { size, ..Resizing::default() } }).await
    }

    /// Has an opportunistic task made guaranteed, in place.
    pub async fn promote(&self, index: TaskIndex) -> Result<(), Error> {
        self.resize(index, SizeChange::default().in_class(Some(ClassChoice::Guaranteed))).await
    }

    /// Ends the job, and cancels the tasks that are left.
    pub async fn finish(self, succeeded: bool) -> Result<(), Error> {
        self.order(Order::Finish { succeeded }).await
    }

    /// The job's next event, in order and without gaps: [`What::TaskStarted`] for a grant, [`What::TaskEnded`] for an
    /// exit, [`What::TaskWarned`] before a preemption, and so on. None is lost if this is dropped, as in a `select!`.
    /// The job's end comes as [`Error::Ended`].
    pub async fn next(&mut self) -> Result<What, Error> {
        loop {
            match self.unread.front() {
                Some(What::MasterAttached { generation, .. }) if *generation > self.tenure.generation => {
                    return Err(Error::Fenced(self.job));
                }
                Some(What::JobEnded { .. }) => return Err(Error::Ended(self.job)),
                _ => {}
            }
            if let Some(what) = self.unread.pop_front() {
                return Ok(what);
            }
            let query =
                Events { from: self.next_event, job: Some(self.job.into()), wait: LONGEST_WAIT, ..Events::default() };
            let page = self.client.ask(query).await?;
            if page.missed > 0 {
                return Err(Error::FellBehind(self.job));
            }
            self.next_event = page.next;
            self.unread.extend(page.events.into_iter().map(|event| event.what));
        }
    }

    async fn order(&self, order: Order) -> Result<(), Error> {
        Ok(self.client.ask(Orders { job: self.job, tenure: self.tenure, orders: vec![order] }).await?)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.keepalive.abort();
    }
}

async fn connect(access: &Access) -> Result<Client, Error> {
    Ok(Client::connect(access).await?.with_patience(Patience::OUTAGE))
}

/// Sends an empty list of orders now and then, until the job has ended or another instance has taken it over.
async fn keep_alive(client: Client, job: JobId, tenure: Tenure, timeout: Duration) {
    let client = client.with_patience(Patience::FOREVER);
    let pause = (timeout / KEEPALIVES_PER_TIMEOUT).min(LONGEST_KEEPALIVE_PAUSE);
    while client.ask(Orders { job, tenure, orders: Vec::new() }).await.is_ok() {
        sleep(pause).await;
    }
}
