//! Finding job records.

use std::{collections::BTreeMap, rc::Rc};

use futures_util::{StreamExt, TryStreamExt, stream};
use neap_client::{Client, JobWithTasks};
use neap_messages::{
    Code, Indices, JobId, Refusal, State, Timestamp, UserName,
    admin::TaskFilter,
    search::JobFilter,
    view::{JobView, TaskView},
};

use super::{Job, JobState, Part, Record};
use crate::{request::Request, submit::neap_name, syntax::job_id::Selection};

/// How many jobs' tasks are asked for at a time.
const REQUESTS_AT_ONCE: usize = 32;

/// A record matches if it meets every part that is given. Within a list, any entry will do.
#[derive(Default)]
pub struct Query {
    pub jobs: Vec<Selection>,
    pub users: Vec<UserName>,
    pub names: Vec<String>,
    pub partitions: Vec<String>,
    pub accounts: Vec<String>,
    pub nodes: Vec<String>,
    pub states: Option<Vec<JobState>>,
    /// Leave out what had ended before this time.
    pub active_since: Option<Timestamp>,
    /// Give each task of an array a record, also if it has never started.
    pub lists_each_task: bool,
    /// The caller reads no more than ids, names, states and reasons. That spares a request for most jobs.
    pub needs_only_states: bool,
}

impl Query {
    /// Returns the records in the order of their jobs. A job that does not exist has none.
    pub async fn run(&self, client: &Client) -> Result<Vec<Record>, Refusal> {
        let jobs =
            if self.jobs.is_empty() { client.find_jobs(self.filter()).await? } else { self.named_jobs(client).await? };
        let jobs = jobs.into_iter().filter(|job| self.matches_job(job));
        let records = stream::iter(jobs).map(|job| self.records_of(client, job)).buffered(REQUESTS_AT_ONCE);
        let mut records: Vec<Record> = records.try_concat().await?;
        records.retain(|record| self.matches(record));
        Ok(records)
    }

    /// As much of the query as admin can apply.
    fn filter(&self) -> JobFilter {
        let mut filter = JobFilter::default();
        filter.users = self.users.clone();
        filter.active_since = self.active_since;
        if let [name] = &self.names[..] {
            filter.name = Some(neap_name(name).to_string());
        }
        if self.states.as_ref().is_some_and(|states| !states.iter().any(|state| state.is_final())) {
            filter.states = vec![State::Pending, State::Running];
        }
        filter
    }

    async fn named_jobs(&self, client: &Client) -> Result<Vec<JobView>, Refusal> {
        let mut ids: Vec<JobId> = self.jobs.iter().map(|selection| selection.job).collect();
        ids.sort_unstable();
        ids.dedup();
        let found = stream::iter(ids).map(async |id| if_found(client.job(id).await)).buffered(REQUESTS_AT_ONCE);
        Ok(found.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }

    /// `None` stands for all the job's tasks.
    fn selected_tasks(&self, job: JobId) -> Option<Indices> {
        let mut selected: Option<Indices> = None;
        for selection in self.jobs.iter().filter(|selection| selection.job == job) {
            selected.get_or_insert_default().add_all(selection.tasks.as_ref()?);
        }
        selected
    }

    fn matches_job(&self, job: &JobView) -> bool {
        allows(&self.users, &job.owner)
            && allows(&self.partitions, &job.queue.to_string())
            && (self.names.is_empty() || self.names.contains(&Request::of(job).name))
    }

    fn matches(&self, record: &Record) -> bool {
        let is_on_a_node = record.nodes.iter().any(|node| self.nodes.contains(&node.to_string()));
        self.states.as_ref().is_none_or(|states| states.contains(&record.state))
            && self.active_since.zip(record.ended()).is_none_or(|(since, ended)| ended >= since)
            && allows(&self.accounts, &record.account())
            && (self.nodes.is_empty() || is_on_a_node)
    }

    async fn records_of(&self, client: &Client, view: JobView) -> Result<Vec<Record>, Refusal> {
        let request = Request::of(&view);
        let selected = self.selected_tasks(view.id);
        if selected.is_some() && !request.is_array {
            return Ok(Vec::new());
        }
        let state_says_all =
            view.suspended == 0 && matches!(view.state, State::Pending | State::Running | State::Succeeded);
        if self.needs_only_states && self.nodes.is_empty() && state_says_all && !request.is_array {
            return Ok(vec![whole(Rc::new(Job { view, request, cancelled_by: None }), Vec::new())]);
        }
        let filter = TaskFilter { tasks: selected, ..TaskFilter::default() };
        // The job may have left the history since it was listed.
        let Some(listed) = if_found(client.tasks(view.id, filter).await)? else { return Ok(Vec::new()) };
        let JobWithTasks { job: view, tasks, incidents, .. } = listed;
        let job = Rc::new(Job { view, request, cancelled_by: incidents.cancelled_by });
        Ok(if job.request.is_array { self.split_array(&job, tasks) } else { vec![whole(job, tasks)] })
    }

    fn split_array(&self, job: &Rc<Job>, tasks: Vec<TaskView>) -> Vec<Record> {
        let mut records = Vec::new();
        let mut never_started: BTreeMap<JobState, Indices> = BTreeMap::new();
        let names_tasks = self.selected_tasks(job.view.id).is_some_and(|selected| selected.len() == 1);
        for task in tasks {
            let state = JobState::of(task.state, Some(&task), job.view.time_limit);
            if task.attempt == 0 && !self.lists_each_task && !names_tasks {
                never_started.entry(state).or_default().insert(task.index);
                continue;
            }
            let nodes = if state == JobState::Pending { Vec::new() } else { Vec::from_iter(task.node.clone()) };
            records.push(Record { job: job.clone(), part: Part::Task(task.index), state, task: Some(task), nodes });
        }
        for (state, indices) in never_started {
            records.push(Record { job: job.clone(), part: Part::Rest(indices), state, task: None, nodes: Vec::new() });
        }
        records
    }
}

/// The record of a job that has one task, or whose tasks are the members of a gang.
fn whole(job: Rc<Job>, tasks: Vec<TaskView>) -> Record {
    let is_pending = job.view.state == State::Pending;
    let nodes = if is_pending { Vec::new() } else { tasks.iter().filter_map(|task| task.node.clone()).collect() };
    let task = tasks.into_iter().find(|task| job.view.failed_member.is_none_or(|member| member == task.index));
    Record {
        state: JobState::of(job.view.state, task.as_ref(), job.view.time_limit),
        job,
        part: Part::Whole,
        task,
        nodes,
    }
}

fn allows<T: PartialEq>(list: &[T], value: &T) -> bool {
    list.is_empty() || list.contains(value)
}

fn if_found<T>(result: Result<T, Refusal>) -> Result<Option<T>, Refusal> {
    match result {
        Err(refusal) if refusal.code == Code::NotFound => Ok(None),
        result => result.map(Some),
    }
}
