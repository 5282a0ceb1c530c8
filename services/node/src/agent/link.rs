//! Reaching the keeper, and starting one if there is none.

use std::{ffi::OsString, fs::File, path::PathBuf, process::Stdio, sync::OnceLock, time::Duration};

use neap_keeper::{
    NodeDir, dir,
    fault::{Doing, Fault},
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{net::UnixStream, process::Command, time::sleep};
use tracing::warn;

/// How to start a keeper. Without one, the agent waits for something else to, such as systemd.
#[derive(Clone, Debug)]
pub struct KeeperCommand {
    pub program: PathBuf,
    pub args: Vec<OsString>,
}

/// The limit on open files with which the agent was started. A keeper gets it, and passes it on to the tasks.
static FIRST_OPEN_FILES: OnceLock<Rlimit> = OnceLock::new();

/// Each task may have connections to the agent, which the usual soft limit of 1,024 would not allow.
pub fn raise_open_files_limit() {
    let first = FIRST_OPEN_FILES.get_or_init(|| getrlimit(Resource::Nofile));
    _ = setrlimit(Resource::Nofile, Rlimit { current: first.maximum, ..*first });
}

/// Tries until it succeeds.
pub async fn connect(dir: &NodeDir, command: Option<&KeeperCommand>) -> UnixStream {
    let mut keeper: Option<tokio::process::Child> = None;
    let mut pause = Duration::from_millis(1);
    loop {
        match dir::connect(&dir.keeper_socket()) {
            Ok(socket) => {
                if let Some(mut keeper) = keeper {
                    tokio::spawn(async move { keeper.wait().await });
                }
                return socket;
            }
            Err(fault) if pause >= Duration::from_secs(1) => {
                warn!("waiting for the keeper, whose log is {}: {fault}", dir.keeper_log().display());
            }
            Err(_) => {}
        }
        if let Some(command) = command
            && keeper.as_mut().is_none_or(|keeper| !matches!(keeper.try_wait(), Ok(None)))
        {
            keeper = start(dir, command).inspect_err(|fault| warn!("{fault}")).ok();
        }
        sleep(pause).await;
        pause = pause.mul_f32(1.3).min(Duration::from_secs(2));
    }
}

fn start(dir: &NodeDir, KeeperCommand { program, args }: &KeeperCommand) -> Result<tokio::process::Child, Fault> {
    let log = File::options().create(true).append(true).open(dir.keeper_log()).at("open", &dir.keeper_log())?;
    // A process group of its own keeps a Ctrl-C that is meant for the agent away from it.
    let mut command = Command::new(program);
    command.args(args).process_group(0).stdin(Stdio::null()).stdout(Stdio::null()).stderr(log);
    if let Some(&limit) = FIRST_OPEN_FILES.get() {
        // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
        unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, limit)?)) };
    }
    command.spawn().at("run", program)
}
