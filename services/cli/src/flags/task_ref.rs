//! `JOB`, or `JOB/INDEX`.

use std::str::FromStr;

use neap_client::Client;
use neap_messages::{
    BadValue, Code, Indices, JobRef, Refusal, TaskIndex,
    admin::{Status, TaskFilter},
    view::JobView,
};

#[derive(Clone)]
pub struct TaskRef {
    pub job: JobRef,
    pub index: Option<TaskIndex>,
}

impl TaskRef {
    /// Returns the one task, or `None` for all the job's tasks.
    pub fn tasks(&self) -> Option<Indices> {
        self.index.map(Indices::single)
    }

    /// Checks that the job and the task exist. Go on with the job's id, because a newer job may take its name.
    pub async fn resolve(&self, client: &Client) -> Result<JobView, Refusal> {
        let filter = TaskFilter { tasks: self.tasks(), limit: Some(0), ..TaskFilter::default() };
        let page = client.ask(Status { job: self.job.clone(), filter }).await?;
        // With a limit of 0, a page has a `next` exactly if a task matches.
        match self.index {
            Some(index) if page.next.is_none() => {
                Err(Code::NotFound.because(format!("job {} has no task {index}", self.job)))
            }
            _ => Ok(page.job),
        }
    }
}

impl FromStr for TaskRef {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let Some((job, index)) = text.split_once('/') else { return Ok(Self { job: text.parse()?, index: None }) };
        let index =
            index.parse().map_err(|_| BadValue::new(text, "a task", "write it like 12/3, or 12 for all of job 12"))?;
        Ok(Self { job: job.parse()?, index: Some(TaskIndex(index)) })
    }
}
