//! Stopping a local cluster's processes, in an order that lets each say its last words.
//!
//! It goes by the files in the folder, so it also cleans up after a supervisor that was killed.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use procfs::process::Process;
use rustix::process::{Pid, Signal, kill_process};
use tokio::time::sleep;

use crate::{
    local_dir::LocalDir,
    pid_file::{self, holder},
};

const KILL_AFTER: Duration = Duration::from_secs(10);

/// A pid may have been given to another process since, so the command line must name this cluster's folder.
fn supervised(dir: &LocalDir, pid_file: &Path) -> Option<Pid> {
    let pid = pid_file::read(pid_file)?;
    let args = Process::new(pid.as_raw_pid()).and_then(|process| process.cmdline()).ok()?;
    args.windows(2).any(|pair| pair[0] == "--config" && Path::new(&pair[1]).starts_with(dir.root())).then_some(pid)
}

/// Each of these says whether there was anything to stop.
pub async fn stop(dir: &LocalDir) -> bool {
    let supervised = terminate(holder(&dir.pid_file("up")), Duration::MAX).await;
    // Whatever is left has no supervisor, unless an `up` has been waiting for its turn and has the lock by now.
    let lock = File::open(dir.pid_file("up")).ok().filter(|file| file.try_lock_shared().is_ok());
    supervised | (lock.is_some() && everything(dir).await)
}

pub async fn everything(dir: &LocalDir) -> bool {
    let holders = |kind| dir.nodes().iter().filter_map(|node| holder(&node.pid_file(kind))).collect::<Vec<_>>();
    // A keeper takes as long as its tasks' stop timeouts. Its agent then reports their ends, and exits by itself.
    let mut stopped = terminate(holders("keeper"), Duration::MAX).await;
    if stopped {
        wait(&holders("agent"), Duration::from_secs(3)).await;
    }
    stopped |= services(dir).await;
    // An agent that had no keeper may have started one meanwhile.
    stopped |= terminate(holders("keeper"), Duration::MAX).await;
    dir.nodes().iter().for_each(|node| _ = neap_node::keeper::clear_up(node));
    stopped
}

/// All but the keepers, whose containers run on.
pub async fn services(dir: &LocalDir) -> bool {
    let files = fs::read_dir(dir.run_file("")).into_iter().flatten().flatten().map(|entry| entry.path());
    let is_agent = |path: &PathBuf| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("node-"));
    let mut stopped = false;
    for stage in [files.filter(is_agent).collect(), vec![dir.pid_file("control")], vec![dir.pid_file("nats")]] {
        stopped |= terminate(stage.iter().filter_map(|file| supervised(dir, file)), KILL_AFTER).await;
        stage.iter().for_each(|file| _ = fs::remove_file(file));
    }
    _ = fs::remove_file(dir.credentials());
    stopped
}

async fn terminate(pids: impl IntoIterator<Item = Pid>, kill_after: Duration) -> bool {
    let pids: Vec<Pid> = pids.into_iter().collect();
    let signal = |pids: &[Pid], signal| pids.iter().for_each(|pid| _ = kill_process(*pid, signal));
    signal(&pids, Signal::TERM);
    signal(&pids, Signal::CONT);
    let left = wait(&pids, kill_after).await;
    signal(&left, Signal::KILL);
    wait(&left, KILL_AFTER).await;
    !pids.is_empty()
}

/// Returns those that are still alive at the deadline.
async fn wait(pids: &[Pid], limit: Duration) -> Vec<Pid> {
    let stat = |pid: &Pid| Process::new(pid.as_raw_pid()).and_then(|process| process.stat());
    let (mut alive, began) = (pids.to_vec(), Instant::now());
    loop {
        alive.retain(|pid| stat(pid).is_ok_and(|stat| stat.state != 'Z' || stat.num_threads > 1));
        if alive.is_empty() || began.elapsed() >= limit {
            return alive;
        }
        sleep(Duration::from_millis(3)).await;
    }
}
