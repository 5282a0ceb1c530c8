//! Finding this process's own cgroup. neap makes groups only below it.

use std::{
    io,
    path::{Path, PathBuf},
};

use neap_messages::{Cpu, Memory};
use procfs::{
    ProcessCGroup,
    process::{MountInfo, Process},
};
use serde::{Deserialize, Serialize};

use super::{files, v2};
use crate::fault::{Doing, Fault};

pub enum Home {
    V1(Controllers<PathBuf>),
    V2(PathBuf),
}

/// A value for each v1 controller that neap uses. `cpu` and `cpuacct` are often mounted together.
#[derive(Clone, Serialize, Deserialize)]
pub struct Controllers<T> {
    pub memory: T,
    pub cpu: T,
    pub cpuacct: T,
}

impl Controllers<PathBuf> {
    pub(super) fn join(&self, name: &str) -> Self {
        Self { memory: self.memory.join(name), cpu: self.cpu.join(name), cpuacct: self.cpuacct.join(name) }
    }

    /// Each path once.
    pub(super) fn distinct(&self) -> Vec<PathBuf> {
        let mut distinct = Vec::new();
        for path in [&self.memory, &self.cpu, &self.cpuacct] {
            if !distinct.contains(path) {
                distinct.push(path.clone());
            }
        }
        distinct
    }
}

impl Home {
    pub fn find() -> Result<Self, Fault> {
        let facts = Process::myself().and_then(|me| Ok((me.cgroups()?.0, me.mountinfo()?.0)));
        let (groups, mounts) = facts.map_err(io::Error::other).doing("read /proc/self")?;
        let v1 = |name: &str| {
            let group = groups.iter().find(|group| group.controllers.iter().any(|controller| controller == name))?;
            locate(
                group,
                mounts.iter().filter(|mount| mount.fs_type == "cgroup" && mount.super_options.contains_key(name)),
            )
        };
        if let (Some(memory), Some(cpu), Some(cpuacct)) = (v1("memory"), v1("cpu"), v1("cpuacct")) {
            return Ok(Self::V1(Controllers { memory, cpu, cpuacct }));
        }
        let unified = groups.iter().find(|group| group.hierarchy == 0);
        let path = unified.and_then(|group| locate(group, mounts.iter().filter(|mount| mount.fs_type == "cgroup2")));
        let path = path.ok_or_else(|| io::Error::other("no cgroup file system is mounted")).doing("find a cgroup")?;
        Ok(Self::V2(v2::parent_of_leaf(&path).unwrap_or(&path).into()))
    }

    /// The enclosing group that has this limit on memory, if one has.
    pub(crate) fn limited_to(&self, limit: Memory) -> Option<&Path> {
        let (home, file) = match self {
            Self::V1(home) => (&home.memory, "memory.limit_in_bytes"),
            Self::V2(home) => (home, "memory.max"),
        };
        home.ancestors().find(|group| files::number(group, file) == Some(limit.0))
    }

    /// The memory in use in that group.
    pub(crate) fn use_under(&self, limit: Memory) -> Option<Memory> {
        let fields = if matches!(self, Self::V1(_)) { ["total_rss", "total_shmem"] } else { ["anon", "shmem"] };
        Some(Memory(files::fields(self.limited_to(limit)?, "memory.stat", &fields)))
    }

    /// The tightest limits of this group and those around it.
    pub fn limits(&self) -> (Cpu, Memory) {
        let per_mille = |quota: u64, period: u64| (quota * 1000).checked_div(period);
        let (cpu, mem) = match self {
            Self::V1(home) => (
                tightest(&home.cpu, |group| {
                    per_mille(files::number(group, "cpu.cfs_quota_us")?, files::number(group, "cpu.cfs_period_us")?)
                }),
                tightest(&home.memory, |group| files::number(group, "memory.limit_in_bytes")),
            ),
            Self::V2(home) => (
                tightest(home, |group| {
                    let max = files::read(group, "cpu.max");
                    let (quota, period) = max.trim().split_once(' ')?;
                    per_mille(quota.parse().ok()?, period.parse().ok()?)
                }),
                tightest(home, |group| files::number(group, "memory.max")),
            ),
        };
        (cpu.map_or(Cpu::MAX, Cpu), mem.map_or(Memory::MAX, Memory))
    }
}

/// A mount may show only part of the hierarchy, as in a container.
fn locate<'a>(group: &ProcessCGroup, mut mounts: impl Iterator<Item = &'a MountInfo>) -> Option<PathBuf> {
    mounts.find_map(|mount| Some(mount.mount_point.join(Path::new(&group.pathname).strip_prefix(&mount.root).ok()?)))
}

fn tightest(group: &Path, limit: impl Fn(&Path) -> Option<u64>) -> Option<u64> {
    group.ancestors().filter_map(limit).min()
}
