//! `neap ps` and `neap status`.

use std::mem::take;

use clap::Args;
use neap_client::{Client, JobWithTasks};
use neap_messages::{
    Class, ClassChoice, JobRef, Millis, Refusal, State,
    admin::TaskFilter,
    control::JobChange,
    gang::Endpoint,
    shorten,
    view::{AttemptView, JobView, TaskView},
};
use serde::Serialize;
use serde_json::json;

use crate::{
    failure::{Failure, Outcome, exit},
    flags::{
        TaskRef,
        filter::{self, FilterArgs, UNFINISHED},
    },
    global::Global,
    print::{json, line, note, part_of_line, plain, table, to_json},
    words::{self, capabilities, cell, date, hindrance, hindsight, rounded, span},
};

pub const TASKS_SHOWN: usize = 100;
/// `status --all` reads and prints this many tasks at a time, so that its memory does not grow with the job.
const TASKS_AT_A_TIME: usize = 5_000;
const COMMAND_BYTES_SHOWN: usize = 32;

#[derive(Args)]
pub struct PsArgs {
    /// Only these jobs, finished or not
    #[arg(value_name = "JOB", conflicts_with = "filter")]
    jobs: Vec<JobRef>,
    /// Include finished jobs, as --state and --since do too
    #[arg(short, long)]
    all: bool,
    #[command(flatten)]
    filter: FilterArgs,
}

#[derive(Args)]
pub struct StatusArgs {
    /// JOB, or JOB/INDICES for some of its tasks
    job: TaskRef,
    /// Only tasks that are pending, running, succeeded, failed or cancelled
    #[arg(long, value_name = "S", value_parser = filter::state)]
    state: Option<State>,
    /// List every task, not only the first 100, in a table for each 5,000
    #[arg(short, long)]
    all: bool,
}

pub async fn ps(global: &Global, args: &PsArgs) -> Outcome {
    let client = &global.connect().await?;
    let mut jobs = Vec::new();
    let mut if_none = "no unfinished jobs; `neap ps --all` lists the others";
    if let Some(mut filter) = args.filter.filter() {
        if_none = "no job matches";
        if !args.all && !filter.names_a_state() && filter.since.is_none() {
            filter.states = UNFINISHED.into();
            if_none = "no unfinished job matches; --all adds the others";
        }
        jobs = client.find_jobs(filter).await?;
    } else if args.jobs.is_empty() && args.all {
        if_none = "no jobs yet";
        jobs = client.all_jobs().await?;
    } else if args.jobs.is_empty() {
        jobs = client.jobs().await?;
    }
    for job in &args.jobs {
        jobs.push(client.job(job.clone()).await?);
    }
    if global.json {
        json(&json!({ "jobs": jobs }));
    } else if jobs.is_empty() {
        line(if_none);
    } else {
        table(
            ["ID", "NAME", "OWNER", "QUEUE", "STATE", "TASKS", "SUBMITTED", "TIME", "COMMAND", "WAITING"],
            jobs.iter().map(job_row),
        );
    }
    Ok(exit::DONE)
}

fn job_row(job: &JobView) -> [String; 10] {
    [
        job.id.to_string(),
        cell(job.name.as_ref()),
        job.owner.to_string(),
        job.queue.to_string(),
        job.state_in_words(),
        job.counts.to_string(),
        date(job.submitted),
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
    let job = if args.job.tasks.is_some() { args.job.resolve(client).await?.id.into() } else { args.job.job.clone() };
    let limit = Some(if args.all { TASKS_AT_A_TIME } else { TASKS_SHOWN });
    let mut filter = TaskFilter { tasks: args.job.tasks.clone(), state: args.state, limit, ..TaskFilter::default() };
    let mut listed = client.tasks(job, filter.clone()).await?;
    if global.json && args.all && listed.more {
        return Ok(print_all_as_json(client, listed, filter).await);
    }
    if global.json {
        print_job_as_json(&listed);
        return Ok(exit::DONE);
    }
    print_job(&listed.job);
    loop {
        line("");
        print_tasks(&listed);
        if !args.all || !listed.more {
            break;
        }
        listed = next_tasks(client, &listed, &mut filter).await?;
    }
    if listed.more {
        line(&format!("These are the first {TASKS_SHOWN}; --all lists the rest."));
    }
    Ok(exit::DONE)
}

async fn next_tasks(client: &Client, listed: &JobWithTasks, filter: &mut TaskFilter) -> Result<JobWithTasks, Refusal> {
    if let Some(last) = listed.tasks.last() {
        filter.from = last.index.next();
    }
    client.tasks(listed.job.id, filter.clone()).await
}

/// Prints the same object as [`print_job_as_json`], beginning with the tasks that have been `listed`.
/// A failure on the way becomes its field `error`, so that the output is still one object. Returns the exit status.
async fn print_all_as_json(client: &Client, mut listed: JobWithTasks, mut filter: TaskFilter) -> u8 {
    let job = to_json(&listed.job);
    let mut text = format!(r#"{},"tasks":["#, job.strip_suffix('}').expect("a job is an object"));
    let mut separator = "";
    loop {
        for task in &listed.tasks {
            text += separator;
            text += &to_json(task);
            separator = ",";
        }
        part_of_line(&take(&mut text));
        if !listed.more {
            line(r#"],"more":false}"#);
            return exit::DONE;
        }
        match next_tasks(client, &listed, &mut filter).await {
            Ok(next) => listed = next,
            Err(refusal) => {
                let failure = Failure::from(refusal);
                note(&failure.message);
                line(&format!(r#"],"more":true,"error":{}}}"#, to_json(&failure.as_json()["error"])));
                return failure.exit;
            }
        }
    }
}

fn print_job(job: &JobView) {
    let name = job.name.as_ref().map_or(String::new(), |name| format!(" ({name})"));
    line(&format!(
        "job {}{name} of {} in queue {}: {} ({})",
        job.id,
        job.owner,
        job.queue,
        job.state_in_words(),
        job.counts
    ));
    if let Some(command) = &job.command {
        line(&format!("command: {}", plain(command)));
    }
    if let (Some(image), Some(digest)) = (&job.image, &job.image_digest) {
        line(&format!("image: {} ({digest})", plain(image)));
    }
    if let Some(gang) = job.gang {
        let spread = if gang.spread { ", each on a node of its own" } else { "" };
        let launcher = if gang.launcher { "; only the first runs the command" } else { "" };
        line(&format!("gang: {}{spread}{launcher}", words::count(job.counts.total(), "member")));
    }
    if let Some(index) = job.failed_member {
        line(&format!("it failed because of how task {}/{index} ended", job.id));
    }
    line(&format!("size: {}{}", job.size, cell(hindsight(job).map(|advice| format!("; {advice}")))));
    line(&format!(
        "submitted: {}{}",
        date(job.submitted),
        cell(job.ended.map(|ended| format!("; ended: {}", date(ended))))
    ));
    if job.cpu_time > Millis(0) {
        line(&format!("CPU time: {}", rounded(job.cpu_time)));
    }
    let mut settings = JobChange::default();
    settings.priority = Some(job.priority).filter(|priority| *priority != 0);
    settings.time_limit = job.time_limit;
    settings.max_parallel = job.max_parallel.map(u32::from);
    if settings != JobChange::default() {
        line(&format!("settings: {settings}"));
    }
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
        line(&format!("waiting: {}", words::waiting(why)));
    }
    if let Some(held_back) = &job.held_back {
        line(&format!("{held_back:#}"));
    }
}

fn print_tasks(JobWithTasks { job, tasks, .. }: &JobWithTasks) {
    let header = [
        "INDEX", "STATE", "ATTEMPT", "NODE", "ADDRESS", "PID", "CLASS", "SIZE", "WANTED", "USE", "PEAK", "STARTED",
        "TIME", "CPU TIME", "LAST END", "LINE",
    ];
    table(header, tasks.iter().map(task_row));
    for task in tasks {
        if let Some(why) = &task.holdup {
            line(&format!("task {}/{}: {why}", job.id, task.index));
        }
    }
    let earlier = tasks.iter().flat_map(|task| task.earlier_attempts.iter().map(|attempt| attempt_row(task, attempt)));
    let earlier: Vec<_> = earlier.collect();
    if !earlier.is_empty() {
        line("\nearlier attempts:");
        table(["INDEX", "ATTEMPT", "NODE", "SIZE", "PEAK", "STARTED", "TIME", "CPU TIME", "END", "NOTE"], earlier);
    }
}

fn attempt_row(task: &TaskView, attempt: &AttemptView) -> [String; 10] {
    [
        task.index.to_string(),
        attempt.attempt.to_string(),
        cell(attempt.node.as_ref()),
        attempt.size.to_string(),
        cell(attempt.peak.as_ref()),
        cell(attempt.started.map(date)),
        cell(attempt.started.map(|started| span(started, Some(attempt.ended)))),
        rounded(attempt.cpu_time),
        attempt.end_in_words(),
        cell(attempt.note.as_ref()),
    ]
}

fn task_row(task: &TaskView) -> [String; 16] {
    let is_always_guaranteed = task.range.class == ClassChoice::Guaranteed && task.class == Class::Guaranteed;
    [
        task.index.to_string(),
        task.state_in_words(),
        if task.attempt == 0 { String::new() } else { task.attempt.to_string() },
        cell(task.node.as_ref()),
        cell(task.endpoint.as_ref().map(Endpoint::to_string)),
        cell(task.pid),
        if is_always_guaranteed { String::new() } else { task.class.to_string() },
        task.size.to_string(),
        if task.wanted == task.size { String::new() } else { task.wanted.to_string() },
        cell(task.used.as_ref()),
        cell(task.peak.as_ref()),
        cell(task.started.map(date)),
        cell(task.started.map(|started| span(started, task.ended))),
        cell(task.cpu_time.map(rounded)),
        cell(task.last_end()),
        cell(task.line.as_ref().map(|line| shorten(line, TaskView::LINE_BYTES_SHOWN))),
    ]
}
