//! `neap logs`.

use clap::Args;
use indicatif::ProgressBar;
use serde_json::json;

use super::{
    TaskRef,
    relay::{Mode, Relay, Sink, Stopped},
};
use crate::{
    client::Client,
    failure::{Outcome, exit},
    show,
};

#[derive(Args)]
pub struct LogsArgs {
    /// JOB/INDEX, or JOB for all its tasks
    task: TaskRef,
    /// Go on printing until it has ended
    #[arg(short, long)]
    follow: bool,
}

pub async fn logs(client: &Client, args: &LogsArgs) -> Outcome {
    let job = args.task.resolve(client).await?;
    let terminal = Sink::Terminal { bar: ProgressBar::hidden(), all_to_stderr: false };
    let mut relay = Relay {
        client,
        job: job.id,
        tasks: args.task.tasks(),
        mode: if args.follow { Mode::Follow } else { Mode::Once },
        whole_lines: args.task.index.is_none() && job.counts.total() > 1,
        sink: if client.json { Sink::Gather(Default::default()) } else { terminal },
        progress: Default::default(),
    };
    if let Err(stopped) = copy(&mut relay).await {
        return stopped.into_outcome();
    }
    if let Sink::Gather(tasks) = relay.sink {
        let tasks = tasks.iter().map(|(index, task)| {
            let (stdout, stderr) =
                (String::from_utf8_lossy(&task.text.stdout), String::from_utf8_lossy(&task.text.stderr));
            json!({ "index": index, "stdout": stdout, "stderr": stderr, "lost_bytes": task.lost })
        });
        show::json(&json!({ "id": job.id, "tasks": tasks.collect::<Vec<_>>() }));
    }
    Ok(exit::DONE)
}

async fn copy(relay: &mut Relay<'_>) -> Result<(), Stopped> {
    while !relay.pass().await?.complete && relay.mode == Mode::Follow {
        relay.rest().await?;
    }
    Ok(())
}
