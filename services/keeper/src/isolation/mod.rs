//! Holding a container's processes together, limiting them and measuring them: cgroup v2, cgroup v1, or process trees.

mod files;
mod home;
mod init;
mod tree;
mod v1;
mod v2;

use std::{
    fs,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use neap_messages::{Class, ContainerId, Cpu, Memory, Reason, node::Isolation};
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};
use tracing::warn;

pub use self::home::{Controllers, Home};
pub(crate) use self::init::Init;
use crate::{
    NodeDir, Settings,
    fault::{Doing, Fault},
    sizing::Lowering,
};

/// The kernel's default period of a CPU quota, in microseconds, and the smallest quota that the kernel takes.
const PERIOD: u64 = 100_000;
const SMALLEST_QUOTA: u64 = 1_000;
/// The keeper waits while the kernel reclaims page cache for it, so it asks for no more than this at a time.
const RECLAIM_STEP: u64 = 256 << 20;

/// What an empty group may still be charged, by the kernel's own caches, and be used again.
const RESIDUE: u64 = 2 << 20;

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

    /// The cgroups below which it works.
    fn tops(&self) -> Vec<PathBuf>;

    /// All the containers together. The CPU time includes those that have ended.
    fn sample(&self) -> Sample;

    fn set_quota(&self, _cpu: Option<Cpu>) -> Result<(), Fault> {
        Ok(())
    }

    /// Says whether every other program now goes first.
    fn set_idle(&self, _idle: bool) -> bool {
        false
    }
}

/// `weights` are the least that the kernel takes, and that for the container's size. A kernel before 5.15 has no idle
/// class for groups, and a group that is in it takes no weight.
fn set_share(group: &Path, file: &str, weights: [u64; 2], class: Class) -> Result<(), Fault> {
    match class {
        Class::Opportunistic => files::write(group, "cpu.idle", 1).or_else(|_| files::write(group, file, weights[0])),
        Class::Guaranteed => files::write(group, file, weights[1])
            .or_else(|_| files::write(group, "cpu.idle", 0).and_then(|()| files::write(group, file, weights[1]))),
    }
}

/// The idle class counts only among siblings, so it is the group at the top level that must be in it.
fn set_idle(group: &Path, idle: bool, is_root: impl Fn(&Path) -> bool) -> bool {
    _ = files::write(group, "cpu.idle", u8::from(idle));
    let top_level = group.ancestors().find(|group| group.parent().is_some_and(&is_root));
    top_level.is_some_and(|group| files::number(group, "cpu.idle") == Some(1))
}

fn quota(cpu: Cpu) -> u64 {
    (cpu.0 * PERIOD / 1000).max(SMALLEST_QUOTA)
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sample {
    pub cpu_time: Duration,
    /// Leaves out page cache that can be reclaimed, and includes tmpfs.
    pub mem: Memory,
}

/// What a process does to be in a group.
pub(crate) enum Entrance {
    /// It writes 0 to each.
    Files(Vec<PathBuf>),
    Subreaper,
}

/// One container's processes. Dropping it removes the group, which must be empty by then.
pub(crate) trait Group: Send + Sync {
    fn name(&self) -> String;

    /// Says how its first process, which is about to be started, gets in.
    fn admit(&self, init: &Arc<Init>) -> Entrance;

    fn members(&self) -> Vec<Pid>;

    fn sample(&self) -> Sample;

    fn set_share(&self, _cpu: Cpu, _class: Class) -> Result<(), Fault> {
        Ok(())
    }

    fn set_cap(&self, _cpu: Option<Cpu>) -> Result<(), Fault> {
        Ok(())
    }

    fn raise_limit(&self, limit: Memory) -> Result<(), Fault>;

    /// Never makes the kernel kill. It may wait for the disk, and may leave the group paused.
    fn lower_limit(&self, limit: Memory) -> Lowering;

    /// It is called again and again during a pause, and so catches a process that was being forked.
    fn set_paused(&self, paused: bool) {
        let (mut members, signal) = (self.members(), if paused { Signal::STOP } else { Signal::CONT });
        // Parents stop first and go on last, so that they rarely see a stopped child.
        if !paused {
            members.reverse();
        }
        members.into_iter().for_each(|pid| _ = kill_process(pid, signal));
    }

    /// How often to sample.
    fn sample_interval(&self) -> Duration {
        Duration::from_millis(500)
    }

    /// The CPU time so far of an empty group that is fit for another container: it holds next to no memory.
    fn reusable(&self) -> Option<Duration> {
        None
    }

    /// The most memory that it has held, page cache included, where the kernel says.
    fn high_water(&self) -> Option<Memory> {
        None
    }

    /// Whether it has run out of memory: `Oom` at its own limit, `Evicted` at someone else's.
    fn out_of_memory(&self) -> Option<Reason>;

    /// An eventfd that fires when [`Self::out_of_memory`] may be about to change.
    fn alarm(&self) -> Option<OwnedFd> {
        None
    }
}

/// The best isolation that this process is allowed.
pub(crate) fn choose(settings: &Settings) -> Result<Box<dyn Isolator>, Fault> {
    let list = settings.dir.cgroups_file();
    let name = format!("neap-{}-{:.8}", settings.name, settings.dir.identity()?.to_string());
    let isolator = match settings.cgroups.then(|| in_cgroups(&name)) {
        Some(Ok(isolator)) => isolator,
        Some(Err(fault)) => {
            warn!("running without cgroups: {fault}");
            Box::new(tree::Trees::default())
        }
        None => Box::new(tree::Trees::default()),
    };
    let tops: String = isolator.tops().iter().map(|top| format!("{}\n", top.display())).collect();
    fs::write(&list, tops).at("write", &list)?;
    Ok(isolator)
}

/// The isolator that the keeper had before a handover.
pub(crate) fn reopen(location: Location) -> Box<dyn Isolator> {
    match location {
        Location::V1(paths) => Box::new(v1::Top::reopen(paths)),
        Location::V2(path) => Box::new(v2::Top::reopen(path)),
        Location::Trees => Box::new(tree::Trees::default()),
    }
}

/// Removes the groups of a keeper that was killed, with what still runs in them.
pub(crate) fn demolish_earlier(dir: &NodeDir) {
    fs::read_to_string(dir.cgroups_file()).unwrap_or_default().lines().for_each(|top| files::demolish(top.as_ref()));
}

fn in_cgroups(name: &str) -> Result<Box<dyn Isolator>, Fault> {
    Ok(match Home::find()? {
        Home::V1(home) => Box::new(v1::Top::new(&home, name)?),
        Home::V2(home) => Box::new(v2::Top::new(&home, name)?),
    })
}

/// On cgroup v2, a group that holds processes cannot limit its children. If this process is alone in its group, it
/// moves one level down, and so do all that it starts from now on. Call it before starting any.
pub fn make_way() {
    if let Ok(Home::V2(home)) = Home::find() {
        _ = v2::vacate(&home);
    }
}
