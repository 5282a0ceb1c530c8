//! cgroup v2.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use neap_messages::{Class, ContainerId, Cpu, Memory, Reason, node::Isolation};
use rustix::process::Pid;

use super::{
    Entrance, Group, Init, Isolator, Location, MAX_REUSABLE_BYTES, RECLAIM_STEP, Sample,
    files::{self, Cgroup},
    quota, set_idle, set_share,
};
use crate::{
    fault::{Doing, Fault},
    sizing::Lowering,
};

/// The leaf to which neap's own processes move, so that the group they came from can have limited children.
const LEAF: &str = "neap-services";
const CONTROLLERS: &str = "+cpu +memory";

/// The kernel's default and bounds of `cpu.weight`.
const WEIGHT_PER_CORE: u64 = 100;
const LEAST_WEIGHT: u64 = 1;
const MOST_WEIGHT: u64 = 10_000;

/// If `group` is neap's leaf, the group that neap's processes came from.
pub fn parent_of_leaf(group: &Path) -> Option<&Path> {
    if group.ends_with(LEAF) { group.parent() } else { None }
}

fn is_root(group: &Path) -> bool {
    !group.join("cgroup.type").exists()
}

fn cpu_time(group: &Path) -> Duration {
    Duration::from_micros(files::fields(group, "cpu.stat", &["usage_usec"]))
}

pub fn move_to_leaf(home: &Path) -> Result<(), Fault> {
    // The root of the hierarchy may hold processes and limited children at once.
    let residents = files::read(home, "cgroup.procs");
    if residents.is_empty() || is_root(home) {
        return Ok(());
    }
    if residents.trim() != std::process::id().to_string() {
        return Err(io::Error::other("other programs are in it")).at("take over the cgroup", home);
    }
    let leaf = home.join(LEAF);
    fs::create_dir_all(&leaf).at("create the cgroup", &leaf)?;
    files::write(&leaf, "cgroup.procs", 0)
}

pub struct NodeCgroup(Cgroup);

impl NodeCgroup {
    pub fn new(home: &Path, name: &str) -> Result<Self, Fault> {
        move_to_leaf(home)?;
        files::write(home, "cgroup.subtree_control", CONTROLLERS)?;
        let top = Cgroup::create(home.join(name))?;
        files::write(&top.0, "cgroup.subtree_control", CONTROLLERS)?;
        Ok(Self(top))
    }

    pub fn reopen(path: PathBuf) -> Self {
        Self(Cgroup(path))
    }
}

impl Isolator for NodeCgroup {
    fn kind(&self) -> Isolation {
        Isolation::Cgroup2
    }

    fn create(&self, id: ContainerId, limit: Memory) -> Result<Arc<dyn Group>, Fault> {
        let group = Cgroup::create(self.0.0.join(format!("container-{id}")))?;
        group.raise_limit(limit)?;
        files::write_if_present(&group.0, "memory.swap.max", 0)?;
        files::write(&group.0, "memory.oom.group", 1)?;
        Ok(Arc::new(group))
    }

    fn reopen(&self, name: &str, _: Memory) -> Arc<dyn Group> {
        Arc::new(Cgroup(self.0.0.join(name)))
    }

    fn location(&self) -> Location {
        Location::V2(self.0.0.clone())
    }

    fn node_cgroups(&self) -> Vec<PathBuf> {
        vec![self.0.0.clone()]
    }

    fn sample(&self) -> Sample {
        self.0.sample()
    }

    fn set_quota(&self, cpu: Option<Cpu>) -> Result<(), Fault> {
        self.0.set_cap(cpu)
    }

    fn set_idle(&self, idle: bool) -> bool {
        set_idle(&self.0.0, idle, is_root)
    }
}

impl Group for Cgroup {
    fn name(&self) -> String {
        files::name(&self.0)
    }

    fn admit(&self, _: &Arc<Init>) -> Entrance {
        Entrance::Files(vec![self.0.join("cgroup.procs")])
    }

    fn members(&self) -> Vec<Pid> {
        files::members(&self.0)
    }

    fn sample(&self) -> Sample {
        Sample { cpu_time: cpu_time(&self.0), mem: Memory(files::fields(&self.0, "memory.stat", &["anon", "shmem"])) }
    }

    fn set_share(&self, cpu: Cpu, class: Class) -> Result<(), Fault> {
        let weight = (cpu.0 * WEIGHT_PER_CORE / 1000).clamp(LEAST_WEIGHT, MOST_WEIGHT);
        set_share(&self.0, "cpu.weight", class, weight, LEAST_WEIGHT)
    }

    fn set_cap(&self, cpu: Option<Cpu>) -> Result<(), Fault> {
        files::write(&self.0, "cpu.max", cpu.map_or("max".into(), |cpu| quota(cpu).to_string()))
    }

    fn raise_limit(&self, limit: Memory) -> Result<(), Fault> {
        files::write(&self.0, "memory.max", limit.0)
    }

    /// Writing `memory.max` kills if use is above it, so the group stands still from the check until the write.
    fn lower_limit(&self, Memory(limit): Memory) -> Lowering {
        let held = || files::number(&self.0, "memory.current").unwrap_or(u64::MAX);
        let reclaim_to = |goal: u64| {
            if held() > goal {
                _ = files::write(&self.0, "memory.high", goal);
                _ = files::write(&self.0, "memory.high", "max");
            }
        };
        let before = held();
        if before.saturating_sub(limit) > RECLAIM_STEP {
            reclaim_to(before - RECLAIM_STEP);
            return if held() < before { Lowering::Again } else { Lowering::Refused };
        }
        self.set_paused(true);
        if files::fields(&self.0, "cgroup.events", &["frozen"]) == 0 {
            return Lowering::Again;
        }
        reclaim_to(limit);
        let done = held() <= limit && files::write(&self.0, "memory.max", limit).is_ok();
        if done { Lowering::Done } else { Lowering::Refused }
    }

    fn set_paused(&self, paused: bool) {
        _ = files::write(&self.0, "cgroup.freeze", u8::from(paused));
    }

    fn reusable(&self) -> Option<Duration> {
        (files::number(&self.0, "memory.current")? < MAX_REUSABLE_BYTES).then(|| cpu_time(&self.0))
    }

    fn high_water(&self) -> Option<Memory> {
        files::number(&self.0, "memory.peak").map(Memory)
    }

    fn out_of_memory(&self) -> Option<Reason> {
        let happened = |event| files::fields(&self.0, "memory.events", &[event]) > 0;
        if !happened("oom_kill") {
            return None;
        }
        Some(if happened("oom") { Reason::Oom } else { Reason::Evicted })
    }
}
