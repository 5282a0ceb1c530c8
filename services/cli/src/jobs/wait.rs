//! `neap wait`.

use clap::Args;
use neap_messages::{JobRef, Millis, Refusal, State, admin::LONGEST_WAIT, view::JobView};
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use crate::{
    failure::{Failure, Outcome, exit},
    global::Global,
    print, words,
};

#[derive(Args)]
pub struct WaitArgs {
    #[arg(required = true, value_name = "JOB")]
    jobs: Vec<JobRef>,
    /// Give up after this long, with exit code 124; the jobs go on
    #[arg(long, value_name = "T")]
    timeout: Option<Millis>,
}

pub async fn wait(global: &Global, args: &WaitArgs) -> Outcome {
    let client = &global.connect().await?;
    let deadline = args.timeout.map(|timeout| (timeout, Instant::now() + timeout.duration()));
    let mut jobs = Vec::new();
    for job in &args.jobs {
        let look = client.job(job.clone());
        // Even `--timeout 0` has time for one look.
        let at_least = Instant::now() + LONGEST_WAIT.duration();
        jobs.push(before(deadline.map(|(timeout, deadline)| (timeout, deadline.max(at_least))), job, look).await?);
    }
    for job in jobs.iter_mut().filter(|job| !job.state.is_final()) {
        *job = before(deadline, &job.id.into(), client.wait(job.id)).await?;
    }
    if global.json {
        print::json(&json!({ "jobs": jobs }));
    }
    let unsuccessful = jobs.iter().filter(|job| job.state != State::Succeeded);
    let count = unsuccessful.map(|job| print::note(&words::verdict(job))).count();
    Ok(if count == 0 { exit::DONE } else { exit::FAILED })
}

async fn before(
    deadline: Option<(Millis, Instant)>,
    job: &JobRef,
    view: impl Future<Output = Result<JobView, Refusal>>,
) -> Result<JobView, Failure> {
    let Some((timeout, deadline)) = deadline else { return Ok(view.await?) };
    let late = |_| Failure::timeout(format!("job {job} has not ended after {timeout}"));
    Ok(timeout_at(deadline, view).await.map_err(late)??)
}
