//! The kernel's own count of the CPU time that tasks have used.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use crate::Cluster;

/// The last reading of each cgroup that has held a node's tasks, by its path and the inode of its counter. A keeper
/// that starts makes the group anew, so read often if keepers are killed.
#[derive(Default)]
pub struct KernelCounter(BTreeMap<(PathBuf, u64), Duration>);

impl KernelCounter {
    pub fn read(&mut self, cluster: &Cluster, node: &str) {
        let groups = fs::read_to_string(cluster.state(&format!("nodes/{node}/cgroups"))).unwrap_or_default();
        for group in groups.lines().map(PathBuf::from) {
            if let Some((inode, time)) = cpu_time(&group) {
                self.0.insert((group, inode), time);
            }
        }
    }

    pub fn seconds(&self) -> f64 {
        self.0.values().sum::<Duration>().as_secs_f64()
    }
}

/// `None` if the group has gone, or is in a hierarchy of cgroup v1 that counts no CPU time.
fn cpu_time(group: &Path) -> Option<(u64, Duration)> {
    let read = |name: &str| {
        let file = File::open(group.join(name)).ok()?;
        Some((file.metadata().ok()?.ino(), io::read_to_string(file).ok()?))
    };
    if let Some((inode, text)) = read("cpuacct.usage") {
        return Some((inode, Duration::from_nanos(text.trim().parse().ok()?)));
    }
    let (inode, text) = read("cpu.stat")?;
    let micros = text.lines().find_map(|line| line.strip_prefix("usage_usec "))?;
    Some((inode, Duration::from_micros(micros.parse().ok()?)))
}
