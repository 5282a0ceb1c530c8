//! `neap retry`.

use clap::Args;
use neap_messages::{
    ClassChoice, Cpu, JobId, JobRef, Memory,
    resize::{SizeChange, Span},
    shorten,
    view::Waiting,
};

use crate::{
    failure::{Outcome, exit},
    global::Global,
    print, words,
};

const IDS_BYTES_SHOWN: usize = 200;

#[derive(Args)]
pub struct RetryArgs {
    job: JobRef,
    /// The failed tasks' new memory: a limit like 512M, or an elastic range like 64M..4G
    #[arg(long, value_name = "M", allow_hyphen_values = true)]
    mem: Option<Span<Memory>>,
    /// Their new CPU
    #[arg(long, value_name = "C", allow_hyphen_values = true)]
    cpu: Option<Span<Cpu>>,
    /// Their new class: guaranteed, opportunistic or any
    #[arg(long, value_name = "K")]
    class: Option<ClassChoice>,
}

/// Prints the job's id, as `submit` does.
pub async fn retry(global: &Global, args: &RetryArgs) -> Outcome {
    let client = &global.connect().await?;
    let size = SizeChange::new(args.cpu, args.mem).in_class(args.class);
    let retried = client.retry(args.job.clone(), size).await?;
    if global.json {
        print::json(&retried);
        return Ok(exit::DONE);
    }
    print::note(&format!("job {}: {} will run again", retried.id, words::count(retried.tasks, "failed task")));
    if !retried.dependents.is_empty() {
        let ids: Vec<String> = retried.dependents.iter().map(JobId::to_string).collect();
        print::note(&format!("these jobs wait for it: {}", shorten(&ids.join(", "), IDS_BYTES_SHOWN)));
    }
    // The retry has been made, so a failure to look at the job must not fail the command.
    match client.job(retried.id).await.ok().and_then(|job| job.waiting) {
        Some(Waiting::Suspended) => {
            print::warning(&format!("the job is suspended: run `neap continue {}`", retried.id))
        }
        Some(why) if why.is_stuck() => {
            print::warning(&format!("no node can run this job now, so it will wait ({why:#})"))
        }
        _ => {}
    }
    print::line(&retried.id.to_string());
    Ok(exit::DONE)
}
