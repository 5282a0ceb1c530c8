//! A process of the local cluster, which is started again whenever it dies.

use std::{
    ffi::OsString,
    path::PathBuf,
    process::{ExitStatus, Stdio},
    time::{Duration, Instant},
};

use tokio::{process::Command, time::sleep};

use crate::{error::Error, local_dir::LocalDir, private::write_private};

/// A process that lived at least this long is restarted at once.
const HEALTHY_LIFE: Duration = Duration::from_secs(1);
/// After each shorter life, the pause before the restart doubles, within these bounds.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub struct Child {
    dir: LocalDir,
    /// Its log and its pid file have this name.
    name: String,
    program: PathBuf,
    args: Vec<OsString>,
    /// These are added to the supervisor's own environment.
    variables: Vec<(&'static str, OsString)>,
}

impl Child {
    pub fn new(dir: &LocalDir, name: &str, program: PathBuf, args: Vec<OsString>) -> Self {
        Self { dir: dir.clone(), name: name.into(), program, args, variables: Vec::new() }
    }

    pub fn with_variable(mut self, name: &'static str, value: impl Into<OsString>) -> Self {
        self.variables.push((name, value.into()));
        self
    }

    /// Never returns. It calls `on_death` each time that the process has ended, or could not be started.
    pub async fn keep_running(self, on_death: impl Fn(Error)) {
        let mut pause = Duration::ZERO;
        loop {
            let began = Instant::now();
            match self.run_once().await {
                Ok(status) => on_death(self.describe_death(status)),
                Err(error) => on_death(error),
            }
            if began.elapsed() < HEALTHY_LIFE {
                pause = (2 * pause).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            } else {
                pause = Duration::ZERO;
            }
            sleep(pause).await;
        }
    }

    async fn run_once(&self) -> Result<ExitStatus, Error> {
        let mut command = Command::new(&self.program);
        command.args(&self.args).current_dir("/");
        // In a process group of its own, the child does not get the terminal's SIGINT, so the supervisor can stop the
        // children in order.
        command.process_group(0);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(self.dir.open_log(&self.name)?);
        command.env_remove("NEAP_URL").env_remove("NEAP_CREDS").env_remove("NEAP_CLUSTER");
        command.envs(self.variables.iter().cloned());
        let mut child = command.spawn().map_err(Error::io("run", &self.program))?;
        if let Err(error) = write_private(&self.dir.pid_file(&self.name), &format!("{}\n", child.id().unwrap_or(0))) {
            _ = child.kill().await;
            return Err(error);
        }
        child.wait().await.map_err(Error::io("wait for", &self.program))
    }

    fn describe_death(&self, status: ExitStatus) -> Error {
        let last_line = self.dir.last_log_line(&self.name).unwrap_or("none".into());
        Error::broken(format!("{} ended with {status}; its last words: {last_line}", self.name))
    }
}
