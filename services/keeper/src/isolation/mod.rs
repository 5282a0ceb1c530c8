//! Holding a container's processes together, limiting them and measuring them: cgroup v2, cgroup v1, or process trees.

mod cpu;
mod families;
mod files;
mod home;
mod init;
mod memory;
mod oom_alarm;
mod processes;
mod tree;
mod tree_memory;
mod v1;
mod v2;

use std::{collections::BTreeMap, fs, num::NonZeroU32, os::fd::OwnedFd, path::PathBuf, sync::Arc, time::Duration};

use neap_keeper_core::{CpuClass, DiskLimit};
use neap_messages::{Class, ContainerId, Cpu, Memory, Reason, node::Isolation, protection::CpuControl};
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};
use tracing::warn;

pub use self::home::{Controllers, Home};
pub(crate) use self::{
    files::children,
    home::Hierarchies,
    init::Init,
    memory::{MemoryGroup, MemoryStat},
};
use crate::{
    NodeDir, Settings,
    fault::{Doing, Fault},
    protocol::{Device, DiskUse},
    sizing::Lowering,
};

/// A reclaim of page cache cannot be interrupted, so the keeper asks for no more than this at a time.
const RECLAIM_STEP: u64 = 256 << 20;

/// What an empty group may still be charged, by the kernel's own caches, and be used again.
const MAX_REUSABLE_BYTES: u64 = 2 << 20;

/// Where an [`Isolator`] has its groups, for the keeper's successor to find them.
#[derive(Serialize, Deserialize)]
pub(crate) enum Location {
    V1(Controllers<PathBuf>),
    V2(PathBuf),
    Trees,
}

/// Makes the groups of one node.
pub(crate) trait Isolator {
    fn kind(&self) -> Isolation;

    fn create(&self, id: ContainerId, limit: Memory) -> Result<Arc<dyn Group>, Fault>;

    /// A group that the keeper had before a handover. `name` is from [`Group::name`].
    fn reopen(&self, name: &str, limit: Memory) -> Arc<dyn Group>;

    fn location(&self) -> Location;

    /// The node's own cgroup in each hierarchy. The containers' groups are below these.
    fn node_cgroups(&self) -> Vec<PathBuf>;

    /// All the containers together. The CPU time includes those that have ended.
    fn sample(&self) -> Sample;

    fn set_quota(&self, _cpu: Option<Cpu>) -> Result<(), Fault> {
        Ok(())
    }

    /// Sets how the containers together compete with other programs, and says how far that reaches.
    fn set_cpu_class(&self, class: CpuClass) -> CpuControl;

    /// The cgroup that holds the memory of all containers.
    fn memory(&self) -> Option<MemoryGroup> {
        None
    }

    /// The limit that a container's processes are held to, where the node's owner may have `chosen` one.
    fn process_limit(&self, chosen: Option<NonZeroU32>) -> Option<u64>;

    fn set_disk_limit(&self, _device: Device, _limit: DiskLimit) -> Result<(), Fault> {
        Ok(())
    }

    /// Whether a disk limit holds for buffered writes too.
    fn limits_writes(&self) -> bool {
        false
    }

    /// What the containers have read and written on each disk, in all.
    fn disk_use(&self) -> BTreeMap<Device, DiskUse> {
        BTreeMap::new()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Sample {
    pub cpu_time: Duration,
    /// Leaves out page cache that can be reclaimed, and includes tmpfs.
    pub mem: Memory,
    /// The part of that which is in tmpfs or shared, where it stays charged after its writer has ended.
    pub shmem: Memory,
}

impl Sample {
    fn of(memory: &MemoryGroup, cpu_time: Duration) -> Self {
        let stat = memory.stat();
        Self { cpu_time, mem: stat.used(), shmem: Memory(stat.shmem) }
    }
}

/// How a new process enters its group.
pub(crate) enum Entrance {
    /// The process writes 0, which stands for itself, to each of these cgroup files.
    Files(Vec<PathBuf>),
    /// The process sets `PR_SET_CHILD_SUBREAPER`, so that its descendants stay below it.
    Subreaper,
}

/// One container's processes. Dropping it removes the group, which must be empty by then.
pub(crate) trait Group: Send + Sync {
    fn name(&self) -> String;

    /// How a new process enters the group.
    fn entrance(&self) -> Entrance;

    /// Takes note of the init process, which is about to be started.
    fn admit(&self, _init: &Arc<Init>) {}

    /// Takes note of a further command, which has been started and leads this session.
    fn add_session(&self, _leader: Pid) {}

    fn members(&self) -> Vec<Pid>;

    /// Sends SIGKILL to every process.
    fn kill(&self) {
        for pid in self.members() {
            _ = kill_process(pid, Signal::KILL);
        }
    }

    /// Returns false if the group has no limit of its own, so that the init process must set `RLIMIT_NPROC`.
    fn set_process_limit(&self, _limit: u64) -> bool {
        false
    }

    fn sample(&self) -> Sample;

    fn set_share(&self, _cpu: Cpu, _class: Class) -> Result<(), Fault> {
        Ok(())
    }

    fn set_cap(&self, _cpu: Option<Cpu>) -> Result<(), Fault> {
        Ok(())
    }

    fn raise_limit(&self, limit: Memory) -> Result<(), Fault>;

    /// Lowers the memory limit in a way that never makes the kernel kill. This may wait for the disk, and may leave the group paused.
    fn lower_limit(&self, limit: Memory) -> Lowering;

    /// This is called again and again during a pause, and so catches a process that was being forked.
    fn set_paused(&self, paused: bool) {
        let signal = if paused { Signal::STOP } else { Signal::CONT };
        let mut members = self.members();
        // Parents stop first and go on last, so that they rarely see a stopped child.
        if !paused {
            members.reverse();
        }
        for pid in members {
            _ = kill_process(pid, signal);
        }
    }

    /// How often to sample.
    fn sample_interval(&self) -> Duration {
        Duration::from_millis(500)
    }

    /// The kernel's count of all CPU time that was ever used in the group, if it is a cgroup.
    fn cpu_counter(&self) -> Option<Duration> {
        None
    }

    /// The CPU time so far of an empty group that is fit for another container: it holds next to no memory.
    fn reusable(&self) -> Option<Duration> {
        None
    }

    /// The most memory that the group has held, page cache included, where the kernel says.
    fn high_water(&self) -> Option<Memory> {
        None
    }

    /// Whether the group has run out of memory: `Oom` at its own limit, and `Evicted` at a limit around it.
    fn out_of_memory(&self) -> Option<Reason>;

    /// Has the kernel kill only one process at the group's limit, which it does anyway on cgroup v1.
    fn spare_others_at_oom(&self) -> Result<(), Fault> {
        Ok(())
    }

    /// False if nothing keeps the group within its limit, unless the keeper kills it.
    fn is_limited_by_kernel(&self) -> bool {
        true
    }

    /// An eventfd that fires when [`Self::out_of_memory`] may be about to change.
    fn alarm(&self) -> Option<OwnedFd> {
        None
    }
}

/// The best isolation that this process is allowed.
pub(crate) fn choose(settings: &Settings) -> Result<Box<dyn Isolator>, Fault> {
    let list = settings.dir.cgroups_file();
    let name = format!("neap-{}-{}", settings.name, settings.dir.fingerprint()?);
    let mut isolator: Box<dyn Isolator> = Box::new(tree::Trees::default());
    if settings.cgroups {
        match in_cgroups(&name) {
            Ok(with_cgroups) => isolator = with_cgroups,
            Err(fault) => warn!("running without cgroups: {fault}"),
        }
    }
    let lines: String = isolator.node_cgroups().iter().map(|group| format!("{}\n", group.display())).collect();
    fs::write(&list, lines).at("write", &list)?;
    Ok(isolator)
}

/// The isolator that the keeper had before a handover.
pub(crate) fn reopen(location: Location) -> Box<dyn Isolator> {
    match location {
        Location::V1(paths) => Box::new(v1::NodeCgroup::reopen(paths)),
        Location::V2(path) => Box::new(v2::NodeCgroup::reopen(path)),
        Location::Trees => Box::new(tree::Trees::default()),
    }
}

/// The CPU time that the kernel has counted in each container's group that a killed keeper has left, by the group's name.
pub(crate) fn earlier_cpu_times(dir: &NodeDir) -> BTreeMap<String, Duration> {
    let mut times = BTreeMap::new();
    for group in listed_cgroups(dir).iter().flat_map(|top| children(top)) {
        // Each of the two is zero in a hierarchy that lacks its file.
        *times.entry(files::name(&group)).or_default() += v1::cpu_time(&group) + v2::cpu_time(&group);
    }
    times
}

/// Removes the groups of a keeper that was killed, with what still runs in them.
///
/// In a copy of a node's folder, the list names the groups of the original. So a group must end in this folder's
/// fingerprint, or in the start of its identity, as those of neap 0.1.0 do.
pub(crate) fn remove_earlier_cgroups(dir: &NodeDir) {
    let old_ending = dir.identity().map(|identity| format!("{:.8}", identity.to_string()));
    let endings: Vec<String> = [dir.fingerprint(), old_ending].into_iter().flatten().collect();
    for group in listed_cgroups(dir) {
        if endings.iter().any(|ending| group.to_string_lossy().ends_with(ending)) {
            files::kill_and_remove(&group);
        }
    }
}

/// The cgroups that the node's latest keeper has made for its containers.
pub(crate) fn listed_cgroups(dir: &NodeDir) -> Vec<PathBuf> {
    fs::read_to_string(dir.cgroups_file()).unwrap_or_default().lines().map(PathBuf::from).collect()
}

fn in_cgroups(name: &str) -> Result<Box<dyn Isolator>, Fault> {
    let (home, is_set_aside) = Home::for_tasks()?;
    // The list of an earlier keeper's groups may have been lost.
    let groups = match &home {
        Home::V1(home) => home.join(name).distinct(),
        Home::V2(home) => vec![home.join(name)],
    };
    for group in groups.iter().filter(|group| group.exists()) {
        files::kill_and_remove(group);
    }
    Ok(match home {
        Home::V1(home) => Box::new(v1::NodeCgroup::new(home, name)?),
        Home::V2(home) => Box::new(v2::NodeCgroup::new(&home, is_set_aside, name)?),
    })
}

/// On cgroup v2, a group that holds processes cannot limit its children. If this process is alone in its group, it
/// moves one level down, and so do all that it starts from now on. Call it before starting any.
///
/// Returns false if this is cgroup v2, and a keeper that is started from here could make no cgroups.
pub fn move_to_leaf_cgroup() -> bool {
    match Home::find() {
        Ok(Home::V2(home)) => v2::move_to_leaf(&home).is_ok() && files::is_writable(&home),
        Ok(Home::V1(_)) | Err(_) => true,
    }
}
