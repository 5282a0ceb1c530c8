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

/// Of the threads that it has now. Unlike the process's own count, theirs are in nanoseconds.
pub fn cpu_time(cluster: &Cluster, pid_file: &str) -> Duration {
    let threads = process(cluster, pid_file).tasks().expect("it runs").flatten();
    Duration::from_nanos(threads.filter_map(|thread| thread.schedstat().ok()).map(|stat| stat.sum_exec_runtime).sum())
}

fn process(cluster: &Cluster, pid_file: &str) -> Process {
    Process::new(cluster.pid(pid_file) as i32).expect("it runs")
}
