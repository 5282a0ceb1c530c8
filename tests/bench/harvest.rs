//! What opportunistic work costs those whose room it uses: a service's latency, and whether anyone is killed.

use std::{
    env,
    io::Read,
    path::Path,
    process::Stdio,
    thread::{available_parallelism, sleep},
    time::Duration,
};

use neap_harness::{Cluster, Enclosure, Running, wait_until};
use neap_keeper::isolation::{Controllers, Home};
use procfs::{CurrentSI, KernelStats};

use super::{NEAP, kill_all, tabulate};

const SPIN: &str = "while :; do :; done";
const TRIES: usize = 5;
const ROUNDS: usize = 100;
/// A command that holds 120 MiB, and writes once it has them.
const HOLD: &str = "dd if=/dev/zero bs=120M count=1 iflag=fullblock";
const HOLDERS: usize = 11;

fn this_program(role: &str) -> String {
    format!("'{}' {role}", env::current_exe().expect("this program has a path").display())
}

#[derive(Clone, Copy)]
enum Neighbour {
    None,
    IdleSlice,
    Nested,
    Plain,
}

pub fn latency() {
    let Ok(Home::V1(Controllers { cpu: home, .. }) | Home::V2(home)) = Home::find() else {
        return println!("latency: skipped, since there is no cgroup");
    };
    let cases = [
        ("alone", "service", Neighbour::None),
        ("beside neap in an idle slice", "service", Neighbour::IdleSlice),
        ("beside neap in the same slice", "service", Neighbour::Nested),
        ("beside the same load without neap", "service", Neighbour::Plain),
        ("in bursts, alone", "bursts", Neighbour::None),
        ("in bursts, beside an idle slice", "bursts", Neighbour::IdleSlice),
    ];
    // In turns, so that a noisy minute does not fall on one case alone.
    let tries: Vec<_> =
        (0..TRIES).map(|_| cases.map(|(_, role, neighbour)| serve_beside(&home, role, neighbour))).collect();
    for (position, (name, ..)) in cases.iter().enumerate() {
        tabulate(
            &format!("a service's p99 {name}, us"),
            tries.iter().map(|cases| cases[position].p99_micros).collect(),
        );
        tabulate("  machine CPU, %", tries.iter().map(|cases| cases[position].cpu_percent).collect());
    }
}

struct Served {
    p99_micros: f64,
    /// How busy the whole machine was.
    cpu_percent: f64,
}

/// The groups are laid out as systemd does: slices at the top, and a group for each unit in them.
fn serve_beside(home: &Path, role: &str, neighbour: Neighbour) -> Served {
    let [system, own] = ["system", "slice"].map(|name| Enclosure::below(home, name));
    let slice = if matches!(neighbour, Neighbour::IdleSlice) { &own } else { &system };
    for slice in [&system, &own] {
        let is_v2 = slice.0.join("cgroup.type").exists();
        if is_v2 {
            slice.set("cgroup.subtree_control", "+cpu +memory");
        }
    }
    own.set("cpu.idle", 1);
    let service = Enclosure::below(&system.0, "service");
    let unit = Enclosure::below(&slice.0, "unit");
    let cluster = Cluster::new(NEAP);
    let cpus = available_parallelism().map_or(1, usize::from);
    let serve =
        |seconds: u32| Running::start(&mut service.shell(&cluster, &this_program(&format!("{role} {seconds}"))));
    let warm_up = serve(5);
    let mut hogs = Vec::new();
    match neighbour {
        Neighbour::None => {}
        Neighbour::Plain => {
            hogs.extend((0..cpus).map(|_| Running::start(&mut unit.shell(&cluster, &format!("sh -c '{SPIN}'")))))
        }
        Neighbour::IdleSlice | Neighbour::Nested => {
            unit.up(&cluster, "");
            cluster.neap("node set node-1 --follow on").ok();
            cluster.submit(&format!("--class opportunistic --cpu 0.5 --mem 16M --array 1-{cpus}"), SPIN);
        }
    }
    warm_up.finish().ok();
    let idle = || KernelStats::current().expect("/proc/stat can be read").total.idle_duration();
    let before = idle();
    let p99 = serve(10).finish().ok();
    let idle = (idle() - before).as_secs_f64() / 10.0 / cpus as f64;
    Served { p99_micros: p99.trim().parse().expect("it prints a number"), cpu_percent: 100.0 * (1.0 - idle) }
}

struct Round {
    intruder_was_killed: bool,
    kernel_killed_anything: bool,
}

/// Runs each round in a cgroup of 2 GiB, and prints how many rounds ended in a kill.
fn count(name: &str, round: &dyn Fn(&Enclosure, &Cluster) -> Round) {
    let Ok(Home::V1(Controllers { memory: home, .. }) | Home::V2(home)) = Home::find() else {
        return println!("{name}: skipped, since there is no cgroup");
    };
    let mut killed = 0;
    let mut by_kernel = 0;
    for _ in 0..ROUNDS {
        let group = Enclosure::below(&home, "squeeze");
        let cluster = Cluster::new(NEAP);
        group.limit_memory(2 << 30);
        let outcome = round(&group, &cluster);
        killed += u32::from(outcome.intruder_was_killed);
        by_kernel += u32::from(outcome.kernel_killed_anything);
    }
    println!("{name}: killed in {killed} of {ROUNDS} rounds; the kernel killed anything in {by_kernel}");
}

pub fn squeeze() {
    let gulp = this_program("gulp 1500");
    count("a guaranteed task that takes 1.5G of 2G", &|group, cluster| {
        among_opportunistic_tasks(group, cluster, || {
            cluster.shell(&format!("neap run --name gulp --mem 1600M -- {gulp}")).ok();
            // A task that the kernel has killed runs again, so its exit code does not tell.
            let attempts = cluster.task("gulp/0")["attempt"].as_u64().expect("it is a number");
            assert!(attempts <= 2, "it needed {attempts} attempts");
            attempts > 1
        })
    });
    count("a foreign process that does", &|group, cluster| {
        among_opportunistic_tasks(group, cluster, || {
            Running::start(&mut group.shell(cluster, &gulp)).finish().code != Some(0)
        })
    });
}

pub fn unguarded() {
    let gulp = this_program("gulp 1500");
    count("the same load without neap", &|group, cluster| {
        let start =
            |_| group.shell(cluster, HOLD).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().expect("dd runs");
        let mut holders: Vec<_> = (0..HOLDERS).map(start).collect();
        for holder in &mut holders {
            holder.stdout.as_mut().expect("it has a pipe").read_exact(&mut [0]).expect("it writes");
        }
        let killed = Running::start(&mut group.shell(cluster, &gulp)).finish().code != Some(0);
        let others = holders.iter_mut().any(|holder| holder.try_wait().is_ok_and(|status| status.is_some()));
        kill_all(holders);
        Round { intruder_was_killed: killed, kernel_killed_anything: killed || others }
    });
}

/// `intrude` runs the program, and says whether it was killed.
fn among_opportunistic_tasks(group: &Enclosure, cluster: &Cluster, intrude: impl FnOnce() -> bool) -> Round {
    let kills = || procfs::vmstat().expect("/proc/vmstat can be read")["oom_kill"];
    group.up(cluster, "");
    cluster.submit("--class opportunistic --cpu 0.01 --mem 128M --array 1-100", &format!("{HOLD} | sleep 1000"));
    let used = || cluster.json("node show node-1")["use"]["mem_bytes"].as_u64().unwrap_or(0) as usize;
    wait_until("the node is full", || used() >= HOLDERS * (120 << 20));
    sleep(Duration::from_millis(fastrand::u64(..50)));
    let before = kills();
    let intruder_was_killed = intrude();
    Round { intruder_was_killed, kernel_killed_anything: kills() > before }
}
