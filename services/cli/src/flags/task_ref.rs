//! `JOB`, or `JOB/INDICES`.

use std::str::FromStr;

use neap_client::Client;
use neap_messages::{
    BadValue, Code, Indices, JobRef, Refusal, TaskIndex,
    admin::{Status, TaskFilter},
    view::JobView,
};

use crate::failure::Failure;

#[derive(Clone)]
pub struct TaskRef {
    pub job: JobRef,
    /// `None` stands for all the job's tasks.
    pub tasks: Option<Indices>,
}

impl TaskRef {
    /// Whether it names exactly one index.
    pub fn is_single(&self) -> bool {
        self.tasks.as_ref().is_some_and(|tasks| tasks.len() == 1)
    }

    /// The one task, or `None` for the whole job. This is for a command that takes no range.
    pub fn index(&self) -> Result<Option<TaskIndex>, Failure> {
        match &self.tasks {
            Some(tasks) if tasks.len() > 1 => {
                Err(Failure::usage(format!("this command takes one task, and not {tasks}")))
            }
            tasks => Ok(tasks.iter().flat_map(Indices::iter).next()),
        }
    }

    /// Checks that the job exists, and one of the tasks. Go on with the job's id, because a newer job may take its name.
    pub async fn resolve(&self, client: &Client) -> Result<JobView, Refusal> {
        let filter = TaskFilter { tasks: self.tasks.clone(), limit: Some(0), ..TaskFilter::default() };
        let page = client.ask(Status { job: self.job.clone(), filter }).await?;
        // With a limit of 0, a page has a `next` exactly if a task matches.
        match &self.tasks {
            Some(tasks) if page.next.is_none() => {
                Err(Code::NotFound.because(format!("job {} has no task {tasks}", self.job)))
            }
            _ => Ok(page.job),
        }
    }
}

impl FromStr for TaskRef {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let Some((job, tasks)) = text.split_once('/') else { return Ok(Self { job: text.parse()?, tasks: None }) };
        let bad = || BadValue::new(text, "a task", "write it like 12/3 or 12/1-5,9, or 12 for all of job 12");
        let tasks = tasks.parse::<Indices>().ok().filter(|tasks| !tasks.is_empty()).ok_or_else(bad)?;
        Ok(Self { job: job.parse()?, tasks: Some(tasks) })
    }
}
