//! Holding `neap usage` against the kernel's counters and the events.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread::sleep,
    time::Duration,
};

use neap_harness::KernelCounter;

use crate::site::{Kind, Site};

const TOLERANCE: f64 = 0.02;

/// Reads the nodes' counters until `calm` is set.
pub fn follow_kernel(site: &Site, calm: &AtomicBool) -> KernelCounter {
    let mut kernel = KernelCounter::default();
    while !calm.load(Ordering::Relaxed) {
        read_nodes(site, &mut kernel);
        sleep(Duration::from_millis(20));
    }
    kernel
}

fn read_nodes(site: &Site, kernel: &mut KernelCounter) {
    for node in site.hosts.iter().filter(|host| host.kind == Kind::Node) {
        kernel.read(&site.cluster, &node.name);
    }
}

/// Every task must have ended.
pub fn check(site: &Site, mut kernel: KernelCounter) {
    read_nodes(site, &mut kernel);
    let total = |by: &str, field: &str| -> f64 {
        let usage = &site.read(&format!("usage --by {by}"))[0];
        usage["rows"].as_array().unwrap().iter().map(|row| row[field].as_f64().unwrap()).sum()
    };
    for by in ["user", "queue", "kind", "node"] {
        let counted = total(by, "cpu_seconds");
        let error = counted / kernel.seconds() - 1.0;
        println!(
            "by {by}, usage has {counted:.3} s of CPU and the kernel {:.3} s: {:+.2}%",
            kernel.seconds(),
            error * 100.0
        );
        assert!(error.abs() < TOLERANCE);
    }
    let events = site.read("events");
    let count = |kind: &str| events.iter().filter(|event| event["kind"] == kind).count() as f64;
    assert_eq!(total("user", "jobs"), count("job_submitted"));
    assert_eq!(total("user", "attempts"), count("task_ended"));
}
