//! `srun`. Inside a job it runs a [step](crate::step). Outside, it makes a job for its step, and runs that there.

use std::{
    env,
    io::{self, IsTerminal},
    time::{Duration, Instant},
};

use clap::{CommandFactory, Parser};
use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use neap_client::{
    Client, CommandOutput, Patience, RemoteProcess,
    console::{Console, Wanted},
};
use neap_messages::{Attempt, JobId, State, admin::TaskFilter, streams::ExecExit, view::TaskView};
use tokio::{io::AsyncWriteExt, select, time::timeout};

use crate::{
    cluster,
    failure::{DONE, FAILED, Failure, Outcome, killed_by},
    job::{self, Job, signal::Target},
    options::{self, JobOptions, foreign::Foreign},
    pause::Pause,
    print,
    records::JobState,
    request::{self, Request},
    signals::{FOR_JOBS, Signals},
    step,
    submit::{Work, submit},
    syntax::job_id::Selection,
};

/// A shorter wait is not worth reporting.
const REPORT_WAIT_AFTER: Duration = Duration::from_secs(1);
/// A job ends with its step. It is cancelled if it has not by then.
const JOB_ENDS_WITHIN: Duration = Duration::from_secs(10);

const VARIABLES: [(&str, &str); 13] = [
    ("SLURM_EXPORT_ENV", "--export="),
    ("SLURM_KILL_BAD_EXIT", "--kill-on-bad-exit="),
    ("SLURM_LABELIO", "--label"),
    ("SLURM_MPI_TYPE", "--mpi="),
    ("SLURM_OPEN_MODE", "--open-mode="),
    ("SLURM_OVERCOMMIT", "--overcommit"),
    ("SLURM_OVERLAP", "--overlap"),
    ("SLURM_STDERRMODE", "--error="),
    ("SLURM_STDINMODE", "--input="),
    ("SLURM_STDOUTMODE", "--output="),
    ("SLURM_UNBUFFEREDIO", "--unbuffered"),
    ("SRUN_CPUS_PER_TASK", "--cpus-per-task="),
    ("SRUN_EXPORT_ENV", "--export="),
];

const VARIABLES_OUTSIDE_JOBS: [(&str, &str); 10] = [
    ("SLURM_ACCOUNT", "--account="),
    ("SLURM_GPUS", "--gpus="),
    ("SLURM_GRES", "--gres="),
    ("SLURM_JOB_NAME", "--job-name="),
    ("SLURM_MEM_PER_NODE", "--mem="),
    ("SLURM_NNODES", "--nodes="),
    ("SLURM_NTASKS", "--ntasks="),
    ("SLURM_NTASKS_PER_NODE", "--ntasks-per-node="),
    ("SLURM_PARTITION", "--partition="),
    ("SLURM_TIMELIMIT", "--time="),
];

/// Run a command as the tasks of a step, in this job or in a new one.
#[derive(Parser)]
#[command(name = "srun")]
pub struct Arguments {
    #[command(flatten)]
    pub job: JobOptions,
    /// Begin each line of output with its task's number
    #[arg(short, long)]
    pub label: bool,
    /// Pass output on without waiting for the end of a line
    #[arg(short, long)]
    pub unbuffered: bool,
    /// End all tasks when one fails
    #[arg(short = 'K', long, num_args = 0..=1, require_equals = true, default_missing_value = "1")]
    pub kill_on_bad_exit: Option<u8>,
    /// End all tasks this many seconds after the first has ended
    #[arg(short = 'W', long)]
    pub wait: Option<u32>,
    /// With none, the tasks get no PMI
    #[arg(long, value_parser = ["none", "pmi2", "pmix", "pmix_v2", "pmix_v3", "pmix_v4", "pmix_v5"])]
    pub mpi: Option<String>,
    /// Share the CPUs of the job's other steps
    #[arg(long)]
    pub overlap: bool,
    /// Begin with this node of the job, counted from 0
    #[arg(short, long)]
    pub relative: Option<u32>,
    /// Give the one task a terminal
    #[arg(long)]
    pub pty: bool,
    /// Run the step in this job of yours
    #[arg(long)]
    pub jobid: Option<Selection>,
    /// The program and its arguments
    #[arg(trailing_var_arg = true, required = true)]
    pub command: Vec<String>,
}

impl Arguments {
    pub fn read(command_line: &[String]) -> Result<(Self, Foreign), Failure> {
        let mut arguments = options::from_variables(&VARIABLES);
        // Inside a job these describe the job, and only fill in what a step leaves open.
        if env::var_os("SLURM_JOB_ID").is_none() && env::var_os(request::VARIABLE).is_none() {
            arguments.extend(options::from_variables(&VARIABLES_OUTSIDE_JOBS));
        }
        // getopt takes the optional value of a letter without an equals sign, and clap does not.
        for word in command_line {
            arguments.push(if ["-K0", "-K1"].contains(&word.as_str()) {
                word.replace('K', "K=")
            } else {
                word.clone()
            });
        }
        let (mut parsed, foreign): (Self, _) = options::parse(Self::command(), &arguments)?;
        parsed.command = command_line[command_line.len() - parsed.command.len()..].to_vec();
        if parsed.command.iter().any(|word| word == ":") {
            return Err(options::foreign::heterogeneous_job());
        }
        Ok((parsed, foreign))
    }
}

pub async fn run(command_line: &[String]) -> Outcome {
    let (arguments, foreign) = Arguments::read(command_line)?;
    if arguments.job.quiet {
        print::be_quiet();
    }
    foreign.check()?;
    if let Some(job) = Job::current().await?
        && arguments.jobid.as_ref().is_none_or(|named| job.is(named))
    {
        return Ok(step::run(&job, &arguments).await?.exit_code());
    }
    let client = &cluster::connect().await?.with_patience(Patience::OUTAGE);
    // From here on a signal is held until there is a job to cancel.
    let mut signals = Signals::catch(&FOR_JOBS)?;
    if let Some(named) = &arguments.jobid {
        let attempt = running_attempt(client, named).await?;
        let command = job::own_command(job::EXTRA_STEP, command_line)?;
        return select! {
            outcome = attach(client, attempt, command, &arguments) => outcome,
            signal = signals.next() => Ok(killed_by(signal)),
        };
    }
    let Some(id) = submit(client, &arguments.job, &Work::Step(arguments.command.clone())).await? else {
        return Ok(DONE);
    };
    let outcome = select! {
        outcome = run_in_own_job(client, id, command_line, &arguments) => outcome,
        signal = pass_signals_on(client, id, &mut signals) => Ok(killed_by(signal)),
    };
    client.cancel(id, None).await?;
    outcome
}

async fn run_in_own_job(client: &Client, id: JobId, command_line: &[String], arguments: &Arguments) -> Outcome {
    let attempt = wait_for_start(client, id).await?;
    let outcome = attach(client, attempt, job::own_command(job::ONLY_STEP, command_line)?, arguments).await;
    if outcome.is_ok() {
        _ = timeout(JOB_ENDS_WITHIN, client.wait(id)).await;
    }
    let Some(task) = first_task(client, id).await? else { return outcome };
    let state = JobState::of(task.state, Some(&task), None);
    if state.is_final() && !matches!(state, JobState::Completed | JobState::Failed) {
        print::error(&format!("job {id} has ended as {}: `neap why {id}` says more", state.name()));
        return outcome.map(|code| code.max(FAILED));
    }
    outcome
}

/// Returns the first signal that is meant to end `srun`. The others are for its tasks.
async fn pass_signals_on(client: &Client, id: JobId, signals: &mut Signals) -> i32 {
    loop {
        let signal = signals.next().await;
        if [SIGHUP, SIGINT, SIGQUIT, SIGTERM].contains(&signal) {
            return signal;
        }
        if let Ok(Some(task)) = first_task(client, id).await {
            _ = job::signal::send(client, attempt_of(id, &task), signal, &Target::Steps).await;
        }
    }
}

async fn first_task(client: &Client, id: JobId) -> Result<Option<TaskView>, Failure> {
    Ok(client.tasks(id, TaskFilter { limit: Some(1), ..TaskFilter::default() }).await?.tasks.pop())
}

fn attempt_of(job: JobId, task: &TaskView) -> Attempt {
    Attempt { job, index: task.index, number: task.attempt }
}

async fn wait_for_start(client: &Client, id: JobId) -> Result<Attempt, Failure> {
    let began = Instant::now();
    let mut pause = Pause::default();
    let mut has_reported = false;
    loop {
        let task = first_task(client, id).await?.ok_or_else(|| Failure::new(format!("job {id} has no task")))?;
        if task.state.is_final() {
            let cause = task.note.unwrap_or_else(|| format!("`neap why {id}` says more"));
            return Err(Failure::new(format!("job {id} has ended before its step could start: {cause}")));
        }
        if task.state == State::Running && !task.suspended {
            if has_reported {
                print::note(&format!("job {id} has been allocated resources"));
            }
            return Ok(attempt_of(id, &task));
        }
        if !has_reported && began.elapsed() > REPORT_WAIT_AFTER {
            print::note(&format!("job {id} queued and waiting for resources"));
            has_reported = true;
        }
        pause.take().await;
    }
}

async fn running_attempt(client: &Client, named: &Selection) -> Result<Attempt, Failure> {
    let filter =
        TaskFilter { tasks: named.tasks.clone(), state: Some(State::Running), limit: Some(1), ..TaskFilter::default() };
    let listed = client.tasks(named.job, filter).await?;
    let id = named.job;
    let request = Request::of(&listed.job);
    match listed.tasks.first() {
        _ if !request.is_stored() => {
            Err(Failure::new(format!("job {id} is not yours, or not from sbatch: try `neap exec`")))
        }
        Some(task) if listed.more && request.is_array => {
            Err(Failure::new(format!("name one task, like {id}_{}", task.index)))
        }
        Some(task) => Ok(attempt_of(id, task)),
        None => Err(Failure::new(format!("job {id} is not running"))),
    }
}

/// Runs `command` in the job, and connects this process's streams to it.
async fn attach(client: &Client, attempt: Attempt, command: Vec<String>, arguments: &Arguments) -> Outcome {
    // A process in the background that reads its terminal would be stopped.
    let is_in_background =
        io::stdin().is_terminal() && rustix::termios::tcgetpgrp(io::stdin()) != Ok(rustix::process::getpgrp());
    let takes_input = step::streams::reads_own_input(arguments) && !is_in_background;
    let wanted = Wanted { input: takes_input, terminal: arguments.pty };
    let process = job::exec(client, attempt, command, wanted).await?;
    let mut console = Console::open(wanted, false)?;
    let exit = select! {
        exit = copy_output(&process) => exit,
        Err(refusal) = console.serve(&process) => Err(refusal.into()),
    };
    drop(console);
    _ = process.hang_up().await;
    match exit? {
        ExecExit { note: Some(note), .. } => Err(Failure::new(note)),
        ExecExit { signal: Some(signal), .. } => Ok(killed_by(signal)),
        ExecExit { code, .. } => Ok(code.map_or(FAILED, |code| code as u8)),
    }
}

async fn copy_output(process: &RemoteProcess) -> Result<ExecExit, Failure> {
    let (mut stdout, mut stderr) = (tokio::io::stdout(), tokio::io::stderr());
    loop {
        let bytes = match process.read().await? {
            CommandOutput::Bytes(bytes) => bytes,
            CommandOutput::Exit(exit) => return Ok(exit),
        };
        let written = async {
            stdout.write_all(&bytes.stdout).await?;
            stdout.flush().await?;
            stderr.write_all(&bytes.stderr).await?;
            stderr.flush().await
        };
        match written.await {
            Ok(()) => {}
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                return Ok(ExecExit::new(None, Some(libc::SIGPIPE), None));
            }
            Err(error) => return Err(Failure::cannot("write the output", error)),
        }
    }
}
