//! `neap ps` and `neap status`.

use clap::Args;
use neap_client::JobWithTasks;
use neap_messages::{
    BadValue, Class, ClassChoice, JobRef, State,
    admin::TaskFilter,
    shorten,
    view::{JobView, TaskView},
};
use serde::Serialize;
use serde_json::json;

use crate::{
    failure::{Outcome, exit},
    flags::TaskRef,
    global::Global,
    print::{json, line, plain, table},
    words::{capabilities, cell, hindrance, hindsight, span},
};

pub const TASKS_SHOWN: usize = 100;
const COMMAND_BYTES_SHOWN: usize = 32;

#[derive(Args)]
pub struct PsArgs {
    /// Only these jobs, finished or not
    #[arg(value_name = "JOB")]
    jobs: Vec<JobRef>,
    /// Include finished jobs
    #[arg(short, long)]
    all: bool,
}

#[derive(Args)]
pub struct StatusArgs {
    /// JOB, or JOB/INDEX for one of its tasks
    job: TaskRef,
    /// Only tasks that are pending, running, succeeded, failed or cancelled
    #[arg(long, value_name = "S", value_parser = state)]
    state: Option<State>,
    /// List every task, not only the first 100
    #[arg(short, long)]
    all: bool,
}

fn state(text: &str) -> Result<State, BadValue> {
    let advice = || format!("choose from {}", State::ALL.map(|state| state.to_string()).join(", "));
    let named = State::ALL.into_iter().find(|state| state.to_string().eq_ignore_ascii_case(text));
    named.ok_or_else(|| BadValue::new(text, "a state", advice()))
}

pub async fn ps(global: &Global, args: &PsArgs) -> Outcome {
    let client = &global.connect().await?;
    let mut jobs = Vec::new();
    if args.jobs.is_empty() {
        jobs = if args.all { client.all_jobs().await? } else { client.jobs().await? };
    }
    for job in &args.jobs {
        jobs.push(client.job(job.clone()).await?);
    }
    if global.json {
        json(&json!({ "jobs": jobs }));
    } else if jobs.is_empty() {
        line(if args.all { "no jobs yet" } else { "no unfinished jobs; `neap ps --all` lists the others" });
    } else {
        table(
            ["ID", "NAME", "OWNER", "QUEUE", "STATE", "TASKS", "TIME", "COMMAND", "WAITING"],
            jobs.iter().map(job_row),
        );
    }
    Ok(exit::DONE)
}

fn job_row(job: &JobView) -> [String; 9] {
    [
        job.id.to_string(),
        cell(job.name.as_ref()),
        job.owner.to_string(),
        job.queue.to_string(),
        job.state.to_string(),
        job.counts.to_string(),
        span(job.submitted, job.ended),
        cell(job.command.as_ref().map(|command| shorten(command, COMMAND_BYTES_SHOWN))),
        hindrance(job),
    ]
}

pub fn print_job_as_json(listed: &JobWithTasks) {
    #[derive(Serialize)]
    struct Flat<'a> {
        #[serde(flatten)]
        job: &'a JobView,
        tasks: &'a [TaskView],
        more: bool,
    }
    json(&Flat { job: &listed.job, tasks: &listed.tasks, more: listed.more });
}

pub async fn status(global: &Global, args: &StatusArgs) -> Outcome {
    let client = &global.connect().await?;
    let job = if args.job.index.is_some() { args.job.resolve(client).await?.id.into() } else { args.job.job.clone() };
    let limit = if args.all { None } else { Some(TASKS_SHOWN) };
    let filter = TaskFilter { tasks: args.job.tasks(), state: args.state, limit, ..TaskFilter::default() };
    let listed = client.tasks(job, filter).await?;
    if global.json {
        print_job_as_json(&listed);
        return Ok(exit::DONE);
    }
    print_job(&listed.job);
    line("");
    print_tasks(&listed);
    Ok(exit::DONE)
}

fn print_job(job: &JobView) {
    let name = job.name.as_ref().map_or(String::new(), |name| format!(" ({name})"));
    line(&format!("job {}{name} of {} in queue {}: {} ({})", job.id, job.owner, job.queue, job.state, job.counts));
    if let Some(command) = &job.command {
        line(&format!("command: {}", plain(command)));
    }
    line(&format!("size: {}{}", job.size, cell(hindsight(job).map(|advice| format!("; {advice}")))));
    if let Some(kind) = &job.kind {
        line(&format!("kind: {}", plain(kind.as_str())));
    }
    if !job.requires.is_empty() {
        line(&format!("requires: {}", plain(&capabilities(&job.requires))));
    }
    if let Some(note) = &job.note {
        line(note);
    }
    if let Some(why) = &job.waiting {
        line(&format!("waiting: {why:#}"));
    }
    if let Some(held_back) = &job.held_back {
        line(&format!("{held_back:#}"));
    }
}

fn print_tasks(JobWithTasks { job, tasks, more, .. }: &JobWithTasks) {
    let header = [
        "INDEX", "STATE", "ATTEMPT", "NODE", "PID", "CLASS", "SIZE", "WANTED", "USE", "PEAK", "TIME", "LAST END",
        "LINE",
    ];
    table(header, tasks.iter().map(task_row));
    for task in tasks {
        if let Some(why) = &task.holdup {
            line(&format!("task {}/{}: {why}", job.id, task.index));
        }
    }
    if *more {
        line(&format!("These are the first {TASKS_SHOWN}; --all lists the rest."));
    }
}

fn task_row(task: &TaskView) -> [String; 13] {
    let is_always_guaranteed = task.range.class == ClassChoice::Guaranteed && task.class == Class::Guaranteed;
    [
        task.index.to_string(),
        task.state_in_words(),
        if task.attempt == 0 { String::new() } else { task.attempt.to_string() },
        cell(task.node.as_ref()),
        cell(task.pid),
        if is_always_guaranteed { String::new() } else { task.class.to_string() },
        task.size.to_string(),
        if task.wanted == task.size { String::new() } else { task.wanted.to_string() },
        cell(task.used.as_ref()),
        cell(task.peak.as_ref()),
        cell(task.started.map(|started| span(started, task.ended))),
        cell(task.last_end()),
        cell(task.line.as_ref().map(|line| shorten(line, TaskView::LINE_BYTES_SHOWN))),
    ]
}
