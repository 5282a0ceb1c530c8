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
    threads[first..].iter().chain(&threads[..first]).take(most_threads).any(|thread| state(thread) == Some(b'R'))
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

/// The state follows the name, which is in brackets and may itself contain them.
fn state(thread: &Path) -> Option<u8> {
    let stat = fs::read(thread.join("stat")).ok()?;
    stat.get(stat.iter().rposition(|byte| *byte == b')')? + 2).copied()
}
