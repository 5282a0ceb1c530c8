//! cgroup v1: a group in each of up to three hierarchies.

use std::{
    fs::File,
    os::fd::{AsRawFd, OwnedFd},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use neap_messages::{Class, ContainerId, Cpu, Memory, Reason, node::Isolation};
use rustix::{
    event::{EventfdFlags, eventfd},
    process::Pid,
};

use super::{
    Entrance, Group, Init, Isolator, Location, MAX_REUSABLE_BYTES, RECLAIM_STEP, Sample,
    files::{self, Cgroup},
    home::Controllers,
    quota, set_idle, set_share,
};
use crate::{fault::Fault, sizing::Lowering};

const LIMIT: &str = "memory.limit_in_bytes";
const LIMIT_WITH_SWAP: &str = "memory.memsw.limit_in_bytes";

/// The kernel's default and bounds of `cpu.shares`.
const SHARES_PER_CORE: u64 = 1024;
const LEAST_SHARES: u64 = 2;
const MOST_SHARES: u64 = 262_144;

/// A charge fails up to this much short of the limit.
const CHARGE_SLACK: Memory = Memory::mib(2);

/// Groups of one name, side by side in the hierarchies.
struct Groups {
    paths: Controllers<PathBuf>,
    /// Each of `paths` once.
    owned: Vec<Cgroup>,
}

impl Groups {
    fn create(parents: &Controllers<PathBuf>, name: &str) -> Result<Self, Fault> {
        let paths = parents.join(name);
        let owned = paths.distinct().into_iter().map(Cgroup::create).collect::<Result<_, _>>()?;
        Ok(Self { paths, owned })
    }

    fn reopen(paths: Controllers<PathBuf>) -> Self {
        let owned = paths.distinct().into_iter().map(Cgroup).collect();
        Self { paths, owned }
    }

    fn memory(&self) -> &Path {
        &self.paths.memory
    }

    fn cpu_time(&self) -> Duration {
        Duration::from_nanos(files::number(&self.paths.cpuacct, "cpuacct.usage").unwrap_or(0))
    }

    /// The limit on memory and swap together may never be below that on memory, hence the order here and in raising.
    fn tighten(&self, limit: u64) -> Result<(), Fault> {
        files::write(self.memory(), LIMIT, limit)?;
        files::write_if_present(self.memory(), LIMIT_WITH_SWAP, limit)
    }
}

pub struct NodeCgroup(Groups);

impl NodeCgroup {
    pub fn new(home: &Controllers<PathBuf>, name: &str) -> Result<Self, Fault> {
        Groups::create(home, name).map(Self)
    }

    pub fn reopen(paths: Controllers<PathBuf>) -> Self {
        Self(Groups::reopen(paths))
    }
}

impl Isolator for NodeCgroup {
    fn kind(&self) -> Isolation {
        Isolation::Cgroup1
    }

    fn create(&self, id: ContainerId, limit: Memory) -> Result<Arc<dyn Group>, Fault> {
        let groups = Groups::create(&self.0.paths, &format!("container-{id}"))?;
        groups.tighten(limit.0)?;
        Ok(Arc::new(groups))
    }

    fn reopen(&self, name: &str, _: Memory) -> Arc<dyn Group> {
        Arc::new(Groups::reopen(self.0.paths.join(name)))
    }

    fn location(&self) -> Location {
        Location::V1(self.0.paths.clone())
    }

    fn node_cgroups(&self) -> Vec<PathBuf> {
        self.0.owned.iter().map(|group| group.0.clone()).collect()
    }

    fn sample(&self) -> Sample {
        self.0.sample()
    }

    fn set_quota(&self, cpu: Option<Cpu>) -> Result<(), Fault> {
        self.0.set_cap(cpu)
    }

    fn set_idle(&self, idle: bool) -> bool {
        // Only the root of a hierarchy has this file.
        set_idle(&self.0.paths.cpu, idle, |group| group.join("release_agent").exists())
    }
}

impl Group for Groups {
    fn name(&self) -> String {
        files::name(self.memory())
    }

    fn admit(&self, _: &Arc<Init>) -> Entrance {
        // A thread that moves only itself avoids the kernel's global lock. Before exec, there is just this one.
        Entrance::Files(self.owned.iter().map(|group| group.0.join("tasks")).collect())
    }

    fn members(&self) -> Vec<Pid> {
        files::members(self.memory())
    }

    fn sample(&self) -> Sample {
        Sample {
            cpu_time: self.cpu_time(),
            mem: Memory(files::fields(self.memory(), "memory.stat", &["total_rss", "total_shmem"])),
        }
    }

    fn set_share(&self, cpu: Cpu, class: Class) -> Result<(), Fault> {
        let shares = (cpu.0 * SHARES_PER_CORE / 1000).clamp(LEAST_SHARES, MOST_SHARES);
        set_share(&self.paths.cpu, "cpu.shares", class, shares, LEAST_SHARES)
    }

    fn set_cap(&self, cpu: Option<Cpu>) -> Result<(), Fault> {
        files::write(&self.paths.cpu, "cpu.cfs_quota_us", cpu.map_or("-1".into(), |cpu| quota(cpu).to_string()))
    }

    fn raise_limit(&self, limit: Memory) -> Result<(), Fault> {
        files::write_if_present(self.memory(), LIMIT_WITH_SWAP, limit.0)?;
        files::write(self.memory(), LIMIT, limit.0)
    }

    /// The kernel reclaims, checks and writes in one go, and answers EBUSY if that is not enough.
    fn lower_limit(&self, Memory(limit): Memory) -> Lowering {
        let Some(before) = files::number(self.memory(), LIMIT) else { return Lowering::Refused };
        let held = files::number(self.memory(), "memory.usage_in_bytes").unwrap_or(0);
        let step = limit.max(held.saturating_sub(RECLAIM_STEP));
        let lowering = match self.tighten(step) {
            Ok(()) if step == limit => return Lowering::Done,
            Ok(()) => Lowering::Again,
            Err(_) => Lowering::Refused,
        };
        self.raise_limit(Memory(before)).map_or(Lowering::Refused, |()| lowering)
    }

    fn reusable(&self) -> Option<Duration> {
        (files::number(self.memory(), "memory.usage_in_bytes")? < MAX_REUSABLE_BYTES).then(|| self.cpu_time())
    }

    fn high_water(&self) -> Option<Memory> {
        files::number(self.memory(), "memory.max_usage_in_bytes").map(Memory)
    }

    fn out_of_memory(&self) -> Option<Reason> {
        if files::fields(self.memory(), "memory.oom_control", &["oom_kill"]) == 0 {
            return None;
        }
        // Not every kernel counts failed charges in `memory.failcnt`, so the peak has to tell whose limit it was.
        let limit = files::number(self.memory(), LIMIT).unwrap_or(u64::MAX);
        let was_at_limit = self.high_water().is_some_and(|peak| peak.0 + CHARGE_SLACK.0 >= limit);
        Some(if was_at_limit { Reason::Oom } else { Reason::Evicted })
    }

    /// The kernel kills only the largest process, and the rest of the task would carry on without it.
    fn alarm(&self) -> Option<OwnedFd> {
        let alarm = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).ok()?;
        let control = File::open(self.memory().join("memory.oom_control")).ok()?;
        let wiring = format!("{} {}", alarm.as_raw_fd(), control.as_raw_fd());
        files::write(self.memory(), "cgroup.event_control", wiring).ok().map(|()| alarm)
    }
}
