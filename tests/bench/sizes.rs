//! Resizing by command, and elastic sizes beside fixed ones.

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
    restarts: usize,
}

pub fn elastic() {
    type Sizing = fn(u64) -> String;
    let sizings: [(&str, Sizing); 4] = [
        ("the largest peak", |_| "512M".into()),
        ("each its own peak", |peak| format!("{peak}M")),
        ("64M..", |_| "64M..".into()),
        ("256M.., the default", |_| "256M..".into()),
    ];
    for (name, sizing) in sizings {
        let outcomes: Vec<Outcome> = (0..SEEDS).map(|seed| crowd(seed, sizing)).collect();
        let row = |name: &str, figure: fn(&Outcome) -> f64| tabulate(name, outcomes.iter().map(figure).collect());
        row(&format!("40 tasks on 2G at {name}, s"), |outcome| outcome.seconds);
        row("  slack, %", |outcome| 100.0 * outcome.slack);
        row("  ended as oom", |outcome| outcome.ooms as f64);
        row("  started again", |outcome| outcome.restarts as f64);
    }
}

fn crowd(seed: u64, sizing: fn(u64) -> String) -> Outcome {
    let cluster = Cluster::new(NEAP);
    let mut random = fastrand::Rng::with_seed(seed);
    cluster.neap("up --cpu 64 --mem 2G --heartbeat 100ms").ok();
    let balloon = env::current_exe().expect("this program has a path");
    let mut size = 0.0;
    let mut used = 0.0;
    let took = time(|| {
        for peak in (0..TASKS).map(|_| random.u64(64..=512)) {
            let mut submit = cluster.command(&format!("submit --mem {} --", sizing(peak)));
            Running::start(submit.arg(&balloon).args(["balloon", &peak.to_string()])).finish().ok();
        }
        while cluster.json("ps")["jobs"] != Value::Array(Vec::new()) {
            let node = cluster.json("node show node-1");
            let bytes = |field: &str| node[field]["mem_bytes"].as_f64().unwrap_or_default();
            size += bytes("allocated");
            used += bytes("use").min(bytes("allocated"));
            sleep(Duration::from_millis(150));
        }
    });
    let events = cluster.events("");
    let count = |field: &str, value: &str| events.iter().filter(|event| event[field] == value).count();
    let ooms = count("reason", "oom");
    let restarts = count("kind", "task_started") - TASKS;
    Outcome { seconds: took.as_secs_f64(), slack: 1.0 - used / size, ooms, restarts }
}
