//! Lists that admin gives out a page at a time, with the pages joined.

use neap_messages::{
    JobId, JobRef, Refusal,
    admin::{Jobs, Nodes, Queues, Status, TaskFilter},
    incidents::Incidents,
    queue::QueueView,
    search::{FindJobs, JobFilter},
    view::{JobView, NodeView, TaskView},
};

use crate::client::Client;

/// A job, with some or all of its tasks.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct JobWithTasks {
    /// The job, as it was when the last page was read.
    pub job: JobView,
    /// The tasks that match the filter, in the order of their indices.
    pub tasks: Vec<TaskView>,
    /// Whether the filter's limit has left further tasks out.
    pub more: bool,
    /// What has happened to the job that its tasks' states do not show.
    pub incidents: Incidents,
}

impl Client {
    /// Lists the jobs that have not ended.
    pub async fn jobs(&self) -> Result<Vec<JobView>, Refusal> {
        self.list_jobs(Jobs { all: false, from: JobId::default() }).await
    }

    /// Lists all jobs, including the finished ones that are still in the history.
    pub async fn all_jobs(&self) -> Result<Vec<JobView>, Refusal> {
        self.list_jobs(Jobs { all: true, from: JobId::default() }).await
    }

    /// Lists the jobs that match, whether or not they have ended.
    pub async fn find_jobs(&self, filter: JobFilter) -> Result<Vec<JobView>, Refusal> {
        let mut query = FindJobs::new(filter, JobId::default());
        let mut jobs = Vec::new();
        loop {
            let page = self.ask_upgraded(query.clone()).await?;
            jobs.extend(page.jobs);
            let Some(next) = page.next else { return Ok(jobs) };
            query.from = next;
        }
    }

    async fn list_jobs(&self, mut query: Jobs) -> Result<Vec<JobView>, Refusal> {
        let mut jobs = Vec::new();
        loop {
            let page = self.ask(query.clone()).await?;
            jobs.extend(page.jobs);
            let Some(next) = page.next else { return Ok(jobs) };
            query.from = next;
        }
    }

    /// Lists the tasks of a job that match `filter`. The filter's `limit` counts across pages.
    pub async fn tasks(&self, job: impl Into<JobRef>, mut filter: TaskFilter) -> Result<JobWithTasks, Refusal> {
        let mut job = job.into();
        let mut tasks = Vec::new();
        loop {
            let page = self.ask(Status { job, filter: filter.clone() }).await?;
            filter.limit = filter.limit.map(|limit| limit.saturating_sub(page.tasks.len()));
            tasks.extend(page.tasks);
            match page.next {
                Some(next) if filter.limit != Some(0) => filter.from = next,
                next => {
                    let incidents = *page.incidents.unwrap_or_default();
                    return Ok(JobWithTasks { job: page.job, tasks, more: next.is_some(), incidents });
                }
            }
            // A newer job may take the name between two pages.
            job = page.job.id.into();
        }
    }

    /// Lists the nodes, including those that are stopped or lost.
    pub async fn nodes(&self) -> Result<Vec<NodeView>, Refusal> {
        let mut nodes = Vec::new();
        let mut from = None;
        loop {
            let page = self.ask(Nodes { from }).await?;
            nodes.extend(page.nodes);
            from = page.next;
            if from.is_none() {
                return Ok(nodes);
            }
        }
    }

    /// Lists the queues.
    pub async fn queues(&self) -> Result<Vec<QueueView>, Refusal> {
        let mut queues = Vec::new();
        let mut from = None;
        loop {
            let page = self.ask(Queues { from }).await?;
            queues.extend(page.queues);
            from = page.next;
            if from.is_none() {
                return Ok(queues);
            }
        }
    }
}
