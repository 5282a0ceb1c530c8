//! `neap wait`.

use clap::Args;
use neap_messages::{
    JobId, JobRef, Millis, Refusal, State,
    admin::{LONGEST_WAIT, Wait},
    view::JobView,
};
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use crate::{
    client::Client,
    failure::{Failure, Outcome, exit},
    show,
};

#[derive(Args)]
pub struct WaitArgs {
    #[arg(required = true, value_name = "JOB")]
    jobs: Vec<JobRef>,
    /// Give up after this long, with exit code 124; the jobs go on
    #[arg(long, value_name = "T")]
    timeout: Option<Millis>,
}

pub async fn wait(client: &Client, args: &WaitArgs) -> Outcome {
    let deadline = args.timeout.map(|timeout| (timeout, Instant::now() + timeout.duration()));
    let mut jobs = Vec::new();
    for job in &args.jobs {
        jobs.push(client.ask(Wait { job: job.clone(), wait: Millis(0) }).await?);
    }
    for job in jobs.iter_mut().filter(|job| !job.state.is_final()) {
        let ended = until_ended(client, job.id);
        *job = match deadline {
            None => ended.await?,
            Some((timeout, deadline)) => {
                let late = |_| Failure::timeout(format!("job {} has not ended after {timeout}", job.id));
                timeout_at(deadline, ended).await.map_err(late)??
            }
        };
    }
    if client.json {
        show::json(&json!({ "jobs": jobs }));
    }
    let unsuccessful = jobs.iter().filter(|job| job.state != State::Succeeded);
    let count = unsuccessful.map(|job| show::note(&show::verdict(job))).count();
    Ok(if count == 0 { exit::DONE } else { exit::FAILED })
}

pub async fn until_ended(client: &Client, job: JobId) -> Result<JobView, Refusal> {
    loop {
        let view = client.keep_asking(Wait { job: job.into(), wait: LONGEST_WAIT }).await?;
        if view.state.is_final() {
            return Ok(view);
        }
    }
}
