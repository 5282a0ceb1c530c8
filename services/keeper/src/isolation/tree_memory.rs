//! The memory of a tree of processes, with each shared page counted once. Page cache is left out.
//!
//! RSS is cheap to read, but counts a page once for each process that shares it, as forked workers do. PSS is exact, but
//! the kernel walks the page tables for it. So PSS is read from time to time, and RSS gives the change in between.
//!
//! Either sum can miss the shares of forked processes that come and go. So the tree's anonymous memory is never taken to be
//! less than that of its largest process.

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
    /// For each process, how much of its anonymous RSS is counted with other processes.
    counted_again: HashMap<Pid, u64>,
    /// The PSS and the RSS of shared memory at the last exact reading.
    shmem: u64,
    resident_shmem: u64,
    next_exact: Option<Instant>,
}

struct Estimate {
    bytes: u64,
    /// How far the RSS of shared memory has grown. These pages may be new, or be old ones that another process has read.
    uncertain: u64,
}

impl TreeMemory {
    /// PSS is read at once if the tree may be above `limit`, since a task can be killed for that.
    pub fn measure(&mut self, members: &[Pid], limit: u64) -> u64 {
        if let [only] = members {
            let resident = Pages::resident(*only).unwrap_or_default();
            self.counted_again = HashMap::from([(*only, 0)]);
            self.shmem = resident.shmem;
            self.resident_shmem = resident.shmem;
            return resident.total();
        }
        if self.next_exact.is_some_and(|time| Instant::now() < time) {
            let estimate = self.estimate(members);
            if estimate.bytes + estimate.uncertain <= limit {
                return estimate.bytes;
            }
        }
        let cpu_time_before = thread_cpu_time();
        let bytes = self.read_exactly(members);
        let cost = thread_cpu_time().saturating_sub(cpu_time_before);
        self.next_exact = Some(Instant::now() + SHORTEST_REST.max(REST_FACTOR * cost));
        bytes
    }

    fn estimate(&mut self, members: &[Pid]) -> Estimate {
        let mut anon = 0;
        let mut largest_anon = 0;
        let mut resident_shmem = 0;
        for &pid in members {
            let Some(resident) = Pages::resident(pid) else { continue };
            let counted_again = match self.counted_again.get(&pid) {
                Some(counted_again) => resident.anon.min(*counted_again),
                // The process is newer than the last exact reading. After an exec it has nothing of its parent's left.
                // Without one, all that it has so far is taken to be its parent's.
                None if proc_file::has_execed(pid) == Some(true) => 0,
                None => resident.anon,
            };
            self.counted_again.insert(pid, counted_again);
            anon += resident.anon - counted_again;
            largest_anon = largest_anon.max(resident.anon);
            resident_shmem += resident.shmem;
        }
        Estimate {
            bytes: anon.max(largest_anon) + self.shmem,
            uncertain: resident_shmem.saturating_sub(self.resident_shmem),
        }
    }

    fn read_exactly(&mut self, members: &[Pid]) -> u64 {
        let mut readings = Vec::new();
        for &pid in members {
            if !runs_in_parents_memory(pid)
                && let Some(resident) = Pages::resident(pid)
            {
                // Another account's process, such as a setuid program, does not show its PSS.
                readings.push((pid, resident, Pages::proportional(pid).unwrap_or(resident)));
            }
        }
        // A process that has ended meanwhile has left its share to those that were read after it.
        readings.retain(|(pid, ..)| Pages::resident(*pid).is_some());

        *self = Self::default();
        let mut anon = 0;
        let mut largest_anon = 0;
        for (pid, resident, proportional) in readings {
            self.counted_again.insert(pid, resident.anon.saturating_sub(proportional.anon));
            self.shmem += proportional.shmem;
            self.resident_shmem += resident.shmem;
            anon += proportional.anon;
            largest_anon = largest_anon.max(resident.anon);
        }
        anon.max(largest_anon) + self.shmem
    }
}

/// One process's memory, in bytes.
#[derive(Clone, Copy, Default)]
struct Pages {
    anon: u64,
    shmem: u64,
}

impl Pages {
    /// `None` once the process has gone.
    fn resident(pid: Pid) -> Option<Self> {
        let status = Fields::read(pid, "status")?;
        Some(Self { anon: status.bytes("RssAnon")?, shmem: status.bytes("RssShmem")? })
    }

    fn proportional(pid: Pid) -> Option<Self> {
        let rollup = Fields::read(pid, "smaps_rollup")?;
        Some(Self { anon: rollup.bytes("Pss_Anon")?, shmem: rollup.bytes("Pss_Shmem")? })
    }

    fn total(&self) -> u64 {
        self.anon + self.shmem
    }
}

/// Between `vfork` and `exec`, a child shows all of its parent's PSS as its own. On a busy machine that can last long.
fn runs_in_parents_memory(pid: Pid) -> bool {
    proc_file::parent_of(pid).is_some_and(|parent| have_one_address_space(pid, parent))
}

/// False where `kcmp` is refused, as a container's seccomp filter may do.
fn have_one_address_space(one: Pid, other: Pid) -> bool {
    /// From `linux/kcmp.h`.
    const KCMP_VM: libc::c_int = 1;
    // SAFETY: this kind of comparison takes no pointers.
    unsafe { libc::syscall(libc::SYS_kcmp, one.as_raw_pid(), other.as_raw_pid(), KCMP_VM, 0, 0) == 0 }
}

#[cfg(test)]
mod tests {
    use std::{
        env, fs,
        io::{self, BufRead, BufReader, Write},
        process::{Child, ChildStdout, Command, Stdio},
        thread,
    };

    use rustix::process::getpid;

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

    fn put_off_exact_reading(memory: &mut TreeMemory) {
        memory.next_exact = Some(Instant::now() + Duration::from_secs(3600));
    }

    #[test]
    fn new_processes_count_before_the_next_exact_reading_and_shared_pages_count_once() {
        let mut memory = TreeMemory::default();
        put_off_exact_reading(&mut memory);
        let mut mib_of = |members: &[Pid]| memory.measure(members, u64::MAX) >> 20;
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

    #[test]
    fn a_parent_counts_in_full_when_a_child_that_shares_its_pages_is_missed() {
        let mut cat = start("cat", &[]);
        let mut python = start("python3", &["-c", PROGRAM]);
        let mut input = python.stdin.take().unwrap();
        let mut output = BufReader::new(python.stdout.take().unwrap());
        let listed = [Pid::from_child(&cat), next_pid(&mut output)];
        writeln!(input).unwrap();
        next_pid(&mut output);

        let mut memory = TreeMemory::default();
        assert!(memory.measure(&listed, u64::MAX) >= 64 << 20);
        put_off_exact_reading(&mut memory);
        assert!(memory.measure(&listed, u64::MAX) >= 64 << 20);

        drop(input);
        python.wait().unwrap();
        cat.wait().unwrap();
    }

    /// It fills 64 MiB of shared memory and forks. The child prints its pid, and at the first line of input reads all of it.
    const SHARING_PROGRAM: &str = "
import mmap, os, sys
shared = mmap.mmap(-1, 64 << 20)
shared[::4096] = bytes(len(shared) // 4096)
if os.fork():
    os.wait()
else:
    for _ in range(2):
        print(os.getpid(), flush=True)
        sys.stdin.readline()
        shared[::4096]
";

    #[test]
    fn shared_memory_that_another_process_reads_does_not_count_again() {
        let mut python = start("python3", &["-c", SHARING_PROGRAM]);
        let mut input = python.stdin.take().unwrap();
        let mut output = BufReader::new(python.stdout.take().unwrap());
        let members = [Pid::from_child(&python), next_pid(&mut output)];
        let mut memory = TreeMemory::default();
        let before = memory.measure(&members, u64::MAX) >> 20;
        assert!((64..96).contains(&before), "{before} MiB");

        writeln!(input).unwrap();
        next_pid(&mut output);
        put_off_exact_reading(&mut memory);
        let after = memory.measure(&members, u64::MAX) >> 20;
        assert!(after.abs_diff(before) < 4, "{after} MiB");

        drop(input);
        python.wait().unwrap();
    }

    #[test]
    fn new_shared_memory_that_passes_the_limit_counts_at_once() {
        let mut cats = [start("cat", &[]), start("cat", &[])];
        let mut members = cats.each_ref().map(Pid::from_child).to_vec();
        let mut memory = TreeMemory::default();
        assert!(memory.measure(&members, 48 << 20) < 48 << 20);
        put_off_exact_reading(&mut memory);

        let mut python = start("python3", &["-c", SHARING_PROGRAM]);
        let mut output = BufReader::new(python.stdout.take().unwrap());
        members.extend([Pid::from_child(&python), next_pid(&mut output)]);
        assert!(memory.measure(&members, 48 << 20) >= 64 << 20);

        python.wait().unwrap();
        for cat in &mut cats {
            cat.wait().unwrap();
        }
    }

    /// It takes 64 MiB and spawns `true`. Before its exec, the child waits for a writer to the FIFO.
    const SPAWNING_PROGRAM: &str = "
import os, sys
held = b'x' * (64 << 20)
os.posix_spawnp('true', ['true'], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 0, sys.argv[1], os.O_RDONLY, 0)])
os.wait()
";

    #[test]
    fn a_child_between_vfork_and_exec_does_not_count_its_parents_memory_again() {
        if !have_one_address_space(getpid(), getpid()) {
            assert!(env::var_os("CI").is_none(), "CI must allow kcmp");
            writeln!(io::stderr(), "SKIPPED: kcmp is refused here").unwrap();
            return;
        }
        let folder = tempfile::tempdir().unwrap();
        let fifo = folder.path().join("fifo");
        assert!(Command::new("mkfifo").arg(&fifo).status().unwrap().success());
        let mut python = start("python3", &["-c", SPAWNING_PROGRAM, fifo.to_str().unwrap()]);
        let parent = Pid::from_child(&python);
        // A wrapper around `python3` may have children of its own before the program runs.
        let child = loop {
            assert!(python.try_wait().unwrap().is_none());
            let has_memory = Pages::resident(parent).is_some_and(|pages| pages.anon >= 64 << 20);
            let children = fs::read_to_string(format!("/proc/{parent}/task/{parent}/children")).unwrap();
            if has_memory && let Ok(child) = children.trim().parse() {
                break Pid::from_raw(child).unwrap();
            }
            thread::sleep(Duration::from_millis(10));
        };

        let mib = TreeMemory::default().measure(&[parent, child], u64::MAX) >> 20;
        fs::write(&fifo, "").unwrap();
        python.wait().unwrap();
        assert!((64..96).contains(&mib), "{mib} MiB");
    }
}
