//! `neap cancel`.

use std::cmp::Reverse;

use clap::Args;
use neap_client::Client;
use neap_messages::{Refusal, admin::Cancelled, search::JobFilter};
use serde_json::json;

use super::control::for_each;
use crate::{
    failure::{Failure, Outcome, exit},
    flags::{
        TaskRef,
        filter::{FilterArgs, UNFINISHED},
    },
    global::Global,
    print, words,
};

#[derive(Args)]
pub struct CancelArgs {
    /// JOB/INDICES, or JOB for all its tasks. Without any, the filters choose among your own jobs, or those of --user
    #[arg(required_unless_present = "filter", conflicts_with = "filter", value_name = "TASK")]
    tasks: Vec<TaskRef>,
    /// Send SIGKILL at once, also to tasks that are already stopping
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    filter: FilterArgs,
}

pub async fn cancel(global: &Global, args: &CancelArgs) -> Outcome {
    let client = &global.connect().await?;
    let tasks = match args.filter.filter() {
        Some(filter) => matching_jobs(client, filter).await?,
        None => args.tasks.clone(),
    };
    if tasks.is_empty() && !global.json {
        print::line("no unfinished job matches");
    }
    let describe = |done: &Cancelled| match done.tasks {
        0 => format!("job {}: nothing was left to cancel", done.id),
        tasks => format!("job {}: cancelled {}", done.id, words::count(tasks, "task")),
    };
    let cancelled = for_each(global, &tasks, async |task| cancel_one(client, task, args.force).await, describe).await?;
    if global.json {
        print::json(&json!({ "cancelled": cancelled }));
    }
    Ok(exit::DONE)
}

async fn cancel_one(client: &Client, task: &TaskRef, force: bool) -> Result<Cancelled, Refusal> {
    let TaskRef { job, tasks } = task.clone();
    if force { client.force_cancel(job, tasks).await } else { client.cancel(job, tasks).await }
}

/// The newest come first, so that no job starts because one that it waits for has been cancelled.
async fn matching_jobs(client: &Client, mut filter: JobFilter) -> Result<Vec<TaskRef>, Failure> {
    if let Some(state) = filter.states.iter().find(|state| state.is_final()) {
        return Err(Failure::usage(format!("a {state} job has ended already: choose pending or running")));
    }
    if !filter.names_a_state() {
        filter.states = UNFINISHED.into();
    }
    if filter.users.is_empty() {
        filter.users.push(client.bus().me().name.clone().into());
    }
    let mut jobs = client.find_jobs(filter).await?;
    jobs.sort_by_key(|job| Reverse(job.id));
    Ok(jobs.iter().map(|job| TaskRef { job: job.id.into(), tasks: None }).collect())
}
