//! Signalling a job's script or its steps. neap knows neither, so a command inside the job does it.

use std::{fmt, io::Write, str::FromStr};

use neap_client::{Client, CommandOutput, console::Wanted};
use neap_messages::Attempt;
use rustix::process::{Pid, Signal, kill_process};

use super::{
    SIGNAL, exec,
    folder::{Folder, Process},
    own_command,
};
use crate::failure::{DONE, Failure, Outcome};

#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    Script,
    Steps,
    Step(u32),
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "batch" => Ok(Self::Script),
            "steps" => Ok(Self::Steps),
            _ => text.parse().map(Self::Step).map_err(|_| format!("Invalid step id {text}")),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Script => f.write_str("batch"),
            Self::Steps => f.write_str("steps"),
            Self::Step(id) => id.fmt(f),
        }
    }
}

/// Runs outside the job. `attempt` is its first member.
pub async fn send(client: &Client, attempt: Attempt, signal: i32, target: &Target) -> Result<(), Failure> {
    let command = own_command(SIGNAL, &[signal.to_string(), target.to_string()])?;
    let process = exec(client, attempt, command, Wanted { input: false, terminal: false }).await?;
    let mut complaint = Vec::new();
    let exit = loop {
        match process.read().await? {
            CommandOutput::Bytes(bytes) => complaint.extend(bytes.stderr),
            CommandOutput::Exit(exit) => break exit,
        }
    };
    _ = process.hang_up().await;
    // The signal may have ended the job, and this command with it.
    if exit.code.is_none_or(|code| code == 0) {
        return Ok(());
    }
    Err(Failure::new(exit.note.unwrap_or_else(|| String::from_utf8_lossy(&complaint).trim().into())))
}

/// Runs inside the job.
pub fn deliver(arguments: &[String]) -> Outcome {
    let usage = || Failure::new("this command is only for scancel");
    let ([signal, target], Some(folder)) = (arguments, Folder::of_this_task()) else { return Err(usage()) };
    let signal = signal.parse().ok().and_then(Signal::from_named_raw).ok_or_else(usage)?;
    match target.parse().map_err(Failure::new)? {
        Target::Script => {
            let pid = folder.pid_of(Process::Script).and_then(Pid::from_raw);
            let pid = pid.ok_or_else(|| Failure::new("the job has no script that runs"))?;
            kill_process(pid, signal).map_err(|error| Failure::cannot("signal the script", error))?;
        }
        steps => to_steps(&folder, signal.as_raw(), steps),
    }
    Ok(DONE)
}

pub fn to_steps(folder: &Folder, signal: i32, target: Target) {
    for (id, mut fifo) in folder.running_steps() {
        if target == Target::Steps || target == Target::Step(id) {
            // The step may end at any moment.
            _ = fifo.write_all(&[signal as u8]);
        }
    }
}
