//! `neap bench` as a command. How fast anything is, is for `make bench`.

use super::*;

#[test]
fn simulated_nodes_run_every_task_that_is_asked_for_and_leave() {
    let cluster = up("--nodes 0");
    let load = Running::start(
        &mut cluster.command("bench --nodes 3 --cpu 4 --jobs 4 --queues 2 --tasks 80 --task-time 10ms --duration 1h"),
    );
    wait_until("all have run", || cluster.json("top")["tasks"]["succeeded"] == 80);
    cluster.neap("run -- gzip").exits(125, "could not be started");
    signal(load.pid(), Signal::INT);
    load.finish().exits(1, "");
    assert_fields(&cluster.json("top"), json!({ "nodes": { "stopped": 3 }, "jobs": 0 }));
    assert_eq!(cluster.events("--kind task_started").len(), 81);

    let figures = cluster.json("bench --nodes 3 --jobs 2 --rate 1000 --tasks 40 --warmup 0 --duration 5s");
    assert!(figures["allocations"] == 40 && figures["ask_to_grant_ms"]["p99"].as_f64() > Some(0.0), "{figures}");
}

#[test]
fn it_keeps_away_from_real_nodes_and_jobs() {
    up("").neap("bench").exits(1, "has the node node-1");
    let cluster = up("--nodes 0");
    cluster.submit("", "true");
    cluster.neap("bench").exits(1, "has the job 1");
}
