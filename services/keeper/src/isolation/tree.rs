//! Without cgroups: a container is the tree below its init process, and its memory limit is polled.
//!
//! The init process is made a subreaper, so nothing can leave the tree by forking twice or starting a session. When it
//! ends, its orphans pass to the keeper. There, [`Families`] says whose each is.

use std::{
    fs,
    num::NonZeroU32,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak,
        atomic::{AtomicU32, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use neap_keeper_core::CpuClass;
use neap_messages::{ContainerId, Memory, Reason, node::Isolation, protection::CpuControl};
use procfs::process::Process;
use rustix::process::{Pid, getpid};

use super::{
    Entrance, Group, Home, Init, Isolator, Location, Sample, families::Families, processes::ProcessLimits,
    tree_memory::TreeMemory,
};
use crate::{fault::Fault, sizing::Lowering};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(100);
const SAMPLE_INTERVAL_OVER_LIMIT: Duration = Duration::from_millis(10);
/// One sample over the limit is not enough, since a page counts twice if it becomes shared while the processes are read.
const SAMPLES_UNTIL_OOM: u32 = 2;

pub struct Trees {
    families: Families,
    trees: Mutex<Vec<Weak<Tree>>>,
    process_limits: ProcessLimits,
    reach: CpuControl,
}

impl Default for Trees {
    fn default() -> Self {
        Self {
            families: Families::default(),
            trees: Mutex::default(),
            process_limits: ProcessLimits::below(None),
            reach: Home::find().map_or(CpuControl::Processes, |home| home.reach_of_priorities()),
        }
    }
}

impl Trees {
    /// Forgets the trees that have been dropped.
    fn trees(&self) -> MutexGuard<'_, Vec<Weak<Tree>>> {
        let mut trees = self.trees.lock().unwrap_or_else(PoisonError::into_inner);
        trees.retain(|tree| tree.strong_count() > 0);
        trees
    }
}

struct Tree {
    /// The container's id.
    name: String,
    families: Families,
    init: OnceLock<Arc<Init>>,
    limit_bytes: AtomicU64,
    /// How many samples in a row were over the limit.
    samples_over_limit: AtomicU32,
    memory: Mutex<TreeMemory>,
}

impl Tree {
    /// Before its exec, an init process would be counted with all the keeper's memory.
    fn measured_members(&self) -> Vec<Pid> {
        if self.init.get().is_some_and(|init| init.has_execed()) { self.members() } else { Vec::new() }
    }

    fn memory(&self) -> MutexGuard<'_, TreeMemory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Isolator for Trees {
    fn kind(&self) -> Isolation {
        Isolation::None
    }

    fn create(&self, id: ContainerId, limit: Memory) -> Result<Arc<dyn Group>, Fault> {
        Ok(self.reopen(&id.to_string(), limit))
    }

    fn reopen(&self, name: &str, limit: Memory) -> Arc<dyn Group> {
        let tree = Arc::new(Tree {
            name: name.into(),
            families: self.families.clone(),
            init: OnceLock::new(),
            limit_bytes: limit.0.into(),
            samples_over_limit: 0.into(),
            memory: Mutex::default(),
        });
        self.trees().push(Arc::downgrade(&tree));
        tree
    }

    fn location(&self) -> Location {
        Location::Trees
    }

    fn node_cgroups(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    fn sample(&self) -> Sample {
        let own_stat = Process::myself().and_then(|keeper| keeper.stat());
        let ticks_of_reaped = own_stat.map_or(0, |stat| (stat.cutime + stat.cstime).unsigned_abs());
        let mut sample = Sample { cpu_time: from_ticks(ticks_of_reaped), ..Sample::default() };
        for tree in self.trees().iter().filter_map(Weak::upgrade) {
            let members = tree.measured_members();
            sample.cpu_time += cpu_time(&members);
            sample.mem.0 += tree.memory().measure(&members, u64::MAX);
        }
        sample
    }

    fn set_cpu_class(&self, _: CpuClass) -> CpuControl {
        self.reach
    }

    fn process_limit(&self, chosen: Option<NonZeroU32>) -> Option<u64> {
        self.process_limits.in_force(false, chosen)
    }
}

impl Group for Tree {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn entrance(&self) -> Entrance {
        Entrance::Subreaper
    }

    fn admit(&self, init: &Arc<Init>) {
        self.init.get_or_init(|| init.clone());
        self.families.add(&self.name, init);
    }

    fn add_session(&self, leader: Pid) {
        if let Some(init) = self.init.get() {
            self.families.add_command(init, leader);
        }
    }

    fn members(&self) -> Vec<Pid> {
        let Some(init) = self.init.get() else { return Vec::new() };
        // The kernel gives orphans to the keeper's main thread.
        let keepers_children = || children_of_thread(format!("/proc/{0}/task/{0}", getpid()).as_ref());
        if !init.is_reaped() {
            let commands = self.families.commands_of(init, keepers_children);
            let members = with_descendants(init.pid().into_iter().chain(commands).collect());
            // This is asked after the listing, which lacks the children of an init process that has ended meanwhile.
            if !init.has_exited() {
                return members;
            }
        }
        with_descendants(self.families.orphans_of(init, keepers_children()))
    }

    fn sample(&self) -> Sample {
        let members = self.measured_members();
        let limit = self.limit_bytes.load(Relaxed);
        let bytes = self.memory().measure(&members, limit);
        if bytes > limit {
            self.samples_over_limit.fetch_add(1, Relaxed);
        } else {
            self.samples_over_limit.store(0, Relaxed);
        }
        Sample { cpu_time: cpu_time(&members), mem: Memory(bytes), shmem: Memory(0) }
    }

    fn raise_limit(&self, limit: Memory) -> Result<(), Fault> {
        self.limit_bytes.store(limit.0, Relaxed);
        Ok(())
    }

    fn lower_limit(&self, limit: Memory) -> Lowering {
        self.limit_bytes.store(limit.0, Relaxed);
        Lowering::Done
    }

    fn sample_interval(&self) -> Duration {
        if self.samples_over_limit.load(Relaxed) > 0 { SAMPLE_INTERVAL_OVER_LIMIT } else { SAMPLE_INTERVAL }
    }

    fn is_limited_by_kernel(&self) -> bool {
        false
    }

    fn out_of_memory(&self) -> Option<Reason> {
        (self.samples_over_limit.load(Relaxed) >= SAMPLES_UNTIL_OOM).then_some(Reason::Oom)
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        if let Some(init) = self.init.get() {
            self.families.remove(init);
        }
    }
}

/// Each process comes before its children.
fn with_descendants(mut family: Vec<Pid>) -> Vec<Pid> {
    let mut visited = 0;
    while let Some(parent) = family.get(visited) {
        family.extend(children(*parent));
        visited += 1;
    }
    family
}

/// The CPU time of the processes, and of the children that they have waited for.
fn cpu_time(pids: &[Pid]) -> Duration {
    let stats = pids.iter().filter_map(|pid| Process::new(pid.as_raw_pid()).ok()?.stat().ok());
    from_ticks(stats.map(|stat| stat.utime + stat.stime + (stat.cutime + stat.cstime).unsigned_abs()).sum())
}

fn from_ticks(ticks: u64) -> Duration {
    Duration::from_millis(ticks * 1000 / procfs::ticks_per_second())
}

fn children(parent: Pid) -> Vec<Pid> {
    let threads = fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten();
    threads.flat_map(|thread| children_of_thread(&thread.path())).collect()
}

fn children_of_thread(thread: &Path) -> Vec<Pid> {
    let list = fs::read_to_string(thread.join("children")).unwrap_or_default();
    list.split_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect()
}

#[cfg(test)]
mod tests {
    use std::{
        io::{BufRead, BufReader},
        process::{Command, Stdio},
    };

    use rustix::process::{WaitId, WaitIdOptions, WaitOptions, set_child_subreaper, waitid, waitpid};

    use super::*;

    #[test]
    fn orphans_are_members_from_the_moment_that_init_exits() {
        set_child_subreaper(Some(getpid())).unwrap();
        // The orphan lives until its input is closed.
        let mut shell = Command::new("setsid")
            .args(["sh", "-c", "exec 3<&0; cat <&3 & echo $!"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let shell_pid = Pid::from_child(&shell);
        let mut line = String::new();
        BufReader::new(shell.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let orphan = Pid::from_raw(line.trim().parse().unwrap()).unwrap();

        let init = Arc::new(Init::default());
        // SAFETY: the slot belongs to `init`, which no other thread has yet.
        unsafe { init.pid_slot().write(shell_pid.as_raw_pid()) };
        let tree = Trees::default().reopen("1", Memory::MAX);
        tree.admit(&init);

        waitid(WaitId::Pid(shell_pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT).unwrap();
        assert!(tree.members().contains(&orphan));

        shell.wait().unwrap();
        waitpid(Some(orphan), WaitOptions::empty()).unwrap();
    }
}
