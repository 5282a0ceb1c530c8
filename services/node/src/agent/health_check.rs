//! Running the command with which a node checks its own health.

use std::{
    io,
    process::{ExitStatus, Stdio},
};

use actix::{Message, Recipient};
use neap_messages::Millis;
use rustix::{
    io::Errno,
    process::{Pid, Signal, kill_process_group},
};
use tokio::{
    io::AsyncReadExt,
    join,
    net::unix::pipe,
    process::{Child, Command},
    sync::watch,
    task::spawn_blocking,
    time::timeout,
};
use tracing::{info, warn};

/// The reason is looked for in this much of the end of the command's output.
const OUTPUT_KEPT: usize = 4096;

#[derive(Clone, Debug, PartialEq)]
pub struct HealthCheck {
    /// A line for `sh`.
    pub command: String,
    /// The time from the end of one run to the start of the next.
    pub every: Millis,
    pub timeout: Millis,
}

/// The result of one run. A failure is in the words that users see as the reason why the node is set aside.
pub struct Checked(pub Result<(), String>);

impl Message for Checked {
    type Result = ();
}

/// Runs the check that the node's file names, again and again, and at once when that changes.
pub async fn keep_checking(mut configured: watch::Receiver<Option<HealthCheck>>, agent: Recipient<Checked>) {
    let mut latest = Ok(());
    let mut report = |result: Result<(), String>| {
        match &result {
            Err(why) if result != latest => warn!("the node takes no tasks: {why}"),
            Ok(()) if result != latest => info!("the health check no longer fails"),
            Ok(()) | Err(_) => {}
        }
        latest = result.clone();
        agent.do_send(Checked(result));
    };
    loop {
        let check = configured.borrow_and_update().clone();
        let Some(check) = check else {
            report(Ok(()));
            if configured.changed().await.is_err() {
                return;
            }
            continue;
        };
        match run(&check, &mut report).await {
            Ok(()) => {}
            // An agent that is pid 1 reaps every child, so it can take the exit status away.
            Err(error) if Errno::from_io_error(&error) == Some(Errno::CHILD) => continue,
            Err(error) => report(Err(format!("its health check cannot be run: {error}"))),
        }
        if let Ok(Err(_agent_is_gone)) = timeout(check.every.duration(), configured.changed()).await {
            return;
        }
    }
}

async fn run(check: &HealthCheck, report: &mut impl FnMut(Result<(), String>)) -> io::Result<()> {
    let (mut shell, mut output) = start(&check.command).await?;
    let group = shell.id().and_then(|pid| Pid::from_raw(pid.cast_signed())).expect("a new child has a pid");
    let mut printed = Vec::new();
    let read = timeout(check.timeout.duration(), async {
        while let Ok(1..) = output.read_buf(&mut printed).await {
            printed.drain(..printed.len().saturating_sub(OUTPUT_KEPT));
        }
    });
    let wait = async {
        let ended = timeout(check.timeout.duration(), shell.wait()).await;
        _ = kill_process_group(group, Signal::KILL);
        ended
    };
    let (_, ended) = join!(read, wait);
    match ended {
        Ok(status) => report(judge(status?, &String::from_utf8_lossy(&printed))),
        Err(_) => {
            report(Err(format!("its health check did not end within {}", check.timeout)));
            // Behind a dead file server, even a killed process may stay. No more are started until it has gone.
            shell.wait().await?;
        }
    }
    Ok(())
}

/// Returns the shell, which leads a process group, and a pipe with both its stdout and its stderr.
async fn start(line: &str) -> io::Result<(Child, pipe::Receiver)> {
    let (reader, writer) = io::pipe()?;
    let mut command = Command::new("/bin/sh");
    command.args(["-c", line]).process_group(0).kill_on_drop(true);
    command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
    // The start waits for the disk, which the agent's own thread must not.
    let shell = spawn_blocking(move || command.spawn()).await??;
    Ok((shell, pipe::Receiver::from_owned_fd(reader.into())?))
}

fn judge(status: ExitStatus, printed: &str) -> Result<(), String> {
    if status.success() {
        return Ok(());
    }
    match printed.lines().map(str::trim).rfind(|line| !line.is_empty()) {
        Some(line) => Err(format!("its health check failed: {line}")),
        None => Err(format!("its health check failed ({status})")),
    }
}
