//! The memory of a tree of processes, with each shared page counted once.
//!
//! RSS is cheap to read, but counts a page once for each process that shares it, as forked workers do. PSS is exact, but
//! the kernel walks the page tables for it. So PSS is read from time to time, and RSS gives the change in between.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use rustix::process::Pid;

use crate::{
    clock::thread_cpu_time,
    proc_file::{self, Fields},
};

/// PSS is read again after this many times the CPU time of the last reading. By the wall clock, a reading on a busy
/// machine takes far longer than it costs.
const REST_FACTOR: u32 = 20;
const SHORTEST_REST: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct TreeMemory {
    /// For each process, how much of its RSS is counted with other processes.
    counted_again: HashMap<Pid, u64>,
    next_exact: Option<Instant>,
}

impl TreeMemory {
    /// Leaves out page cache.
    pub fn measure(&mut self, members: &[Pid]) -> u64 {
        if let [only] = members {
            self.counted_again = HashMap::from([(*only, 0)]);
        } else if self.next_exact.is_none_or(|time| time <= Instant::now()) {
            self.read_exactly(members);
        }
        members.iter().filter_map(|pid| self.own_bytes(*pid)).sum()
    }

    /// The same, with PSS read now.
    pub fn measure_exactly(&mut self, members: &[Pid]) -> u64 {
        self.next_exact = None;
        self.measure(members)
    }

    fn read_exactly(&mut self, members: &[Pid]) {
        let cpu_time_before = thread_cpu_time();
        self.counted_again = members.iter().map(|pid| (*pid, shared_with_others(*pid).unwrap_or(0))).collect();
        let cost = thread_cpu_time().saturating_sub(cpu_time_before);
        self.next_exact = Some(Instant::now() + SHORTEST_REST.max(REST_FACTOR * cost));
    }

    /// `None` once the process has gone.
    fn own_bytes(&mut self, pid: Pid) -> Option<u64> {
        let counted_again = match self.counted_again.get(&pid) {
            Some(counted_again) => *counted_again,
            // The process is newer than the last exact reading. After an exec it shares no memory with its parent.
            // Without one, all that it has so far is taken to be its parent's.
            None if proc_file::has_execed(pid)? => 0,
            None => u64::MAX,
        };
        let resident = resident_bytes(pid)?;
        let counted_again = counted_again.min(resident);
        self.counted_again.insert(pid, counted_again);
        Some(resident - counted_again)
    }
}

/// Another account's process, such as a setuid program, does not show its PSS.
fn shared_with_others(pid: Pid) -> Option<u64> {
    Some(resident_bytes(pid)?.saturating_sub(proportional_bytes(pid)?))
}

fn resident_bytes(pid: Pid) -> Option<u64> {
    let status = Fields::read(pid, "status")?;
    Some(status.bytes("RssAnon")? + status.bytes("RssShmem")?)
}

fn proportional_bytes(pid: Pid) -> Option<u64> {
    let rollup = Fields::read(pid, "smaps_rollup")?;
    Some(rollup.bytes("Pss_Anon")? + rollup.bytes("Pss_Shmem")?)
}

#[cfg(test)]
mod tests {
    use std::{
        io::{BufRead, BufReader, Write},
        process::{Child, ChildStdout, Command, Stdio},
    };

    use super::*;

    /// It takes 64 MiB, and forks at the first line of input. At the second, the child takes 32 MiB more. After each step,
    /// the process that took it prints its pid. Both end with the input.
    const PROGRAM: &str = "
import os, sys
def step_done():
    print(os.getpid(), flush=True)
    sys.stdin.readline()
held = b'x' * (64 << 20)
step_done()
if os.fork():
    os.wait()
else:
    step_done()
    more = b'y' * (32 << 20)
    step_done()
";

    fn next_pid(output: &mut BufReader<ChildStdout>) -> Pid {
        let mut line = String::new();
        output.read_line(&mut line).unwrap();
        Pid::from_raw(line.trim().parse().unwrap()).unwrap()
    }

    fn start(program: &str, arguments: &[&str]) -> Child {
        Command::new(program).args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap()
    }

    #[test]
    fn new_processes_count_before_the_next_exact_reading_and_shared_pages_count_once() {
        let mut memory =
            TreeMemory { next_exact: Some(Instant::now() + Duration::from_secs(3600)), ..Default::default() };
        let mut mib_of = |members: &[Pid]| memory.measure(members) >> 20;
        let mut cat = start("cat", &[]);
        let first = Pid::from_child(&cat);
        assert!(mib_of(&[first]) < 4);

        let mut python = start("python3", &["-c", PROGRAM]);
        let mut input = python.stdin.take().unwrap();
        let mut output = BufReader::new(python.stdout.take().unwrap());
        let parent = next_pid(&mut output);
        let with_parent = mib_of(&[first, parent]);
        assert!((64..96).contains(&with_parent), "{with_parent} MiB");

        writeln!(input).unwrap();
        let child = next_pid(&mut output);
        let after_fork = mib_of(&[first, parent, child]);
        assert!(after_fork.abs_diff(with_parent) < 4, "{after_fork} MiB");

        writeln!(input).unwrap();
        next_pid(&mut output);
        let after_growth = mib_of(&[first, parent, child]);
        assert!(after_growth.abs_diff(after_fork + 32) < 4, "{after_growth} MiB");

        drop(input);
        python.wait().unwrap();
        cat.wait().unwrap();
    }
}
