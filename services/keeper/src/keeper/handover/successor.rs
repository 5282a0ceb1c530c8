//! Finding out what the file at the keeper's path can do. This runs on a worker thread.

use std::{
    io::{self, Read},
    process::{Command, Stdio},
    time::Duration,
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tracing::{info, warn};

use super::{Invocation, Trigger, invocation::in_memory, state::State};
use crate::{
    fault::{Doing, Fault},
    program::FileId,
};

/// What `--check-handover` prints if the program can take the state.
const CONSENT: &str = "can take over";
const ANSWER_WITHIN: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: usize = 256;

#[derive(Clone, Copy)]
pub struct Successor {
    pub(super) file: FileId,
    pub(super) ability: Ability,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ability {
    TakesOver,
    /// It is a neap, but cannot read this keeper's state.
    StartsAfresh,
}

/// The successor's side: reads a keeper's state from standard input, and says whether this program can take it.
pub fn check_handover() -> Result<(), Fault> {
    State::read(io::stdin()).doing("take over from that keeper")?;
    println!("{CONSENT}");
    Ok(())
}

/// `None` if the keeper is to stay as it is.
pub(super) fn examine(invocation: &Invocation, state: &[u8], trigger: Trigger) -> Option<Successor> {
    match try_examine(invocation, state, trigger).at("hand over to", invocation.program()) {
        Ok(successor) => successor,
        Err(fault) => {
            warn!("{fault}; this keeper carries on");
            None
        }
    }
}

fn try_examine(invocation: &Invocation, state: &[u8], trigger: Trigger) -> io::Result<Option<Successor>> {
    let program = invocation.program();
    let file = FileId::at(program)?;
    if trigger == Trigger::NewAgent && file == FileId::running()? {
        return Ok(None);
    }
    if answer_of(invocation.command().arg("--check-handover").stdin(in_memory(state)?))? == CONSENT {
        info!("handing over to {}", program.display());
        return Ok(Some(Successor { file, ability: Ability::TakesOver }));
    }
    let version = answer_of(Command::new(program).arg("--version").stdin(Stdio::null()))?;
    if !version.starts_with("neap ") {
        return Err(io::Error::other("that file is not a working neap"));
    }
    info!("{} is {version}, which cannot take over running tasks; it starts once there are none", program.display());
    Ok(Some(Successor { file, ability: Ability::StartsAfresh }))
}

/// The line that a command prints. Its exit code is not known here, since the main thread reaps every child.
#[allow(clippy::zombie_processes, reason = "the main thread reaps it")]
fn answer_of(command: &mut Command) -> io::Result<String> {
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let mut stdout = child.stdout.take().expect("it is piped");
    let patience = Timespec::try_from(ANSWER_WITHIN).map_err(io::Error::other)?;
    if poll(&mut [PollFd::new(&stdout, PollFlags::IN)], Some(&patience))? == 0 {
        _ = child.kill();
        return Err(io::Error::other("that program does not answer"));
    }
    let mut answer = [0; MAX_ANSWER_BYTES];
    let length = stdout.read(&mut answer)?;
    Ok(String::from_utf8_lossy(&answer[..length]).trim().into())
}
