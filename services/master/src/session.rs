//! One master instance's hold on its job.

use std::{collections::VecDeque, env, time::Duration};

use neap_bus::{Access, AccessError, Bus, ConnectError};
use neap_messages::{
    Ask, AskId, ClassChoice, EventSeq, Indices, JobId, JobSpec, MasterKind, Refusal, TaskIndex, Token,
    admin::{Events, LONGEST_WAIT, Status, Submit, TaskFilter},
    event::What,
    master::{Attach, Attached, Order, Orders, Tenure},
    resize::{Resizing, SizeChange},
    view::TaskView,
};
use tokio::{task::JoinHandle, time::sleep};

/// How long a request is repeated while the cluster is out of reach.
const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Access(#[from] AccessError),
    #[error(transparent)]
    Connect(#[from] ConnectError),
    /// The code is `Conflict` for an order that comes after the job has ended or has been taken over.
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("another instance has attached to job {0}")]
    Fenced(JobId),
    #[error("job {0} has ended")]
    Ended(JobId),
    /// Attach again, and go on from [`Session::found`].
    #[error("events of job {0} were dropped before they were read")]
    FellBehind(JobId),
    #[error("NEAP_JOB does not hold a job's id: submit this program with --master")]
    NotATask,
}

/// It keeps the job alive for as long as it exists. Dropping it leaves the tasks running, for another instance to find
/// within the job's master timeout. It needs a tokio runtime.
pub struct Session {
    bus: Bus,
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
        let bus = Bus::connect(access, access.sender()).await?;
        let job = bus.insist(Submit { request: Some(Token::random()), job }, PATIENCE).await?.id;
        Self::open(bus, job).await
    }

    /// For a program that was submitted with `--master`.
    pub async fn from_env() -> Result<Self, Error> {
        let job = env::var("NEAP_JOB").ok().and_then(|id| id.parse().ok()).ok_or(Error::NotATask)?;
        Self::attach(&Access::from_env()?, JobId(job)).await
    }

    /// Takes a job over. From then on the instance that had it can give no orders.
    pub async fn attach(access: &Access, job: JobId) -> Result<Self, Error> {
        Self::open(Bus::connect(access, access.sender()).await?, job).await
    }

    async fn open(bus: Bus, job: JobId) -> Result<Self, Error> {
        let Attached { tenure, timeout, events_from } =
            bus.insist(Attach { job, instance: Token::random() }, PATIENCE).await?;
        let (alive, pause) = (bus.clone(), (timeout.duration() / 4).min(Duration::from_secs(15)));
        let keepalive = tokio::spawn(async move {
            while alive.insist(Orders { job, tenure, orders: Vec::new() }, Duration::MAX).await.is_ok() {
                sleep(pause).await;
            }
        });
        let (found, unread) = Default::default();
        let mut session = Self { bus, job, tenure, found, next_index: 1, next_event: events_from, unread, keepalive };
        session.found = session.tasks().await?;
        session.next_index = session.found.last().map_or(1, |task| task.index.0.saturating_add(1));
        Ok(session)
    }

    pub fn job(&self) -> JobId {
        self.job
    }

    /// The tasks that earlier instances asked for, as they were just after attaching. The first events may repeat that.
    pub fn found(&self) -> &[TaskView] {
        &self.found
    }

    /// The tasks that have been asked for, as they are now.
    pub async fn tasks(&self) -> Result<Vec<TaskView>, Error> {
        let (mut tasks, mut next) = (Vec::new(), Some(TaskIndex(0)));
        while let Some(from) = next {
            let filter = TaskFilter { from, ..TaskFilter::default() };
            let page = self.bus.insist(Status { job: self.job.into(), filter }, PATIENCE).await?;
            let is_master = |task: &TaskView| page.job.master == MasterKind::Container && task.index == TaskIndex(0);
            tasks.extend(page.tasks.into_iter().filter(|task| !is_master(task)));
            next = page.next;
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
            let page = self.bus.insist(query, PATIENCE).await?;
            if page.missed > 0 {
                return Err(Error::FellBehind(self.job));
            }
            self.next_event = page.next;
            self.unread.extend(page.events.into_iter().map(|event| event.what));
        }
    }

    async fn order(&self, order: Order) -> Result<(), Error> {
        Ok(self.bus.insist(Orders { job: self.job, tenure: self.tenure, orders: vec![order] }, PATIENCE).await?)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.keepalive.abort();
    }
}
