//! The memory and the CPU time of a cluster's processes, each named by its pid file.

use std::time::Duration;

use neap_harness::Cluster;
use procfs::process::Process;

pub const CONTROL: &str = "run/control.pid";
pub const AGENT: &str = "run/node-1.pid";
pub const KEEPER: &str = "nodes/node-1/keeper.pid";
pub const NATS: &str = "run/nats.pid";

/// The proportional set size, in MiB: a page that several processes share is divided among them.
pub fn proportional(cluster: &Cluster, pid_file: &str) -> f64 {
    mib_of(cluster, pid_file, "Pss")
}

/// The part of that which is not mapped from files.
pub fn anonymous(cluster: &Cluster, pid_file: &str) -> f64 {
    mib_of(cluster, pid_file, "Pss_Anon")
}

fn mib_of(cluster: &Cluster, pid_file: &str, field: &str) -> f64 {
    let rollup = process(cluster, pid_file).smaps_rollup().expect("it runs").memory_map_rollup;
    rollup.0[0].extension.map[field] as f64 / 1024.0 / 1024.0
}

/// It is exact, unlike the ticks in `/proc`.
pub fn cpu_time(cluster: &Cluster, pid_file: &str) -> Duration {
    let mut clock = 0;
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: each call writes only to the variable that it is given.
    let has_failed = unsafe {
        libc::clock_getcpuclockid(process(cluster, pid_file).pid, &mut clock) != 0
            || libc::clock_gettime(clock, &mut time) != 0
    };
    assert!(!has_failed, "the process in {pid_file} has no clock");
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

fn process(cluster: &Cluster, pid_file: &str) -> Process {
    Process::new(cluster.pid(pid_file) as i32).expect("it runs")
}
