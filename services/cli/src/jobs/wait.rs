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
    /// The jobs, by id or name
    #[arg(required = true, value_name = "JOB")]
    jobs: Vec<JobRef>,
    /// Give up after this long, with exit code 124; the jobs go on
    #[arg(long, value_name = "T")]
    timeout: Option<Millis>,
}

pub async fn wait(global: &Global, args: &WaitArgs) -> Outcome {
    let client = &global.connect().await?;
    let deadline = Deadline { timeout: args.timeout, began: Instant::now() };
    let mut jobs = Vec::new();
    for job in &args.jobs {
        // Even `--timeout 0` has time for one look.
        jobs.push(deadline.limit(job, LONGEST_WAIT, client.job(job.clone())).await?);
    }
    for job in &mut jobs {
        if !job.state.is_final() {
            *job = deadline.limit(&job.id.into(), Millis(0), client.wait(job.id)).await?;
        }
    }
    if global.json {
        print::json(&json!({ "jobs": jobs }));
    }
    let mut code = exit::DONE;
    for job in &jobs {
        if job.state != State::Succeeded {
            print::note(&words::verdict(job));
            code = exit::FAILED;
        }
    }
    Ok(code)
}

struct Deadline {
    timeout: Option<Millis>,
    began: Instant,
}

impl Deadline {
    /// Gives `request` until the deadline, but no less time than `at_least`.
    async fn limit(
        &self,
        job: &JobRef,
        at_least: Millis,
        request: impl Future<Output = Result<JobView, Refusal>>,
    ) -> Result<JobView, Failure> {
        let Some(timeout) = self.timeout else { return Ok(request.await?) };
        let end = (self.began + timeout.duration()).max(Instant::now() + at_least.duration());
        match timeout_at(end, request).await {
            Ok(answer) => Ok(answer?),
            Err(_) => Err(Failure::timeout(format!("job {job} has not ended after {timeout}"))),
        }
    }
}
