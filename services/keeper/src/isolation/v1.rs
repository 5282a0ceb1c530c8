//! cgroup v1: a group in each of up to five hierarchies.

use std::{
    collections::BTreeMap,
    num::NonZeroU32,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
    time::Duration,
};

use neap_keeper_core::{CpuClass, DiskLimit};
use neap_messages::{Class, ContainerId, Cpu, Memory, Reason, node::Isolation, protection::CpuControl};
use rustix::process::Pid;

use super::{
    Entrance, Group, Isolator, Location, MAX_REUSABLE_BYTES, MemoryGroup, RECLAIM_STEP, Sample,
    cpu::{Weights, quota},
    files::{self, Cgroup},
    home::Controllers,
    oom_alarm::OomAlarm,
    processes::ProcessLimits,
};
use crate::{
    fault::Fault,
    protocol::{Device, DiskUse},
    sizing::Lowering,
};

const LIMIT: &str = "memory.limit_in_bytes";
const LIMIT_WITH_SWAP: &str = "memory.memsw.limit_in_bytes";

const WEIGHTS: Weights = Weights { file: "cpu.shares", default: 1024, least: 2, most: 262_144, is_root };

/// A charge fails up to this much short of the limit.
const CHARGE_SLACK: Memory = Memory::mib(2);

/// Only the root of a hierarchy has this file.
pub fn is_root(group: &Path) -> bool {
    group.join("release_agent").exists()
}

pub fn cpu_time(group: &Path) -> Duration {
    Duration::from_nanos(files::number(group, "cpuacct.usage").unwrap_or(0))
}

/// Groups of one name, side by side in the hierarchies.
struct Groups {
    paths: Controllers<PathBuf>,
    /// Each of `paths` once.
    owned: Vec<Cgroup>,
    /// A container has no blkio group of its own, since a limit on v1 does not reach the groups below. It enters this one.
    common_blkio: Option<PathBuf>,
    /// Fires when this group, or any above it, runs out of memory. It is `None` if it was set up too late to tell.
    alarm: OnceLock<Option<OomAlarm>>,
    /// Fires when a group above it does.
    outer_alarm: Option<Arc<OomAlarm>>,
    /// An earlier keeper made it.
    is_reopened: bool,
}

impl Groups {
    fn create(paths: Controllers<PathBuf>) -> Result<Self, Fault> {
        let owned = paths.distinct().into_iter().map(Cgroup::create).collect::<Result<_, _>>()?;
        Ok(Self { paths, owned, common_blkio: None, alarm: OnceLock::new(), outer_alarm: None, is_reopened: false })
    }

    fn reopen(paths: Controllers<PathBuf>) -> Self {
        let owned = paths.distinct().into_iter().map(Cgroup).collect();
        Self { paths, owned, common_blkio: None, alarm: OnceLock::new(), outer_alarm: None, is_reopened: true }
    }

    fn has_reached_limit(&self) -> bool {
        let limit = files::number(self.memory(), LIMIT).unwrap_or(u64::MAX);
        self.high_water().is_some_and(|peak| peak.0 + CHARGE_SLACK.0 >= limit)
    }

    fn set_alarm(&self) -> Option<OomAlarm> {
        let mut alarm = OomAlarm::on(self.memory())?;
        // If a group from an earlier keeper has reached its limit, that is most likely page cache, which kills nothing.
        if !self.is_reopened && self.has_reached_limit() {
            alarm.may_have_missed_notice();
        }
        (!self.has_been_killed()).then_some(alarm)
    }

    fn memory(&self) -> &Path {
        &self.paths.memory
    }

    fn cpu_time(&self) -> Duration {
        cpu_time(&self.paths.cpuacct)
    }

    fn has_been_killed(&self) -> bool {
        files::fields(self.memory(), "memory.oom_control", &["oom_kill"]) > 0
    }

    /// The limit on memory and swap together may never be below that on memory, hence the order here and in raising.
    fn tighten(&self, limit: u64) -> Result<(), Fault> {
        files::write(self.memory(), LIMIT, limit)?;
        files::write_if_present(self.memory(), LIMIT_WITH_SWAP, limit)
    }
}

pub struct NodeCgroup {
    groups: Groups,
    process_limits: ProcessLimits,
    alarm: Option<Arc<OomAlarm>>,
}

impl NodeCgroup {
    pub fn new(mut home: Controllers<PathBuf>, name: &str) -> Result<Self, Fault> {
        home.pids.take_if(|pids| !files::is_writable(pids));
        home.blkio.take_if(|blkio| !files::is_writable(blkio));
        let node = Self::of(Groups::create(home.join(name))?);
        // Without swap accounting, this is all that keeps a task from swapping past its limit. Groups below inherit it.
        files::write_if_present(node.groups.memory(), "memory.swappiness", 0)?;
        node.groups.set_process_limit(node.process_limits.common);
        Ok(node)
    }

    pub fn reopen(paths: Controllers<PathBuf>) -> Self {
        Self::of(Groups::reopen(paths))
    }

    fn of(groups: Groups) -> Self {
        let process_limits = ProcessLimits::below(groups.paths.pids.as_deref().and_then(Path::parent));
        let alarm = OomAlarm::on(groups.memory()).map(Arc::new);
        Self { groups, process_limits, alarm }
    }

    fn paths_of(&self, container: &str) -> Controllers<PathBuf> {
        Controllers { blkio: None, ..self.groups.paths.join(container) }
    }

    fn adopt(&self, mut container: Groups) -> Arc<dyn Group> {
        container.common_blkio.clone_from(&self.groups.paths.blkio);
        container.outer_alarm.clone_from(&self.alarm);
        Arc::new(container)
    }
}

impl Isolator for NodeCgroup {
    fn kind(&self) -> Isolation {
        Isolation::Cgroup1
    }

    fn create(&self, id: ContainerId, limit: Memory) -> Result<Arc<dyn Group>, Fault> {
        let groups = Groups::create(self.paths_of(&format!("container-{id}")))?;
        groups.tighten(limit.0)?;
        Ok(self.adopt(groups))
    }

    fn reopen(&self, name: &str, _: Memory) -> Arc<dyn Group> {
        self.adopt(Groups::reopen(self.paths_of(name)))
    }

    fn location(&self) -> Location {
        Location::V1(self.groups.paths.clone())
    }

    fn node_cgroups(&self) -> Vec<PathBuf> {
        self.groups.owned.iter().map(|group| group.0.clone()).collect()
    }

    fn sample(&self) -> Sample {
        if let Some(alarm) = &self.alarm {
            alarm.note_time();
        }
        self.groups.sample()
    }

    fn set_quota(&self, cpu: Option<Cpu>) -> Result<(), Fault> {
        self.groups.set_cap(cpu)
    }

    fn set_cpu_class(&self, class: CpuClass) -> CpuControl {
        WEIGHTS.set_class(&self.groups.paths.cpu, class)
    }

    fn memory(&self) -> Option<MemoryGroup> {
        Some(MemoryGroup::v1(self.groups.memory()))
    }

    fn process_limit(&self, chosen: Option<NonZeroU32>) -> Option<u64> {
        self.process_limits.in_force(self.groups.paths.pids.is_some(), chosen)
    }

    /// On v1 the kernel limits reads, direct writes and what a task's own `fsync` writes, but no other buffered writes.
    fn set_disk_limit(&self, Device(major, minor): Device, limit: DiskLimit) -> Result<(), Fault> {
        let Some(blkio) = &self.groups.paths.blkio else { return Ok(()) };
        for (file, rate) in
            [("blkio.throttle.read_bps_device", limit.read), ("blkio.throttle.write_bps_device", limit.write)]
        {
            files::write_if_present(blkio, file, format_args!("{major}:{minor} {}", rate.unwrap_or_default().0))?;
        }
        Ok(())
    }

    fn disk_use(&self) -> BTreeMap<Device, DiskUse> {
        let mut disks: BTreeMap<Device, DiskUse> = BTreeMap::new();
        let Some(blkio) = &self.groups.paths.blkio else { return disks };
        let bytes = files::read(blkio, "blkio.throttle.io_service_bytes_recursive");
        for (device, count) in counts_by_disk(&bytes, " Read ") {
            disks.entry(device).or_default().bytes_read = count;
        }
        for (device, count) in counts_by_disk(&bytes, " Write ") {
            disks.entry(device).or_default().bytes_written = count;
        }
        for (device, count) in counts_by_disk(&files::read(blkio, "blkio.throttle.io_serviced_recursive"), " Write ") {
            disks.entry(device).or_default().writes = count;
        }
        disks
    }
}

/// Reads the lines like `8:0 Write 4096` that have this word between the disk and the count.
fn counts_by_disk(text: &str, word: &str) -> impl Iterator<Item = (Device, u64)> {
    let pairs = text.lines().filter_map(move |line| line.split_once(word));
    pairs.filter_map(|(device, count)| Some((Device::parse(device)?, count.parse().ok()?)))
}

impl Group for Groups {
    fn name(&self) -> String {
        files::name(self.memory())
    }

    fn entrance(&self) -> Entrance {
        // A thread that moves only itself avoids the kernel's global lock. Before exec, there is just this one.
        let groups = self.owned.iter().map(|group| &group.0).chain(&self.common_blkio);
        Entrance::Files(groups.map(|group| group.join("tasks")).collect())
    }

    fn members(&self) -> Vec<Pid> {
        files::members(self.memory())
    }

    fn kill(&self) {
        files::kill(self.paths.pids.as_deref().unwrap_or(self.memory()));
    }

    fn set_process_limit(&self, limit: u64) -> bool {
        self.paths.pids.as_ref().is_some_and(|pids| files::write(pids, "pids.max", limit).is_ok())
    }

    fn sample(&self) -> Sample {
        Sample::of(&MemoryGroup::v1(self.memory()), self.cpu_time())
    }

    fn set_share(&self, cpu: Cpu, class: Class) -> Result<(), Fault> {
        WEIGHTS.set_share(&self.paths.cpu, cpu, class)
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

    fn cpu_counter(&self) -> Option<Duration> {
        Some(self.cpu_time())
    }

    fn reusable(&self) -> Option<Duration> {
        (files::number(self.memory(), "memory.usage_in_bytes")? < MAX_REUSABLE_BYTES).then(|| self.cpu_time())
    }

    fn high_water(&self) -> Option<Memory> {
        files::number(self.memory(), "memory.max_usage_in_bytes").map(Memory)
    }

    /// v1 does not say whose limit a kill was for. The peak alone would not tell, since page cache fills any limit.
    fn out_of_memory(&self) -> Option<Reason> {
        if !self.has_been_killed() {
            return None;
        }
        let was_at_limit = self.has_reached_limit();
        let outer_limit_was_hit = self.outer_alarm.as_ref().is_some_and(|alarm| alarm.has_just_fired());
        // No alarm fires when the whole machine runs out.
        let no_limit_was_hit = matches!(self.alarm.get(), Some(Some(alarm)) if alarm.has_stayed_silent());
        Some(if was_at_limit && !outer_limit_was_hit && !no_limit_was_hit { Reason::Oom } else { Reason::Evicted })
    }

    /// The kernel kills only the largest process, and the rest of the task would carry on without it.
    fn alarm(&self) -> Option<OwnedFd> {
        self.alarm.get_or_init(|| self.set_alarm()).as_ref()?.descriptor()
    }
}
