//! `neap cancel`.

use clap::Args;
use neap_messages::Refusal;
use serde_json::json;

use crate::{
    failure::{Outcome, exit},
    flags::TaskRef,
    global::Global,
    print, words,
};

#[derive(Args)]
pub struct CancelArgs {
    /// JOB/INDEX, or JOB for all its tasks
    #[arg(required = true, value_name = "TASK")]
    tasks: Vec<TaskRef>,
}

/// A mistake in one argument does not spare the others.
pub async fn cancel(global: &Global, args: &CancelArgs) -> Outcome {
    let client = &global.connect().await?;
    let (mut cancelled, mut refusals) = (Vec::new(), Vec::<Refusal>::new());
    for task in &args.tasks {
        match client.cancel(task.job.clone(), task.tasks()).await {
            Ok(done) => cancelled.push(done),
            Err(refusal) if refusal.code.is_outage() => return Err(refusal.into()),
            Err(refusal) => refusals.push(refusal),
        }
    }
    for done in cancelled.iter().filter(|_| !global.json) {
        print::line(&match done.tasks {
            0 => format!("job {}: nothing was left to cancel", done.id),
            tasks => format!("job {}: cancelled {}", done.id, words::count(tasks, "task")),
        });
    }
    if let Some(first) = refusals.first() {
        return Err(first.code.because(refusals.iter().map(Refusal::to_string).collect::<Vec<_>>().join("; ")).into());
    }
    if global.json {
        print::json(&json!({ "cancelled": cancelled }));
    }
    Ok(exit::DONE)
}
