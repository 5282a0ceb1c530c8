//! Starting the supervisor in the background.

use std::{
    ffi::OsString,
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use neap_messages::Code;

use super::{
    ready::{Ready, Started, wait_until_ready},
    scope,
    shape::Shape,
};
use crate::{error::Error, local_dir::LocalDir, program::this_program, target::Target};

const SLOW_START: Duration = Duration::from_secs(10);

/// Runs this program again with `args`, and waits until the cluster has started. Those arguments must make the program
/// call [`supervise`](super::supervise), and print a `Result<Started, Error>` as one line of JSON. If the start
/// is slow, `note` is told.
pub fn detach(dir: &LocalDir, shape: &Shape, args: &[OsString], note: fn(&str)) -> Result<Started, Error> {
    dir.create()?;
    let program = this_program()?;
    // On cgroup v2 the cluster can use this process's group only if this process is the first to leave it.
    let has_cgroup = neap_keeper::isolation::move_to_leaf_cgroup();
    let in_scope = if has_cgroup || shape.no_cgroups { None } else { scope::command(&program) };
    let mut command = in_scope.unwrap_or_else(|| Command::new(&program));
    command.args(args).env("NEAP_DIR", dir.root());
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(dir.open_log("up")?);
    let supervisor = command.spawn().map_err(Error::io("run", &program))?;
    let (sender, reports) = mpsc::channel();
    thread::spawn(move || sender.send(read_report(supervisor)));
    let mut report = reports.recv_timeout(SLOW_START);
    if matches!(report, Err(RecvTimeoutError::Timeout)) {
        note(&format!("the cluster is still starting; its logs are in {dir}/logs"));
        report = reports.recv().map_err(Into::into);
    }
    match report {
        Ok(Some(report)) => report,
        Ok(None) | Err(_) => Err(Error::broken(format!("the cluster did not start: see {}", dir.log("up").display()))),
    }
}

fn read_report(supervisor: Child) -> Option<Result<Started, Error>> {
    let line = BufReader::new(supervisor.stdout?).lines().next()?.ok()?;
    serde_json::from_str(&line).ok()
}

/// Waits until the cluster that already runs in `dir` is ready. It refuses if `wanted` asks for other options.
pub async fn join_running(dir: &LocalDir, wanted: &Shape) -> Result<Ready, Error> {
    let client = Target::default().connect().await?;
    let running = Shape::load(dir).unwrap_or_default();
    if *wanted != Shape::default() && *wanted != running {
        let problem = format!("a cluster with other options is running in {dir}: stop it with `neap down` first");
        return Err(Code::Conflict.because(problem).into());
    }
    wait_until_ready(&client, &running).await
}
