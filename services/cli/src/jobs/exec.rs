//! `neap exec`: a further command inside a running task.

use clap::Args;
use neap_client::{
    Client, CommandOutput, OutputError, RemoteProcess, Sink,
    console::{Console, Wanted},
};
use neap_messages::{Attempt, Code, Signal, State, admin::TaskFilter, streams::ExecExit};
use neap_ops::Signals;
use tokio::select;

use super::{
    stdin,
    terminal::{self, Terminal},
};
use crate::{
    failure::{Failure, Outcome, exit},
    flags::TaskRef,
    global::Global,
    keyboard, print,
};

#[derive(Args)]
pub struct ExecArgs {
    /// JOB/INDEX, or JOB if it has only one running task
    task: TaskRef,
    /// The program and its arguments; no shell is involved
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<String>,
    /// Pass standard input on
    #[arg(short = 'i', long)]
    stdin: bool,
    /// Give the command a terminal; -it is for a shell
    #[arg(short = 't', long)]
    tty: bool,
}

pub async fn exec(global: &Global, args: &ExecArgs) -> Outcome {
    let client = &global.connect().await?;
    let attempt = running_attempt(client, &args.task).await?;
    if !args.stdin {
        stdin::warn_if_ignored("the command");
    }
    run_in(global, client, attempt, args.command.clone(), Wanted { input: args.stdin, terminal: args.tty }).await
}

/// Runs a command inside an attempt, passes its output on, and returns its exit code.
pub async fn run_in(
    global: &Global,
    client: &Client,
    attempt: Attempt,
    command: Vec<String>,
    wanted: Wanted,
) -> Outcome {
    // From here on a signal is held until there is a command to hang up on.
    let mut signals = Signals::new()?;
    keyboard::watch()?;
    let mut console = Console::open(wanted, false)?;
    let process = client.exec(attempt, command, wanted.live_input(), wanted.term()).await?;
    let terminal = Terminal { all_to_stderr: global.json, ..Terminal::plain() };
    let outcome = select! {
        exit = copy_output(&process, attempt, terminal) => exit.map(Ok),
        Err(refusal) = console.serve(&process) => Err(refusal.into()),
        signal = signals.next() => Ok(Err(signal)),
    };
    drop(console);
    _ = process.hang_up().await;
    match outcome {
        Ok(Ok(exit)) => Ok(conclude(global, attempt, &exit)),
        Ok(Err(signal)) => Ok(exit::killed_by(signal)),
        Err(error) => terminal::stopped(error),
    }
}

async fn running_attempt(client: &Client, task: &TaskRef) -> Result<Attempt, Failure> {
    let index = task.index()?;
    let job = task.resolve(client).await?;
    let filter =
        TaskFilter { tasks: task.tasks.clone(), state: Some(State::Running), limit: Some(1), ..TaskFilter::default() };
    let listed = client.tasks(job.id, filter).await?;
    let id = job.id;
    let problem = match (listed.tasks.first(), index) {
        (Some(task), _) if listed.more => {
            let problem = format!("job {id} has several running tasks: name one, like {id}/{}", task.index);
            return Err(Code::Ambiguous.because(problem).into());
        }
        (Some(task), _) => return Ok(Attempt { job: id, index: task.index, number: task.attempt }),
        (None, Some(index)) => format!("task {id}/{index} is not running: `neap why {id}/{index}` says more"),
        (None, None) => format!("job {id} has no running task: `neap why {id}` says more"),
    };
    Err(Code::Conflict.because(problem).into())
}

async fn copy_output(
    process: &RemoteProcess,
    attempt: Attempt,
    mut terminal: Terminal,
) -> Result<ExecExit, OutputError> {
    loop {
        match process.read().await? {
            CommandOutput::Bytes(bytes) => terminal.write(attempt.index, bytes).await?,
            CommandOutput::Exit(exit) => return Ok(exit),
        }
    }
}

fn conclude(global: &Global, Attempt { job, index, .. }: Attempt, ended: &ExecExit) -> u8 {
    if let Some(note) = &ended.note {
        print::note(note);
    } else if ended.signal == Some(rustix::process::Signal::KILL.as_raw()) {
        print::note(&format!(
            "the command was killed by SIGKILL. Its task may have ended, or the two may have run out of memory: see `neap why {job}/{index}`"
        ));
    } else if let Some(signal) = ended.signal {
        print::note(&format!("the command was killed by {}", Signal::describe(signal)));
    }
    if global.json {
        print::json(ended);
    }
    match (ended.code, ended.signal) {
        (_, Some(signal)) => exit::killed_by(signal as u8),
        (Some(code), None) => code as u8,
        (None, None) => exit::BROKEN,
    }
}
