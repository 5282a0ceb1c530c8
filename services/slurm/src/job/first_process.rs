//! A job's first process, whose end is the job's.

use std::{
    fs::File,
    future::Future,
    io::{self, Read},
    os::unix::process::CommandExt,
    path::Path,
    process::{self, Command},
    time::Duration,
};

use neap_messages::codec;
use tokio::{select, task::spawn_blocking, time::timeout};

use super::{
    Job, Status,
    folder::Process,
    signal::{self, Target},
};
use crate::{
    failure::{FAILED, Failure, Outcome},
    signals::{FOR_JOBS, Signals},
    step::streams::open_output,
    syntax::file_pattern,
};

/// neap warns only a task's first process. With this signal, which no job uses, it means the steps.
pub const WARN_STEPS: i32 = libc::SIGPWR;
/// A job that was made for one step fails if its `srun` has not started that step by then.
const STEP_STARTS_WITHIN: Duration = Duration::from_secs(60);

/// Opens the job's files, and becomes its script. It stays as the script's parent only to pass a warning on to the steps.
pub async fn run_script(arguments: &[String]) -> Outcome {
    let mut signals = Signals::catch(&[WARN_STEPS])?;
    let job = Job::expected().await?;
    let mut script = Command::new(job.folder.script());
    script.args(arguments).env_clear().envs(job.environment());
    script.envs(["SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "SLURM_GTIDS"].map(|name| (name, "0")));
    // From here on this process's own errors go to the job's file too.
    connect_files(&job)?;
    let cannot_run = |error: io::Error| {
        let hint = if error.kind() == io::ErrorKind::NotFound { "the interpreter after #!" } else { "the script" };
        Failure {
            exit: error.raw_os_error().map_or(FAILED, |number| number as u8),
            ..Failure::cannot(format!("run {hint}"), error)
        }
    };
    if job.request.step_warning.is_none() {
        job.folder.note_pid(Process::Script, process::id())?;
        return Err(cannot_run(script.env("SLURM_TASK_PID", process::id().to_string()).exec()));
    }
    // A signal to all the job's processes is the script's to answer.
    Signals::catch(&FOR_JOBS)?;
    let mut child = tokio::process::Command::from(script).spawn().map_err(cannot_run)?;
    job.folder.note_pid(Process::Script, child.id().unwrap_or_default())?;
    let status = warn_steps_until(&job, &mut signals, child.wait()).await?;
    Ok(Status::from(status).imitate())
}

fn connect_files(job: &Job) -> Result<(), Failure> {
    let request = &job.request;
    let path = |pattern: &str| match pattern {
        _ if pattern.eq_ignore_ascii_case("none") => "/dev/null".into(),
        _ => Path::new(&request.folder).join(file_pattern::expand(pattern, &job.pattern_values())),
    };
    let output_path = path(request.output_pattern());
    let output = open_output(&output_path, request.appends)?;
    let error = match request.error.as_deref().map(path) {
        Some(error_path) if error_path != output_path => open_output(&error_path, request.appends)?,
        _ => output.try_clone()?,
    };
    rustix::stdio::dup2_stdout(output).map_err(io::Error::from)?;
    rustix::stdio::dup2_stderr(error).map_err(io::Error::from)?;
    let input_path = path(request.input.as_deref().unwrap_or("none"));
    let input = File::open(&input_path).map_err(|error| Failure::cannot(format!("read {input_path:?}"), error))?;
    Ok(rustix::stdio::dup2_stdin(input).map_err(io::Error::from)?)
}

/// Keeps the room of a job that `srun` has made, and ends as its step does.
pub async fn hold_for_step() -> Outcome {
    let mut signals = Signals::catch(&[WARN_STEPS])?;
    Signals::catch(&[libc::SIGUSR1, libc::SIGUSR2])?;
    let job = Job::expected().await?;
    let path = job.folder.outcome()?;
    // Opening a FIFO waits for its other end.
    let opened = timeout(STEP_STARTS_WITHIN, spawn_blocking(|| File::open(path))).await;
    let opened = opened.map_err(|_| Failure::new("the srun that made this job has not started its step"))?;
    let mut outcome = opened.map_err(io::Error::from)??;
    let read = spawn_blocking(move || {
        let mut bytes = Vec::new();
        outcome.read_to_end(&mut bytes).map(|_| bytes)
    });
    let bytes = warn_steps_until(&job, &mut signals, read).await.map_err(io::Error::from)??;
    Ok(codec::decode(&bytes).unwrap_or(Status::Exited(FAILED)).imitate())
}

async fn warn_steps_until<T>(job: &Job, warnings: &mut Signals, end: impl Future<Output = T>) -> T {
    tokio::pin!(end);
    loop {
        select! {
            ended = &mut end => return ended,
            _ = warnings.next() => {
                if let Some(warning) = job.request.step_warning {
                    signal::to_steps(&job.folder, warning.number(), Target::Steps);
                }
            }
        }
    }
}
