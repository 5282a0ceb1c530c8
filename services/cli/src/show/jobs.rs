//! `neap ps` and `neap status`.

use clap::Args;
use neap_client::JobWithTasks;
use neap_messages::{
    BadValue, Class, ClassChoice, JobRef, Reason, State,
    admin::TaskFilter,
    resize::Holdup,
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
    words::{capabilities, cell, hindsight, signal_name, span, tally},
};

pub const TASKS_SHOWN: usize = 100;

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
        tally(&job.counts),
        span(job.submitted, job.ended),
        cell(job.command.as_ref().map(|command| shorten(command, 32))),
        cell(job.waiting.as_ref()),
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
    let JobWithTasks { job, tasks, more, .. } = listed;
    let name = job.name.as_ref().map_or(String::new(), |name| format!(" ({name})"));
    line(&format!(
        "job {}{name} of {} in queue {}: {} ({})",
        job.id,
        job.owner,
        job.queue,
        job.state,
        tally(&job.counts)
    ));
    job.command.as_ref().inspect(|command| line(&format!("command: {}", plain(command))));
    line(&format!("size: {}{}", job.size, cell(hindsight(&job).map(|advice| format!("; {advice}")))));
    if !job.requires.is_empty() {
        line(&format!("requires: {}", plain(&capabilities(&job.requires))));
    }
    job.note.inspect(|note| line(note));
    job.waiting.inspect(|why| line(&format!("waiting: {why:#}")));
    line("");
    let header = [
        "INDEX", "STATE", "ATTEMPT", "NODE", "PID", "CLASS", "SIZE", "WANTED", "USE", "PEAK", "TIME", "LAST END",
        "LINE",
    ];
    table(header, tasks.iter().map(task_row));
    for task in &tasks {
        task.holdup.iter().for_each(|why| line(&format!("task {}/{}: {why}", job.id, task.index)));
    }
    if more {
        line(&format!("These are the first {TASKS_SHOWN}; --all lists the rest."));
    }
    Ok(exit::DONE)
}

fn task_row(task: &TaskView) -> [String; 13] {
    let end = task.reason.map(|reason| match (reason, task.exit_code, task.signal) {
        (Reason::Exited, Some(code), _) => format!("exited {code}"),
        (Reason::Signalled, _, Some(signal)) => signal_name(signal),
        _ => reason.to_string(),
    });
    [
        task.index.to_string(),
        match (task.preempt_at, &task.holdup) {
            (Some(time), _) => format!("{} until {:.0}", task.state, time.0),
            (None, Some(Holdup::Room { pause: Some(_), .. } | Holdup::Queue { pause: Some(_), .. })) => {
                format!("{}, paused", task.state)
            }
            (None, _) => task.state.to_string(),
        },
        cell(Some(task.attempt).filter(|attempt| *attempt > 0)),
        cell(task.node.as_ref()),
        cell(task.pid),
        cell(
            Some(task.class).filter(|_| task.range.class != ClassChoice::Guaranteed || task.class != Class::Guaranteed),
        ),
        task.size.to_string(),
        cell(Some(&task.wanted).filter(|wanted| **wanted != task.size)),
        cell(task.used.as_ref()),
        cell(task.peak.as_ref()),
        cell(task.started.map(|started| span(started, task.ended))),
        cell(end),
        cell(task.line.as_ref().map(|line| shorten(line, 60))),
    ]
}
