//! Reading single fields of a process's files in `/proc`.
//!
//! The `procfs` crate refuses a whole file that is not UTF-8. The kernel cuts a program's name at 15 bytes, even inside a
//! character, and puts that name into `status` and `stat`.

use std::{
    collections::BTreeMap,
    fs::{self, DirEntry},
    path::{Path, PathBuf},
    time::Duration,
};

use rustix::process::Pid;

use crate::clock::now;

/// Fields of `stat`, as proc_pid_stat(5) numbers them. The state is the first after the name.
const STATE_FIELD: usize = 3;
const PARENT_FIELD: usize = 4;
const FLAGS_FIELD: usize = 9;

/// A file such as `status`, with a `Name: value` on each line.
pub struct Fields(String);

impl Fields {
    /// `None` once the process has gone.
    pub fn read(pid: Pid, file: &str) -> Option<Self> {
        let bytes = fs::read(format!("/proc/{pid}/{file}")).ok()?;
        Some(Self(String::from_utf8_lossy(&bytes).into()))
    }

    fn value(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.split_whitespace().next())
    }

    /// A field that is given in kB.
    pub fn bytes(&self, name: &str) -> Option<u64> {
        Some(self.value(name)?.parse::<u64>().ok()? * 1024)
    }

    /// A set of signals, with a bit for each.
    pub fn mask(&self, name: &str) -> Option<u64> {
        u64::from_str_radix(self.value(name)?, 16).ok()
    }
}

/// Whether any of `most_threads` threads of these processes is running, or is waiting only for a CPU.
pub fn is_any_runnable(processes: &[Pid], most_threads: usize) -> bool {
    const LISTED_PER_READ: usize = 4;
    let threads: Vec<_> = processes
        .iter()
        .flat_map(threads_of)
        .take(LISTED_PER_READ * most_threads)
        .map(|thread| thread.path())
        .collect();
    // A program's first threads often only sleep, as a JVM's do, so each look begins at another.
    let first = now().mono.0.subsec_micros() as usize % threads.len().max(1);
    let is_runnable = |thread: &PathBuf| stat_field(thread, STATE_FIELD).is_some_and(|state| state == "R");
    threads[first..].iter().chain(&threads[..first]).take(most_threads).any(is_runnable)
}

/// How long a thread has had a CPU, and how long it has waited for one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CpuTimes {
    pub ran: Duration,
    pub waited: Duration,
}

/// The `schedstat` of the first `most_threads` threads of these processes, by the thread's folder.
pub fn cpu_times(processes: &[Pid], most_threads: usize) -> BTreeMap<PathBuf, CpuTimes> {
    let mut times = BTreeMap::new();
    for thread in processes.iter().flat_map(threads_of).take(most_threads) {
        let text = fs::read_to_string(thread.path().join("schedstat")).unwrap_or_default();
        let mut fields = text.split_whitespace().flat_map(str::parse).map(Duration::from_nanos);
        if let (Some(ran), Some(waited)) = (fields.next(), fields.next()) {
            times.insert(thread.path(), CpuTimes { ran, waited });
        }
    }
    times
}

fn threads_of(pid: &Pid) -> impl Iterator<Item = DirEntry> + use<> {
    fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten()
}

/// `None` once the process has gone.
pub fn parent_of(pid: Pid) -> Option<Pid> {
    Pid::from_raw(stat_field(format!("/proc/{pid}").as_ref(), PARENT_FIELD)?.parse().ok()?)
}

/// Whether the process has called `exec` since it was forked. `None` once it has gone.
pub fn has_execed(pid: Pid) -> Option<bool> {
    let flags: u32 = stat_field(format!("/proc/{pid}").as_ref(), FLAGS_FIELD)?.parse().ok()?;
    Some(flags & libc::PF_FORKNOEXEC as u32 == 0)
}

/// A field of `stat` that follows the name. The name is in brackets, and may itself contain them.
fn stat_field(process_or_thread: &Path, number: usize) -> Option<String> {
    let bytes = fs::read(process_or_thread.join("stat")).ok()?;
    let stat = String::from_utf8_lossy(&bytes);
    let (_, after_name) = stat.rsplit_once(')')?;
    after_name.split_whitespace().nth(number - STATE_FIELD).map(String::from)
}
