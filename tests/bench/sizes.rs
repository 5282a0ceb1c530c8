//! Resizing by command, and elastic and learnt sizes beside fixed ones.

use std::{env, fs, path::PathBuf, thread::sleep, time::Duration};

use neap_harness::{Cluster, Running};
use serde_json::Value;

use super::{NEAP, millis, report, tabulate, time, up};

const TASKS: usize = 40;
const SEEDS: u64 = 3;

pub fn resize() {
    let cluster = up("");
    cluster.started(&cluster.submit("--mem 100M", "exec sleep 1000"));
    let files = |top: PathBuf| ["memory.max", "memory.limit_in_bytes"].map(|file| top.join("container-1").join(file));
    let limit = cluster.top_groups("node-1").into_iter().flat_map(files).find(|file| file.exists());
    let Some(limit) = limit else { return println!("resizing: skipped, since there is no writable cgroup") };
    let mut mib = 100;
    for (name, step) in [("growth", 10), ("shrink", -10)] {
        report(&format!("resize command to applied limit: {name}, ms"), 41, || {
            mib += step;
            sleep(Duration::from_millis(100));
            let took = time(|| cluster.neap(&format!("resize 1 --mem {mib}M")).ok());
            assert_eq!(fs::read_to_string(&limit).ok(), Some(format!("{}\n", mib << 20)));
            millis(took)
        });
    }
}

struct Outcome {
    seconds: f64,
    slack: f64,
    ooms: usize,
    pauses: usize,
    restarts: usize,
}

pub fn elastic() {
    type Sizing = fn(u64) -> String;
    let sizings: [(&str, Sizing); 2] =
        [("the largest peak", |_| "--mem 512M".into()), ("each its own peak", |peak| format!("--mem {peak}M"))];
    for (name, sizing) in sizings {
        let outcomes: Vec<Outcome> = (0..SEEDS).map(|seed| forty(&node_of("2G"), seed, sizing)).collect();
        print_rows(&format!("40 tasks on 2G at {name}"), &outcomes);
    }
    twice("40 tasks on 2G at the default", "2G", |cluster, seed| forty(cluster, seed, |_| String::new()));
}

/// Twelve tasks of one array, each of which grows to 400M.
pub fn twelve() {
    twice("12 tasks on 1G", "1G", |cluster, _| measure(cluster, 12, || submit_balloon(cluster, "--array 1-12", 400)));
}

/// Runs the same work twice on each of several new clusters.
fn twice(name: &str, node_mem: &str, run: impl Fn(&Cluster, u64) -> Outcome) {
    let mut first = Vec::new();
    let mut second = Vec::new();
    for seed in 0..SEEDS {
        let cluster = node_of(node_mem);
        first.push(run(&cluster, seed));
        second.push(run(&cluster, seed));
    }
    print_rows(&format!("{name}, first run"), &first);
    print_rows(&format!("{name}, second run"), &second);
}

fn print_rows(name: &str, outcomes: &[Outcome]) {
    let row = |name: &str, figure: fn(&Outcome) -> f64| tabulate(name, outcomes.iter().map(figure).collect());
    row(&format!("{name}, s"), |outcome| outcome.seconds);
    row("  slack, %", |outcome| 100.0 * outcome.slack);
    row("  ended as oom", |outcome| outcome.ooms as f64);
    row("  paused", |outcome| outcome.pauses as f64);
    row("  started again", |outcome| outcome.restarts as f64);
}

fn node_of(mem: &str) -> Cluster {
    let cluster = Cluster::new(NEAP);
    cluster.neap(&format!("up --cpu 64 --mem {mem} --heartbeat 100ms")).ok();
    cluster
}

fn forty(cluster: &Cluster, seed: u64, sizing: fn(u64) -> String) -> Outcome {
    let mut random = fastrand::Rng::with_seed(seed);
    measure(cluster, TASKS, || {
        for peak in (0..TASKS).map(|_| random.u64(64..=512)) {
            submit_balloon(cluster, &sizing(peak), peak);
        }
    })
}

fn submit_balloon(cluster: &Cluster, options: &str, peak_mib: u64) {
    let balloon = env::current_exe().expect("this program has a path");
    let mut submit = cluster.command(&format!("submit {options} --"));
    Running::start(submit.arg(&balloon).args(["balloon", &peak_mib.to_string()])).finish().ok();
}

/// Watches the cluster until the `tasks` that `submit` gives it have ended.
fn measure(cluster: &Cluster, tasks: usize, submit: impl FnOnce()) -> Outcome {
    let earlier_events = cluster.events("").len();
    let mut size = 0.0;
    let mut used = 0.0;
    let took = time(|| {
        submit();
        while cluster.json("ps")["jobs"] != Value::Array(Vec::new()) {
            let node = cluster.json("node show node-1");
            let bytes = |field: &str| node[field]["mem_bytes"].as_f64().unwrap_or_default();
            size += bytes("allocated");
            used += bytes("use").min(bytes("allocated"));
            sleep(Duration::from_millis(150));
        }
    });
    let events = &cluster.events("")[earlier_events..];
    let count = |field: &str, value: &str| events.iter().filter(|event| event[field] == value).count();
    Outcome {
        seconds: took.as_secs_f64(),
        slack: 1.0 - used / size,
        ooms: count("reason", "oom"),
        pauses: count("kind", "task_paused"),
        restarts: count("kind", "task_started") - tasks,
    }
}
