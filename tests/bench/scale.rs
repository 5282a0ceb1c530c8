//! The control services under `neap bench`.

use std::{thread::sleep, time::Duration};

use neap_harness::{Cluster, Running, Signal, signal, wait_until};
use procfs::process::Process;

use super::{median, millis, processes::proportional, report, tabulate, time, up};

const RUNNING: u64 = 200_000;

pub fn allocations() {
    let rates: Vec<f64> = (0..5).map(|_| highest_rate(&up("--nodes 0"))).collect();
    let half = median(&rates) / 2.0;
    tabulate("5,000 nodes, allocations a second", rates);
    report("  ask to grant at half that, p99, ms", 5, || delay_at(half));
    report("allocations a second with a maximum on every queue", 5, || {
        let cluster = up("--nodes 0");
        for queue in 0..10 {
            cluster.neap(&format!("queue set bench-{queue} --max-cpu 100000 --max-mem 200T")).ok();
        }
        highest_rate(&cluster)
    });
}

fn highest_rate(cluster: &Cluster) -> f64 {
    cluster.json("bench --nodes 5000")["allocations_per_s"].as_f64().expect("it is a number")
}

/// The 99th percentile from ask to grant, in ms.
pub fn delay_at(rate: f64) -> f64 {
    let figures = up("--nodes 0").json(&format!("bench --nodes 5000 --rate {rate:.0}"));
    assert!(figures["allocations_per_s"].as_f64() > Some(0.95 * rate), "it fell behind: {figures}");
    figures["ask_to_grant_ms"]["p99"].as_f64().expect("tasks were granted")
}

/// Heartbeats cost the same whether or not anything is placed, so here they are rare.
pub fn growth() {
    for (nodes, waiting) in [(2_000, 100_000), (20_000, 1_000_000)] {
        report(&format!("{nodes} nodes, {waiting} waiting, CPU us per allocation"), 3, || {
            let cluster = up("--nodes 0");
            let _load = load(&cluster, &format!("--nodes {nodes} --waiting {waiting} --heartbeat 10s"));
            wait_until("tasks run", || tasks(&cluster, "succeeded") > 0);
            sleep(Duration::from_secs(3));
            assert!(tasks(&cluster, "pending") > waiting / 2);
            let control = Process::new(cluster.pid("run/control.pid") as i32).expect("it runs");
            let cpu_ticks = || control.stat().map(|stat| stat.utime + stat.stime).expect("it runs");
            let tasks_before = tasks(&cluster, "succeeded");
            let ticks_before = cpu_ticks();
            sleep(Duration::from_secs(10));
            let allocations = tasks(&cluster, "succeeded") - tasks_before;
            let cpu_seconds = (cpu_ticks() - ticks_before) as f64 / procfs::ticks_per_second() as f64;
            1e6 * cpu_seconds / allocations as f64
        });
    }
}

/// Memory, restart time and dashboard time of a large cluster whose nodes send a heartbeat every 3 s.
pub fn large() {
    let mut memory = Vec::new();
    let mut after_kill = Vec::new();
    let mut after_term = Vec::new();
    let mut pages = Vec::new();
    for _ in 0..3 {
        let cluster = up("--nodes 0");
        let idle = proportional(&cluster, "run/control.pid");
        let _load = load(
            &cluster,
            &format!("--nodes 5000 --cpu 128 --mem 512G --tasks {RUNNING} --task-time 10h --heartbeat 3s"),
        );
        wait_until("all run", || tasks(&cluster, "running") == RUNNING);
        sleep(Duration::from_secs(10));
        memory.push((proportional(&cluster, "run/control.pid") - idle) * 1024.0 * 1024.0 / RUNNING as f64);
        let page = format!(
            "curl -sf '{0}ui/cluster?seconds=1800&busiest=true' '{0}ui/jobs' '{0}ui/events'",
            cluster.json("up")["dashboard"].as_str().expect("it has one")
        );
        pages.extend((0..5).map(|_| millis(time(|| cluster.shell(&page).ok()))));
        for (ending, times) in [(Signal::KILL, &mut after_kill), (Signal::TERM, &mut after_term)] {
            let control = cluster.pid("run/control.pid");
            times.push(millis(time(|| {
                signal(control, ending);
                wait_until("it has been started again", || cluster.pid("run/control.pid") != control);
                cluster.neap(&format!("wait {}", cluster.neap("submit -- true").ok())).ok()
            })));
            assert_eq!(tasks(&cluster, "running"), RUNNING);
            sleep(Duration::from_secs(3));
        }
    }

    tabulate("200,000 running on 5,000 nodes, bytes for each", memory);
    tabulate("  from kill -9 of control to a new task's end, ms", after_kill);
    tabulate("  from SIGTERM, ms", after_term);
    tabulate("  the dashboard's request, ms", pages);
}

/// Starts `neap bench`, which goes on until the result is dropped.
pub fn load(cluster: &Cluster, options: &str) -> Running {
    Running::start(&mut cluster.command(&format!("bench --duration 1h {options}")))
}

fn tasks(cluster: &Cluster, state: &str) -> u64 {
    cluster.json("top")["tasks"][state].as_u64().expect("it is a number")
}
