//! `make bench`: a release build on a real local cluster, beside the same work with no scheduler at all.

mod balloon;
mod flat;
mod harvest;
mod harvest_groups;
mod images;
mod many_jobs;
mod packing;
mod peers;
mod pipelines;
mod processes;
mod scale;
mod service;
mod shipping;
mod sizes;
mod soak;
mod streams;
mod workflows;

use std::{
    env,
    io::Read,
    process::{Child, Stdio},
    thread::sleep,
    time::{Duration, Instant, SystemTime},
};

use neap_harness::{Cluster, Running, eventually, nats_server, wait_until};
use procfs::{Current, Meminfo};

use crate::processes::{AGENT, CONTROL, KEEPER, NATS, anonymous, proportional};

const NEAP: &str = env!("CARGO_BIN_EXE_neap");
const STAMP: &str = "date +%s%N > stamp";
const TASKS: u32 = 2000;
/// HyperQueue is given the whole path, so nobody searches for it.
const TRUE: &str = "/usr/bin/true";

/// Arguments choose among these by name.
const PARTS: [(&str, fn()); 27] = [
    ("speed", speed),
    ("idle", idle),
    ("jobs", many_jobs::throughput),
    ("backlog", many_jobs::backlog),
    ("commands", flat::commands),
    ("sleepers", flat::sleepers),
    ("ship", shipping::ship),
    ("images", images::images),
    ("streams", streams::streams),
    ("allocations", scale::allocations),
    ("yarn", peers::yarn),
    ("growth", scale::growth),
    ("large", scale::large),
    ("capacity", capacity),
    ("resize", sizes::resize),
    ("elastic", sizes::elastic),
    ("twelve", sizes::twelve),
    ("workflows", workflows::workflows),
    ("pipeline", pipelines::nextflow),
    ("executor", pipelines::executor),
    ("latency", harvest::latency),
    ("squeeze", harvest::squeeze),
    ("unguarded", harvest::unguarded),
    ("harvest", harvest_groups::harvest),
    ("packing", packing::packing),
    ("soak", soak::control),
    ("soak-node", soak::node),
];

fn main() {
    let words: Vec<String> = env::args().skip(1).filter(|word| word != "--bench").collect();
    if let [role, number] = &words[..]
        && let Ok(number) = number.parse()
    {
        return match role.as_str() {
            "balloon" => balloon::rise_and_fall(number),
            "run-jobs" => many_jobs::run_jobs(number as u64),
            "queue-equal" | "queue-distinct" => many_jobs::queue_jobs(number as u64, role == "queue-distinct"),
            "gulp" => balloon::gulp(number),
            "service" | "bursts" => service::serve(number, role == "bursts"),
            _ => panic!("{role} is no role of this program"),
        };
    }
    let cluster = up("");
    let version = Running::start(cluster.program(nats_server()).arg("--version")).finish().ok();
    println!("{}, isolation {}", version.trim(), cluster.json("nodes")["nodes"][0]["isolation"]);
    println!("{:<52} {:>9} {:>9} {:>9}  runs", "", "median", "least", "most");
    drop(cluster);
    for (name, part) in PARTS {
        if words.is_empty() || words.iter().any(|word| word == name) {
            part();
        }
    }
}

fn speed() {
    let cluster = up("");
    let per_second = |time: Duration| f64::from(TASKS) / time.as_secs_f64();
    report("2,000 x true on 8 slots, tasks a second", 5, || per_second(array(&cluster, TASKS)));
    let xargs = format!("seq {TASKS} | xargs -P 8 -n 1 {TRUE}");
    report("  with xargs -P 8", 5, || per_second(time(|| cluster.shell(&xargs).ok())));

    peers::hyperqueue("array");
    report("submit to start, ms", 41, || start_delay(&cluster, || cluster.submit("", STAMP)));
    let mut xargs = cluster.program("xargs");
    xargs.args(["sh", "-c", STAMP]);
    report("  with xargs", 41, || start_delay(&cluster, || Running::start(&mut xargs).finish().ok()));
    drop(cluster);
    peers::slurm();

    for heartbeat in ["1s", "60s"] {
        let cluster = up(&format!("--heartbeat {heartbeat}"));
        report(&format!("200 x true with a heartbeat of {heartbeat}, ms"), 9, || millis(array(&cluster, 200)));
    }
    report("up to first task done, ms", 9, || {
        let cluster = Cluster::new(NEAP);
        millis(time(|| {
            cluster.neap("up").ok();
            cluster.neap("run -- true").ok();
        }))
    });
}

fn idle() {
    const RUNS: usize = 3;
    let rows: [(&str, &[&str]); 3] = [
        ("idle control, MiB", &[CONTROL]),
        ("idle agent and keeper, MiB", &[AGENT, KEEPER]),
        ("idle NATS, MiB", &[NATS]),
    ];
    let mut proportional_mib = vec![Vec::new(); rows.len()];
    let mut anonymous_mib = vec![Vec::new(); rows.len()];
    for _ in 0..RUNS {
        let cluster = up("");
        cluster.neap("run -- true").ok();
        sleep(Duration::from_secs(5));
        for (row, (_, pid_files)) in rows.iter().enumerate() {
            proportional_mib[row].push(pid_files.iter().map(|file| proportional(&cluster, file)).sum());
            anonymous_mib[row].push(pid_files.iter().map(|file| anonymous(&cluster, file)).sum());
        }
    }
    for (row, (name, _)) in rows.iter().enumerate() {
        tabulate(name, proportional_mib[row].clone());
        tabulate("  of which not mapped from files", anonymous_mib[row].clone());
    }
}

fn capacity() {
    let cluster = up("");
    report("node set to a waiting task's start, ms", 21, || {
        cluster.neap("node set node-1 --mem 0").ok();
        cluster.submit("", STAMP);
        start_delay(&cluster, || cluster.neap("node set node-1 --mem 4G").ok())
    });

    cluster.neap("node set node-1 --mem 200T --follow on").ok();
    let capacity = || cluster.json("node show node-1")["capacity"]["mem_bytes"].as_u64().expect("it is a number");
    let available = || Meminfo::current().ok().and_then(|memory| memory.mem_available).expect("the kernel says");
    let mut hogs = Vec::new();
    report("foreign hog holding 512M to lower capacity, ms", 7, || {
        sleep(Duration::from_millis(1500));
        let before = capacity();
        let was_available = available();
        // `dd` fills its buffer, writes the first byte of it, and then blocks.
        let mut hog = cluster.program("dd");
        hog.args(["if=/dev/zero", "bs=512M", "count=1"]).stdout(Stdio::piped()).stderr(Stdio::null());
        hogs.push(hog.spawn().expect("dd can be run"));
        let pipe = hogs.last_mut().and_then(|hog| hog.stdout.as_mut()).expect("it has a pipe");
        pipe.read_exact(&mut [0]).expect("it writes");
        // What `dd` took can be much less than 512M: pages that the kernel had set aside for a CPU never counted as available.
        let taken = was_available.saturating_sub(available());
        millis(time(|| wait_until("capacity has fallen", || capacity() + taken * 2 / 3 <= before)))
    });
    kill_all(hogs);
}

fn kill_all(children: Vec<Child>) {
    for mut child in children {
        _ = child.kill();
        _ = child.wait();
    }
}

fn up(options: &str) -> Cluster {
    let cluster = Cluster::new(NEAP);
    cluster.neap(&format!("up --cpu 8 --mem 4G {options}")).ok();
    cluster
}

fn array(cluster: &Cluster, tasks: u32) -> Duration {
    time(|| cluster.neap(&format!("wait {}", cluster.neap(&format!("submit --array 1-{tasks} -- {TRUE}")).ok())).ok())
}

/// From before the command is started until the task's own reading of the clock.
fn start_delay(cluster: &Cluster, start: impl FnOnce() -> String) -> f64 {
    cluster.write("stamp", "");
    sleep(Duration::from_millis(100));
    let began = SystemTime::UNIX_EPOCH.elapsed().expect("it is after 1970");
    start();
    millis(Duration::from_nanos(eventually("the task has run", || cluster.read("stamp").trim().parse().ok())) - began)
}

fn time<T>(work: impl FnOnce() -> T) -> Duration {
    let began = Instant::now();
    work();
    began.elapsed()
}

fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

fn report(name: &str, runs: usize, measure: impl FnMut() -> f64) {
    tabulate(name, std::iter::repeat_with(measure).take(runs).collect());
}

fn median(figures: &[f64]) -> f64 {
    *figures.to_vec().select_nth_unstable_by(figures.len() / 2, f64::total_cmp).1
}

fn tabulate(name: &str, mut figures: Vec<f64>) {
    let runs = figures.len();
    figures.sort_by(f64::total_cmp);
    println!("{name:<52} {:>9.1} {:>9.1} {:>9.1}  {runs:>4}", median(&figures), figures[0], figures[runs - 1]);
}
