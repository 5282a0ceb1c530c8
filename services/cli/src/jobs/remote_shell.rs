//! `neap remote-shell`: what an MPI launcher calls in place of ssh, to run a command in a member of its own gang.

use std::{env, fs, io, os::unix::process::CommandExt, process::Command, str::FromStr, time::Duration};

use clap::Args;
use neap_client::Client;
use neap_messages::{Attempt, Code, Indices, JobId, State, admin::TaskFilter, gang::MEMBER_HOST};
use rustix::{
    process::{getegid, geteuid},
    system::{sethostname, uname},
};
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
    /// This is the member that was named, and HOST is the name of the caller's machine
    #[arg(long)]
    here: bool,
    /// A host from the gang's list
    host: String,
    /// As with ssh, the words are joined, and a shell reads them
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true, value_name = "CMD")]
    words: Vec<String>,
}

pub async fn remote_shell(global: &Global, args: &RemoteShellArgs) -> Outcome {
    let line = args.words.join(" ");
    if args.here {
        return run_here(&args.host, &line);
    }
    let job = JobId(variable("NEAP_JOB")?);
    let client = &global.connect().await?;
    let attempt = running_member(client, job, member_named(&args.host)?).await?;
    // neap may be at another path on the member's node, which the member's own variable knows.
    let call_there = r#"exec "$NEAP_REMOTE_SHELL" --here "$@""#;
    let command = ["/bin/sh", "-c", call_there, "sh", &host_name(), &line].map(String::from).to_vec();
    exec::run_in(global, client, attempt, command, Wanted { input: false, terminal: false }).await
}

/// Open MPI tells machines apart by their host names. Two of its daemons under one name share memory that they should not,
/// and crash or compute wrong sums. So a member on the same machine as an earlier one runs the command under another name.
fn run_here(callers_host_name: &str, line: &str) -> Outcome {
    let rank: usize = variable("NEAP_RANK")?;
    let hosts: String = variable("NEAP_GANG_HOSTS")?;
    let own_address: String = variable("NEAP_ADDRESS")?;
    let shares_address = hosts.split(',').take(rank).any(|address| address == own_address);
    if shares_address || (rank > 0 && host_name() == callers_host_name) {
        let name = format!("{MEMBER_HOST}{}", variable::<u32>("NEAP_INDEX")?);
        take_host_name(&name).map_err(|error| {
            Failure::broken(format!(
                "members that share a machine need host names of their own, and so root or user namespaces ({error}): \
                 give each a machine of its own, with --spread"
            ))
        })?;
    }
    let error = Command::new("/bin/sh").args(["-c", line]).exec();
    Err(Failure::broken(format!("cannot run /bin/sh: {error}")))
}

/// Changes the host name for this process and its children alone. It must have only one thread.
fn take_host_name(name: &str) -> io::Result<()> {
    let uid = geteuid();
    let gid = getegid();
    let user_namespace = if uid.is_root() { 0 } else { libc::CLONE_NEWUSER };
    // SAFETY: it takes only a number, and no open file or memory of this process depends on these namespaces.
    if unsafe { libc::unshare(libc::CLONE_NEWUTS | user_namespace) } < 0 {
        return Err(io::Error::last_os_error());
    }
    if !uid.is_root() {
        fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))?;
    }
    Ok(sethostname(name.as_bytes())?)
}

fn host_name() -> String {
    uname().nodename().to_string_lossy().into_owned()
}

fn variable<T: FromStr>(name: &str) -> Result<T, Failure> {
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
