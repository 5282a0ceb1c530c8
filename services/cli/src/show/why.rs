//! `neap why`.

use clap::Args;
use neap_client::Client;
use neap_messages::{
    JobId, State,
    admin::{Logs, TaskFilter},
    logs::Cursor,
    view::{JobView, TaskView},
};
use serde::Serialize;
use serde_json::json;

use crate::{
    failure::{Outcome, exit},
    flags::TaskRef,
    global::Global,
    print::{json, line, plain},
    words::{ending, hindsight, tally},
};

const TASKS_EXPLAINED: usize = 3;
const TAIL_BYTES: u64 = 2048;
const TAIL_LINES: usize = 10;

#[derive(Args)]
pub struct WhyArgs {
    /// JOB, or JOB/INDEX for one of its tasks
    job: TaskRef,
}

#[derive(Serialize)]
struct Explained {
    #[serde(flatten)]
    task: TaskView,
    message: String,
    /// The end of it.
    stderr: Option<String>,
}

pub async fn why(global: &Global, args: &WhyArgs) -> Outcome {
    let client = &global.connect().await?;
    let job = args.job.resolve(client).await?;
    // Of a large job, only the failures are worth a word each.
    let (tasks, is_single) = (args.job.tasks(), args.job.index.is_some() || job.counts.total() == 1);
    let filter = TaskFilter {
        tasks,
        state: (!is_single).then_some(State::Failed),
        limit: Some(TASKS_EXPLAINED),
        ..TaskFilter::default()
    };
    let listed = client.tasks(job.id, filter).await?;
    let job = listed.job;
    let mut tasks = Vec::new();
    for task in listed.tasks.into_iter().filter(|task| task.reason.is_some()) {
        let stderr = stderr_tail(client, job.id, &task).await;
        tasks.push(Explained { message: ending(job.id, &task), stderr, task });
    }
    let mut message = format!("job {}: {} ({})", job.id, job.state, tally(&job.counts));
    message.extend(job.note.iter().map(|note| format!("\n{note}")));
    message.extend(job.waiting.iter().map(|why| format!("\nwaiting: {why:#}")));
    let filter =
        TaskFilter { tasks: args.job.tasks(), held_up: true, limit: Some(TASKS_EXPLAINED), ..TaskFilter::default() };
    let held_up = client.tasks(job.id, filter).await?.tasks;
    for task in &held_up {
        let (index, size) = (task.index, &task.size);
        message.extend(task.holdup.iter().map(|why| format!("\ntask {}/{index} has {size}: {why}", job.id)));
    }
    message.extend(hindsight(&job).map(|advice| format!("\n{advice}")));
    if global.json {
        let JobView { id, state, waiting, .. } = job;
        let mut why = json!({ "id": id, "state": state, "message": message, "waiting": waiting });
        (why["tasks"], why["held_up"]) = (json!(tasks), json!(held_up));
        json(&why);
        return Ok(exit::DONE);
    }
    line(&message);
    for Explained { task, message, stderr } in tasks {
        let when = match task.node.filter(|_| task.state.is_final()) {
            Some(node) => format!("attempt {} on {node}", task.attempt),
            None => "an earlier attempt".into(),
        };
        line(&format!("{} [{when}]", plain(&message)));
        stderr
            .iter()
            .flat_map(|text| text.lines())
            .for_each(|text| line(&format!("  | {}", plain(&text.replace('\t', "    ")))));
    }
    if listed.more {
        line(&format!("`neap status {} --state failed` lists all {} that failed", job.id, job.counts.failed));
    }
    Ok(exit::DONE)
}

/// The explanation is still of use when the logs are out of reach, or are someone else's.
async fn stderr_tail(client: &Client, job: JobId, task: &TaskView) -> Option<String> {
    let still_running = task.state == State::Running && task.ended.is_none();
    let cursor = Cursor { tail: Some(TAIL_BYTES), ..Cursor::default() };
    let attempt = Some(task.attempt - u32::from(still_running));
    let output = client.ask_once(Logs { job: job.into(), index: task.index, attempt, cursor }).await.ok()?;
    let text = String::from_utf8_lossy(&output.stderr.bytes);
    let lines: Vec<&str> = text.lines().collect();
    Some(lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n"))
}
