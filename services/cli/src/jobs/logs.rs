//! `neap logs`.

use std::io;

use clap::Args;
use indicatif::ProgressBar;
use neap_client::{Client, Collector, Gap, OutputError, OutputReader, ReadMode, Sink};
use neap_messages::{JobId, TaskIndex, logs::Streams, view::JobView};
use serde_json::json;

use super::terminal::{self, Terminal};
use crate::{
    failure::{Outcome, exit},
    flags::TaskRef,
    global::Global,
    print,
};

#[derive(Args)]
pub struct LogsArgs {
    /// JOB/INDEX, or JOB for all its tasks
    task: TaskRef,
    /// Go on printing until it has ended
    #[arg(short, long)]
    follow: bool,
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
        let terminal = Terminal { bar: ProgressBar::hidden(), all_to_stderr: false, end_in_file: None };
        if let Err(error) = read(client, &job, args, terminal).await {
            return terminal::stopped(error);
        }
    }
    Ok(exit::DONE)
}

async fn read<S: Sink>(client: &Client, job: &JobView, args: &LogsArgs, sink: S) -> Result<S, OutputError> {
    let mode = if args.follow { ReadMode::Follow } else { ReadMode::Once };
    let mut reader = OutputReader::new(client, job.id, mode, sink);
    if let Some(task) = args.task.tasks() {
        reader = reader.only(task);
    } else if job.counts.total() > 1 {
        reader = reader.in_whole_lines();
    }
    reader.read_to_end().await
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
