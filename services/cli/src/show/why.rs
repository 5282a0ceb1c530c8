//! `neap why`.

use clap::Args;
use neap_client::Client;
use neap_messages::{
    Indices, JobId, Memory, State,
    admin::{Logs, Status, TaskFilter},
    incidents::Incidents,
    logs::Cursor,
    planner::Misfit,
    resize::Axis,
    view::{JobView, TaskView, Waiting},
};
use serde::Serialize;
use serde_json::json;

use crate::{
    failure::{Outcome, exit},
    flags::TaskRef,
    global::Global,
    print::{json, line, plain},
    words::{self, count, hindsight},
};

const TASKS_EXPLAINED: usize = 3;
const TAIL_BYTES: u64 = 2048;
const TAIL_LINES: usize = 10;

#[derive(Args)]
pub struct WhyArgs {
    /// JOB, or JOB/INDICES for some of its tasks
    job: TaskRef,
}

#[derive(Serialize)]
struct Explained {
    #[serde(flatten)]
    task: TaskView,
    message: String,
    /// The last lines of its standard error.
    stderr: Option<String>,
}

pub async fn why(global: &Global, args: &WhyArgs) -> Outcome {
    let client = &global.connect().await?;
    let job = args.job.resolve(client).await?;
    let filter = TaskFilter { tasks: args.job.tasks.clone(), limit: Some(TASKS_EXPLAINED), ..TaskFilter::default() };
    // Of several tasks, only those that failed are explained.
    let is_single = args.job.is_single() || job.counts.total() == 1;
    let state = if is_single { None } else { Some(State::Failed) };
    // A gang's other members have only failed with the one that is the cause.
    let tasks = args.job.tasks.clone().or(job.failed_member.map(Indices::single));
    let listed = client.tasks(job.id, TaskFilter { state, tasks, ..filter.clone() }).await?;
    let job = listed.job;
    let mut tasks = Vec::new();
    for task in listed.tasks {
        // A task that never started has a note if it was cancelled because of another job.
        if task.reason.is_some() || task.note.is_some() {
            let stderr = stderr_tail(client, job.id, &task).await;
            tasks.push(Explained { message: task.ending(job.id), stderr, task });
        }
    }
    let page = client.ask(Status { job: job.id.into(), filter: TaskFilter { held_up: true, ..filter } }).await?;
    let held_up = page.tasks;
    let incidents = page.incidents.unwrap_or_default();
    let message = explain_job(&job, &held_up, &incidents);
    if global.json {
        json(&json!({
            "id": job.id,
            "state": job.state,
            "message": message,
            "waiting": job.waiting,
            "tasks": tasks,
            "held_up": held_up,
            "held_back": job.held_back,
            "incidents": incidents,
        }));
        return Ok(exit::DONE);
    }
    line(&message);
    if page.next.is_some() {
        line(&format!("`neap status {}` shows the other tasks that wait for another size", job.id));
    }
    for task in &tasks {
        print_task(task);
    }
    if listed.more {
        line(&format!("`neap status {} --state failed` lists all {} that failed", job.id, job.counts.failed));
    }
    Ok(exit::DONE)
}

/// `held_up` has the tasks that wait for another size.
fn explain_job(job: &JobView, held_up: &[TaskView], incidents: &Incidents) -> String {
    let mut lines = vec![format!("job {}: {} ({})", job.id, job.state_in_words(), job.counts)];
    if let Some(note) = &job.note {
        lines.push(note.clone());
    }
    if let Some(user) = &incidents.cancelled_by {
        let what = if job.counts.cancelled == job.counts.total() { "it was" } else { "tasks were" };
        lines.push(format!("{what} cancelled by {user}"));
    }
    if let Some(why) = &job.waiting {
        lines.push(format!("waiting: {}", words::waiting(why)));
    }
    lines.extend(why_that_much(job, incidents));
    if let Some(held_back) = &job.held_back {
        lines.push(format!("{held_back:#}"));
    }
    for task in held_up {
        if let Some(why) = &task.holdup {
            lines.push(format!("task {}/{} has {}: {why}", job.id, task.index, task.size));
        }
    }
    for failure in &incidents.launch_failures {
        lines.push(plain(&format!("it {failure}")));
    }
    let listed = incidents.latest_restarts.len() as u64;
    if listed > 0 {
        let which =
            if incidents.restarts > listed { format!(", of which the last {listed} were") } else { String::new() };
        lines.push(format!("it has had {}{which}:", count(incidents.restarts, "restart")));
        for earlier in &incidents.latest_restarts {
            lines.push(format!("  {}", plain(&earlier.ending(job.id))));
        }
    }
    if let Some(advice) = hindsight(job) {
        lines.push(advice);
    }
    lines.join("\n")
}

/// For a job that waits for other memory than the low end of its range, a sentence on why.
fn why_that_much(job: &JobView, incidents: &Incidents) -> Option<String> {
    let Some(Waiting::NoRoom { size, nodes, .. }) = &job.waiting else { return None };
    let top = job.size.mem().top();
    if nodes.iter().any(|nodes| nodes.misfit == Misfit::Promised) && job.size.max_mem.is_some() && top != Memory::OPEN {
        return Some(format!("its top is {top}. A node's services, holds and other promised tasks count against that"));
    }
    let kind = job.kind.as_ref().filter(|_| size.mem > job.size.least.mem && incidents.restarts == 0)?;
    Some(plain(&format!("that memory is what its kind, {kind:?}, has needed: `neap sizes forget` clears that")))
}

fn print_task(Explained { task, message, stderr }: &Explained) {
    let when = match &task.node {
        Some(node) if task.state.is_final() => format!(" [attempt {} on {node}]", task.attempt),
        _ if task.attempt == 0 => String::new(),
        _ => " [an earlier attempt]".into(),
    };
    line(&format!("{}{when}", plain(message)));
    for text in stderr.as_deref().unwrap_or_default().lines() {
        line(&format!("  | {}", plain(&text.replace('\t', "    "))));
    }
}

/// Returns `None` if the logs are out of reach or are someone else's. The explanation is of use without them.
async fn stderr_tail(client: &Client, job: JobId, task: &TaskView) -> Option<String> {
    let still_running = task.state == State::Running && task.ended.is_none();
    let cursor = Cursor { tail: Some(TAIL_BYTES), ..Cursor::default() };
    let attempt = Some(if still_running { task.attempt - 1 } else { task.attempt });
    let output = client.ask_once(Logs { job: job.into(), index: task.index, attempt, cursor }).await.ok()?;
    let text = String::from_utf8_lossy(&output.stderr.bytes);
    let lines: Vec<&str> = text.lines().collect();
    Some(lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n"))
}
