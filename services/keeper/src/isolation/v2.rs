//! cgroup v2.

use std::{
    collections::BTreeMap,
    fs, io,
    num::NonZeroU32,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use neap_keeper_core::{CpuClass, DiskLimit};
use neap_messages::{Class, ContainerId, Cpu, Memory, Reason, node::Isolation, protection::CpuControl};
use rustix::process::Pid;

use super::{
    Entrance, Group, Home, Isolator, Location, MAX_REUSABLE_BYTES, MemoryGroup, RECLAIM_STEP, Sample,
    cpu::{Weights, quota},
    files::{self, Cgroup},
    processes::ProcessLimits,
};
use crate::{
    fault::{Doing, Fault},
    protocol::{Device, DiskUse},
    sizing::Lowering,
};

/// The leaf to which neap's own processes move, so that the group they came from can have limited children.
const LEAF: &str = "neap-services";
/// neap does without these controllers where it is not given them. Before systemd 252, a user's manager has no `cpu`.
const OPTIONAL_CONTROLLERS: [&str; 3] = ["cpu", "pids", "io"];

const WEIGHTS: Weights = Weights { file: "cpu.weight", default: 100, least: 1, most: 10_000, is_root };

/// If `group` is neap's leaf, the group that neap's processes came from.
pub fn parent_of_leaf(group: &Path) -> Option<&Path> {
    if group.ends_with(LEAF) { group.parent() } else { None }
}

fn is_root(group: &Path) -> bool {
    !group.join("cgroup.type").exists()
}

pub fn cpu_time(group: &Path) -> Duration {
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
    move_down(home, &residents)
}

fn move_down(home: &Path, pids: &str) -> Result<(), Fault> {
    let leaf = home.join(LEAF);
    fs::create_dir_all(&leaf).at("create the cgroup", &leaf)?;
    pids.lines().try_for_each(|pid| files::write(&leaf, "cgroup.procs", pid))
}

fn enable_controllers(group: &Path, optional: &[&str]) -> Result<(), Fault> {
    files::write(group, "cgroup.subtree_control", "+memory")?;
    for controller in optional {
        _ = files::write(group, "cgroup.subtree_control", format_args!("+{controller}"));
    }
    Ok(())
}

fn has_cpu_controller(group: &Path) -> bool {
    group.join(WEIGHTS.file).exists()
}

pub struct NodeCgroup(Cgroup, ProcessLimits);

impl NodeCgroup {
    /// A `home` that `is_set_aside` for the tasks holds only the process that keeps its systemd unit alive.
    pub fn new(home: &Path, is_set_aside: bool, name: &str) -> Result<Self, Fault> {
        if is_set_aside {
            fs::metadata(home).at("find the cgroup", home)?;
            move_down(home, &files::read(home, "cgroup.procs"))?;
        } else {
            move_to_leaf(home)?;
        }
        enable_controllers(home, &OPTIONAL_CONTROLLERS)?;
        let top = Cgroup::create(home.join(name))?;
        // Disks are limited only for all containers together.
        enable_controllers(&top.0, &["cpu", "pids"])?;
        let limits = ProcessLimits::below(Some(home));
        files::write_if_present(&top.0, "pids.max", limits.common)?;
        Ok(Self(top, limits))
    }

    pub fn reopen(path: PathBuf) -> Self {
        let limits = ProcessLimits::below(path.parent());
        Self(Cgroup(path), limits)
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

    fn set_cpu_class(&self, class: CpuClass) -> CpuControl {
        if has_cpu_controller(&self.0.0) {
            WEIGHTS.set_class(&self.0.0, class)
        } else {
            Home::V2(self.0.0.clone()).reach_of_priorities()
        }
    }

    fn memory(&self) -> Option<MemoryGroup> {
        Some(MemoryGroup::v2(&self.0.0))
    }

    fn process_limit(&self, chosen: Option<NonZeroU32>) -> Option<u64> {
        self.1.in_force(self.0.0.join("pids.max").exists(), chosen)
    }

    fn set_disk_limit(&self, Device(major, minor): Device, limit: DiskLimit) -> Result<(), Fault> {
        let [read, write] = [limit.read, limit.write].map(|rate| rate.map_or("max".into(), |rate| rate.0.to_string()));
        files::write_if_present(&self.0.0, "io.max", format_args!("{major}:{minor} rbps={read} wbps={write}"))
    }

    fn limits_writes(&self) -> bool {
        self.0.0.join("io.max").exists()
    }

    fn disk_use(&self) -> BTreeMap<Device, DiskUse> {
        files::read(&self.0.0, "io.stat").lines().filter_map(use_of_disk).collect()
    }
}

/// Reads a line like `8:0 rbytes=4096 wbytes=0 rios=1 wios=0`.
fn use_of_disk(line: &str) -> Option<(Device, DiskUse)> {
    let (device, figures) = line.split_once(' ')?;
    let figure = |name: &str| figures.split(' ').find_map(|figure| figure.strip_prefix(name)?.parse().ok());
    let used = DiskUse { bytes_read: figure("rbytes=")?, bytes_written: figure("wbytes=")?, writes: figure("wios=")? };
    Some((Device::parse(device)?, used))
}

impl Group for Cgroup {
    fn name(&self) -> String {
        files::name(&self.0)
    }

    fn entrance(&self) -> Entrance {
        Entrance::Files(vec![self.0.join("cgroup.procs")])
    }

    fn members(&self) -> Vec<Pid> {
        files::members(&self.0)
    }

    fn kill(&self) {
        files::kill(&self.0);
    }

    fn set_process_limit(&self, limit: u64) -> bool {
        files::write(&self.0, "pids.max", limit).is_ok()
    }

    fn sample(&self) -> Sample {
        Sample::of(&MemoryGroup::v2(&self.0), cpu_time(&self.0))
    }

    fn set_share(&self, cpu: Cpu, class: Class) -> Result<(), Fault> {
        if has_cpu_controller(&self.0) { WEIGHTS.set_share(&self.0, cpu, class) } else { Ok(()) }
    }

    fn set_cap(&self, cpu: Option<Cpu>) -> Result<(), Fault> {
        files::write_if_present(&self.0, "cpu.max", cpu.map_or("max".into(), |cpu| quota(cpu).to_string()))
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

    fn cpu_counter(&self) -> Option<Duration> {
        Some(cpu_time(&self.0))
    }

    fn reusable(&self) -> Option<Duration> {
        (files::number(&self.0, "memory.current")? < MAX_REUSABLE_BYTES).then(|| cpu_time(&self.0))
    }

    fn high_water(&self) -> Option<Memory> {
        files::number(&self.0, "memory.peak").map(Memory)
    }

    fn spare_others_at_oom(&self) -> Result<(), Fault> {
        files::write(&self.0, "memory.oom.group", 0)
    }

    fn out_of_memory(&self) -> Option<Reason> {
        let happened = |event| files::fields(&self.0, "memory.events", &[event]) > 0;
        if !happened("oom_kill") {
            return None;
        }
        Some(if happened("oom") { Reason::Oom } else { Reason::Evicted })
    }
}
