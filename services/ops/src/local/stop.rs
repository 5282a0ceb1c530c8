//! Stopping a local cluster's processes, in an order that lets the ends of its tasks reach the journal.
//!
//! The processes are found by their pid files, so this also cleans up after a supervisor that was killed.

use std::{
    fs::{self, File},
    time::{Duration, Instant},
};

use procfs::process::Process;
use rustix::process::{Pid, Signal, kill_process};
use tokio::time::sleep;

use super::family::children_of;
use crate::{local_dir::LocalDir, pid_file::holder};

/// The time between SIGTERM and SIGKILL for a service.
const KILL_AFTER: Duration = Duration::from_secs(10);
/// How long an agent may take to report the last ends after its keeper has gone.
const LAST_REPORT_WITHIN: Duration = Duration::from_secs(3);
/// How long a supervisor may take to write its pid file again after someone has deleted it.
const PID_FILE_BACK_WITHIN: Duration = Duration::from_secs(10);
const POLL_EVERY: Duration = Duration::from_millis(3);

/// Stops the local cluster and its tasks, and returns whether there was anything to stop.
pub async fn stop(dir: &LocalDir) -> bool {
    if !dir.pid_file("up").exists() && has_processes(dir) {
        wait_for_pid_file(dir).await;
    }
    let mut stopped = terminate(holder(&dir.pid_file("up")), Duration::MAX).await;
    // Whatever is left has no supervisor, unless an `up` has been waiting for its turn and has the lock by now.
    if let Ok(lock) = File::open(dir.pid_file("up"))
        && lock.try_lock_shared().is_ok()
    {
        stopped |= everything(dir).await;
    }
    stopped
}

/// Whether NATS or a node runs from this folder. In a copy of a running cluster's folder, neither does.
fn has_processes(dir: &LocalDir) -> bool {
    dir.supervised("nats").is_some() || !dir.running_nodes().is_empty()
}

/// Waits for the supervisor to write its deleted pid file again. If none does, this leaves an empty file to lock.
async fn wait_for_pid_file(dir: &LocalDir) {
    let path = dir.pid_file("up");
    let began = Instant::now();
    while holder(&path).is_none() && has_processes(dir) {
        if began.elapsed() >= PID_FILE_BACK_WITHIN {
            _ = File::create_new(&path);
            return;
        }
        sleep(POLL_EVERY).await;
    }
}

/// Stops the keepers, with their tasks, and the services. It returns whether there was anything to stop.
pub async fn everything(dir: &LocalDir) -> bool {
    let holders = |kind| dir.nodes().iter().filter_map(|node| holder(&node.pid_file(kind))).collect::<Vec<_>>();
    // A keeper takes as long as its tasks' stop timeouts. Its agent then reports their ends, and exits by itself.
    let mut stopped = terminate(holders("keeper"), Duration::MAX).await;
    if stopped {
        wait(&holders("agent"), LAST_REPORT_WITHIN).await;
    }
    stopped |= services(dir).await;
    // An agent that had no keeper may have started one meanwhile.
    stopped |= terminate(holders("keeper"), Duration::MAX).await;
    for node in dir.nodes() {
        _ = neap_keeper::keeper::clear_up(&node);
    }
    stopped
}

/// Stops the agents, the control services and NATS, and returns whether any ran. The keepers and their tasks run on.
pub async fn services(dir: &LocalDir) -> bool {
    let mut agents = Vec::new();
    for file in dir.run_files() {
        let name = file.file_name().and_then(|name| name.to_str()?.strip_suffix(".pid"));
        if let Some(name) = name
            && name.starts_with("node-")
        {
            agents.push(name.to_owned());
        }
    }
    let mut stopped = terminate(agents.iter().filter_map(|name| dir.supervised(name)), KILL_AFTER).await;
    stopped |= terminate(dir.supervised("control"), KILL_AFTER).await;
    if let Some(nats) = dir.supervised("nats") {
        // `NEAP_NATS_SERVER` may name a script that has the server as its child.
        stopped |= terminate(children_of(&[nats]).into_iter().chain([nats]), KILL_AFTER).await;
    }
    for name in agents.iter().map(String::as_str).chain(["control", "nats"]) {
        _ = fs::remove_file(dir.pid_file(name));
    }
    _ = fs::remove_file(dir.credentials());
    stopped
}

/// Sends SIGTERM, and SIGKILL to those that are left after `kill_after`. It returns whether `pids` had any.
pub async fn terminate(pids: impl IntoIterator<Item = Pid>, kill_after: Duration) -> bool {
    let pids: Vec<Pid> = pids.into_iter().collect();
    for pid in &pids {
        _ = kill_process(*pid, Signal::TERM);
        // A stopped process handles SIGTERM only once it runs again.
        _ = kill_process(*pid, Signal::CONT);
    }
    let left = wait(&pids, kill_after).await;
    for pid in &left {
        _ = kill_process(*pid, Signal::KILL);
    }
    wait(&left, KILL_AFTER).await;
    !pids.is_empty()
}

/// Waits until the processes have ended, and returns those that are still alive after `limit`.
async fn wait(pids: &[Pid], limit: Duration) -> Vec<Pid> {
    let began = Instant::now();
    let mut alive = pids.to_vec();
    loop {
        alive.retain(|pid| is_alive(*pid));
        if alive.is_empty() || began.elapsed() >= limit {
            return alive;
        }
        sleep(POLL_EVERY).await;
    }
}

/// `/proc/PID/stat` shows a process as a zombie once its main thread has ended, although other threads may still run.
fn is_alive(pid: Pid) -> bool {
    let stat = Process::new(pid.as_raw_pid()).and_then(|process| process.stat());
    stat.is_ok_and(|stat| stat.state != 'Z' || stat.num_threads > 1)
}
