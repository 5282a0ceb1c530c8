//! `neap remote-shell`: what an MPI launcher calls in place of ssh, to run a command in a member of its own gang.

use std::{env, time::Duration};

use clap::Args;
use neap_client::Client;
use neap_messages::{Attempt, Code, Indices, JobId, State, admin::TaskFilter, gang::MEMBER_HOST};
use tokio::time::sleep;

use super::exec;
use crate::{
    failure::{Failure, Outcome},
    global::Global,
    live::Wanted,
};

/// The members are told to start together, so one that is not running yet mostly is a moment later.
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(50);

#[derive(Args)]
pub struct RemoteShellArgs {
    /// A host from the gang's list, and then the words of a shell command
    #[arg(last = true, required = true, num_args = 2.., value_name = "HOST CMD")]
    words: Vec<String>,
}

pub async fn remote_shell(global: &Global, args: &RemoteShellArgs) -> Outcome {
    let job = env::var("NEAP_JOB").ok().and_then(|job| job.parse().ok()).map(JobId);
    let job = job.ok_or_else(|| Failure::usage("this command is for the members of a gang"))?;
    let client = &global.connect().await?;
    let attempt = running_member(client, job, member_named(&args.words[0])?).await?;
    // As with ssh, the words are joined and a shell reads them.
    let command = vec!["/bin/sh".into(), "-c".into(), args.words[1..].join(" ")];
    exec::run_in(global, client, attempt, command, Wanted { input: false, terminal: false }).await
}

/// `None` stands for the first member.
fn member_named(host: &str) -> Result<Option<Indices>, Failure> {
    if env::var("NEAP_GANG_ADDRESS").is_ok_and(|address| address == host) {
        return Ok(None);
    }
    let index = host.strip_prefix(MEMBER_HOST).and_then(|index| index.parse().ok());
    let unknown = format!("{host:?} is no member of this gang: give the launcher no hosts, and it finds them itself");
    index.map(Some).ok_or_else(|| Failure::usage(unknown))
}

async fn running_member(client: &Client, job: JobId, tasks: Option<Indices>) -> Result<Attempt, Failure> {
    loop {
        let filter = TaskFilter { tasks: tasks.clone(), limit: Some(1), ..TaskFilter::default() };
        let Some(member) = client.tasks(job, filter).await?.tasks.pop() else {
            return Err(Code::NotFound.because(format!("job {job} has no such member")).into());
        };
        let is_on_a_node = member.endpoint.is_some();
        if !is_on_a_node {
            return Err(Code::Conflict.because(format!("member {job}/{} has ended", member.index)).into());
        }
        if member.state == State::Running {
            return Ok(Attempt { job, index: member.index, number: member.attempt });
        }
        sleep(ASK_AGAIN_AFTER).await;
    }
}
