//! `neap logs`.

use std::io;

use clap::{Args, value_parser};
use neap_client::{Client, Collector, Gap, OutputError, OutputReader, ReadMode, Sink};
use neap_messages::{Code, Indices, JobId, Refusal, State, TaskIndex, admin::TaskFilter, logs::Streams, view::JobView};
use serde_json::json;

use super::terminal::{self, Terminal};
use crate::{
    failure::{Outcome, exit},
    flags::{TaskRef, filter},
    global::Global,
    print,
};

#[derive(Args)]
pub struct LogsArgs {
    /// JOB/INDICES, like 12/3 or 12/1-5,9, or JOB for all its tasks
    task: TaskRef,
    /// Go on printing until it has ended
    #[arg(short, long)]
    follow: bool,
    /// Print this attempt, and not the latest
    #[arg(long, value_name = "N", conflicts_with = "follow", value_parser = value_parser!(u32).range(1..))]
    attempt: Option<u32>,
    /// Only tasks that are now pending, running, succeeded, failed or cancelled
    #[arg(long, value_name = "S", value_parser = filter::state)]
    state: Option<State>,
    /// Only the last N lines that each task has written so far, of each stream
    #[arg(long, value_name = "N")]
    tail: Option<usize>,
    /// Begin each line with its task and a tab
    #[arg(long)]
    tag: bool,
}

pub async fn logs(global: &Global, args: &LogsArgs) -> Outcome {
    let client = &global.connect().await?;
    let job = args.task.resolve(client).await?;
    if global.json {
        match read(client, &job, args, JsonOutput::default()).await {
            Ok(JsonOutput(output)) => print_json(job.id, &output),
            Err(error) => return terminal::stopped(error),
        }
    } else {
        let terminal = Terminal { taggers: args.tag.then(|| terminal::taggers(job.id)), ..Terminal::plain() };
        if let Err(error) = read(client, &job, args, terminal).await {
            return terminal::stopped(error);
        }
    }
    Ok(exit::DONE)
}

async fn read<S: Sink>(client: &Client, job: &JobView, args: &LogsArgs, sink: S) -> Result<S, OutputError> {
    let mode = if args.follow { ReadMode::Follow } else { ReadMode::Once };
    let mut reader = OutputReader::new(client, job.id, mode, sink);
    if let Some(tasks) = wanted_tasks(client, job, args).await? {
        reader = reader.only(tasks);
    }
    if args.tag || (job.counts.total() > 1 && !args.task.is_single()) {
        reader = reader.in_whole_lines();
    }
    if let Some(attempt) = args.attempt {
        reader = reader.of_attempt(attempt);
    }
    if let Some(lines) = args.tail {
        reader = reader.last_lines(lines);
    }
    reader.read_to_end().await
}

/// `None` is all the job's tasks. A state is looked at once, so that `-f` follows a task that then leaves it.
async fn wanted_tasks(client: &Client, job: &JobView, args: &LogsArgs) -> Result<Option<Indices>, Refusal> {
    if args.state.is_none() && args.attempt.is_none() {
        return Ok(args.task.tasks.clone());
    }
    let filter = TaskFilter { tasks: args.task.tasks.clone(), state: args.state, ..TaskFilter::default() };
    let mut tasks = client.tasks(job.id, filter).await?.tasks;
    if let Some(attempt) = args.attempt {
        tasks.retain(|task| task.attempt >= attempt);
        if tasks.is_empty() {
            return Err(
                Code::NotFound.because(format!("none of those tasks of job {} has had an attempt {attempt}", job.id))
            );
        }
    }
    if let Some(state) = args.state
        && tasks.is_empty()
    {
        print::note(&format!("none of those tasks of job {} is in the state {state} at present", job.id));
    }
    Ok(Some(tasks.iter().map(|task| task.index).collect()))
}

/// Collects the output for one JSON object, but warns of a gap at once.
#[derive(Default)]
struct JsonOutput(Collector);

impl Sink for JsonOutput {
    async fn write(&mut self, index: TaskIndex, bytes: Streams<Vec<u8>>) -> io::Result<()> {
        self.0.write(index, bytes).await
    }

    fn gap(&mut self, gap: Gap) {
        print::note(&gap.to_string());
        self.0.gap(gap);
    }
}

fn print_json(job: JobId, output: &Collector) {
    let mut tasks = Vec::new();
    for (index, task) in &output.tasks {
        let stdout = String::from_utf8_lossy(&task.stdout);
        let stderr = String::from_utf8_lossy(&task.stderr);
        tasks.push(json!({ "index": index, "stdout": stdout, "stderr": stderr, "lost_bytes": task.lost_bytes }));
    }
    print::json(&json!({ "id": job, "tasks": tasks }));
}
