//! `neap remote-shell`: what an MPI launcher calls in place of ssh, to run a command in a member of its own gang.

use std::{env, str::FromStr, time::Duration};

use clap::Args;
use neap_client::{Client, Patience, console::Wanted};
use neap_messages::{Attempt, Code, Indices, JobId, State, admin::TaskFilter, gang::MEMBER_HOST};
use rustix::{
    process::{Signal, getppid, kill_process},
    system::uname,
};
use tokio::time::sleep;

use super::{exec, member_shell};
use crate::{
    failure::{Failure, Outcome, exit},
    global::Global,
    print,
};

/// The members are told to start together, so one that is not running yet mostly is a moment later.
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct RemoteShellArgs {
    /// This is the member that was named, and HOST is the name of the caller's machine
    #[arg(long)]
    here: bool,
    /// A host from the gang's list
    host: String,
    /// As with ssh, the words are joined, and a shell reads them
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true, value_name = "CMD")]
    words: Vec<String>,
}

/// The program that a launcher starts on each host, and that starts the ranks there.
#[derive(Clone, Copy, PartialEq)]
pub enum Helper {
    OpenMpi,
    Mpich,
}

impl Helper {
    pub fn started_by(line: &str) -> Option<Self> {
        let mut words = line.split([' ', '/', '"']);
        words.find_map(|word| match word {
            "orted" | "prted" => Some(Self::OpenMpi),
            "hydra_pmi_proxy" => Some(Self::Mpich),
            _ => None,
        })
    }
}

pub async fn remote_shell(global: &Global, args: &RemoteShellArgs) -> Outcome {
    let line = args.words.join(" ");
    if args.here {
        return member_shell::run(&args.host, &line);
    }
    let outcome = run_in_member(global, &args.host, &line).await;
    if Helper::started_by(&line) == Some(Helper::Mpich) && !matches!(outcome, Ok(exit::DONE)) {
        print::note(&format!(
            "MPICH's hydra_pmi_proxy cannot be started in {}, which needs it at the same path",
            args.host
        ));
        // MPICH's launcher would wait for that helper for ever.
        if let Some(launcher) = getppid() {
            _ = kill_process(launcher, Signal::TERM);
        }
    }
    outcome
}

async fn run_in_member(global: &Global, host: &str, line: &str) -> Outcome {
    let job = JobId(variable("NEAP_JOB")?);
    // A large gang makes hundreds of these calls at once, so they queue. None should say so.
    let client = &global.target().connect().await?.with_patience(Patience::OUTAGE);
    let attempt = running_member(client, job, member_named(host)?).await?;
    // neap may be at another path on the member's node, which the member's own variable knows.
    let call_there = r#"exec "$NEAP_REMOTE_SHELL" --here "$@""#;
    let command = ["/bin/sh", "-c", call_there, "sh", &host_name(), line].map(String::from).to_vec();
    loop {
        let wanted = Wanted { input: false, terminal: false };
        match exec::run_in(global, client, attempt, command.clone(), wanted).await {
            // The node runs as many of the user's commands as it allows. A launcher's end within moments.
            Err(failure) if failure.is(Code::OverLimit) && Helper::started_by(line).is_some() => {
                sleep(ASK_AGAIN_AFTER).await;
            }
            outcome => return outcome,
        }
    }
}

pub fn host_name() -> String {
    uname().nodename().to_string_lossy().into_owned()
}

pub fn variable<T: FromStr>(name: &str) -> Result<T, Failure> {
    let value = env::var(name).ok().and_then(|value| value.parse().ok());
    value.ok_or_else(|| Failure::usage(format!("{name} is not set: this command is for the members of a gang")))
}

/// `None` stands for the first member.
fn member_named(host: &str) -> Result<Option<Indices>, Failure> {
    if variable::<String>("NEAP_GANG_ADDRESS")? == host {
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
