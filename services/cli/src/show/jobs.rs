//! `neap ps` and `neap status`.

use clap::Args;
use neap_messages::{
    BadValue, Class, ClassChoice, JobRef, Millis, Reason, Refusal, State,
    admin::{Jobs, Status, TaskFilter, Wait},
    resize::Holdup,
    shorten,
    view::{JobView, TaskView},
};
use serde::Serialize;
use serde_json::json;

use super::{
    terminal::{json, line, plain, table},
    words::{cell, hindsight, signal_name, span, tally},
};
use crate::{
    client::Client,
    failure::{Outcome, exit},
    jobs::TaskRef,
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

pub async fn ps(client: &Client, args: &PsArgs) -> Outcome {
    let mut jobs = Vec::new();
    for job in &args.jobs {
        jobs.push(client.ask(Wait { job: job.clone(), wait: Millis(0) }).await?);
    }
    let mut next = args.jobs.is_empty().then(Default::default);
    while let Some(from) = next {
        let page = client.ask(Jobs { all: args.all, from }).await?;
        jobs.extend(page.jobs);
        next = page.next;
    }
    if client.json {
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

#[derive(Serialize)]
pub struct JobWithTasks {
    #[serde(flatten)]
    pub job: JobView,
    pub tasks: Vec<TaskView>,
    /// There are further tasks that were not listed.
    pub more: bool,
}

pub async fn job_with_tasks(
    client: &Client,
    mut job: JobRef,
    mut filter: TaskFilter,
    limit: usize,
) -> Result<JobWithTasks, Refusal> {
    let mut tasks = Vec::new();
    loop {
        filter.limit = Some(limit - tasks.len());
        let page = client.ask(Status { job, filter: filter.clone() }).await?;
        tasks.extend(page.tasks);
        match page.next {
            Some(next) if tasks.len() < limit => (job, filter.from) = (page.job.id.into(), next),
            next => return Ok(JobWithTasks { job: page.job, tasks, more: next.is_some() }),
        }
    }
}

pub async fn status(client: &Client, args: &StatusArgs) -> Outcome {
    let job = if args.job.index.is_some() { args.job.resolve(client).await?.id.into() } else { args.job.job.clone() };
    let filter = TaskFilter { tasks: args.job.tasks(), state: args.state, ..TaskFilter::default() };
    let listed = job_with_tasks(client, job, filter, if args.all { usize::MAX } else { TASKS_SHOWN }).await?;
    if client.json {
        json(&listed);
        return Ok(exit::DONE);
    }
    let JobWithTasks { job, tasks, more } = listed;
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
