use std::{fs, path::Path};

use super::*;
use crate::wire::Wire;

fn bytes_below(folder: &Path) -> u64 {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let size = |entry: fs::DirEntry| {
        entry.metadata().map(|it| if it.is_dir() { bytes_below(&entry.path()) } else { it.len() })
    };
    entries.filter_map(|entry| size(entry).ok()).sum()
}

#[test]
fn logs_prints_what_there_is_and_can_follow_to_the_end() {
    let cluster = up("");
    cluster.submit("--array 1-2", &format!("echo early $NEAP_INDEX; {UNTIL_GO}; echo late $NEAP_INDEX >&2"));
    wait_until("both have written", || cluster.neap("logs 1").ok() == "early 1\nearly 2\n");

    let follower = Running::start(&mut cluster.command("logs 1/2 -f"));
    cluster.write("go", "");
    assert_eq!(follower.finish().exits(0, "late 2\n").stdout, "early 2\n");
    assert_fields(&cluster.json("logs 1/2")["tasks"][0], json!({ "stdout": "early 2\n", "stderr": "late 2\n" }));
}

#[test]
fn run_delivers_every_byte_of_more_than_a_log_holds_to_a_slow_reader() {
    let cluster = up("");
    cluster.shell("head -c 40000000 /dev/urandom > random").ok();
    cluster.shell("neap run -- cat random | { sleep 2; cmp - random; }").ok();
    assert!(bytes_below(&cluster.state("nodes/node-1/logs")) <= 16 << 20);
}

#[test]
fn tasks_that_write_flat_out_stay_within_the_cap_and_delay_no_heartbeat() {
    let cluster = up("--heartbeat 500ms");
    let mut wire = Wire::open(&cluster);
    wire.watch("neap.default.node.node-1.scheduler.heartbeat");
    let jobs = ["exec yes", "exec cat /dev/zero"].map(|script| cluster.submit("--time-limit 30s", script));

    let mut beats = 0;
    while !cluster.json("ps")["jobs"].as_array().unwrap().is_empty() {
        wire.next();
        beats += 1;
        // Listing is no snapshot, so it can count a segment and also the one that replaced it.
        assert!(jobs.iter().all(|job| bytes_below(&cluster.state(&format!("nodes/node-1/logs/{job}"))) <= 20 << 20));
    }
    assert!(beats >= 30, "only {beats} heartbeats came");
    assert!(cluster.events("").iter().all(|event| event["kind"] != "node_lost"));
    for job in jobs {
        let kept = cluster.neap(&format!("logs {job}")).exits(0, "of its stdout were dropped at the log's cap");
        assert!((12 << 20..=16 << 20).contains(&kept.stdout.len()));
        let dropped: usize = kept.stderr.split(' ').nth(3).unwrap().parse().unwrap();
        assert_eq!(cluster.task(&job)["log_bytes"], dropped + kept.stdout.len());
    }
}
