use super::*;

#[test]
fn the_guide_to_using_idle_capacity_works_as_written() {
    let expected =
        ["too little memory free", "harvested: 4 attempts", "was evicted", "guaranteed, version", "OF ORACLE"];
    follow_guide(include_str!("../../docs/guides/use-idle-capacity.md"), &expected);
}

#[test]
fn thresholds_are_set_live_or_in_the_file_and_nonsense_is_refused() {
    let cluster = up("");
    let thresholds = || cluster.json("node show node-1")["thresholds"].take();
    cluster.neap("node set node-1 --admit 50% --reclaim-mem 0.6 --warmup 1m").ok();
    let expected =
        json!({ "admit": { "cpu": 0.5, "mem": 0.5 }, "reclaim": { "cpu": 1.0, "mem": 0.6 }, "warmup_ms": 60_000 });
    assert_eq!(thresholds(), expected);
    cluster.shell("echo 'admit-mem = 0.25' >> \"$NEAP_DIR/nodes/node-1/node.toml\"").ok();
    wait_until("the edit is in force", || thresholds()["admit"] == json!({ "cpu": 0.5, "mem": 0.25 }));

    cluster.neap("node set node-1 --admit 80").exits(2, "like 0.8 or 80%");
    cluster.neap("node set node-1 --admit 1.5").exits(1, "memory is at most 1");
    cluster.neap("node set node-1 --admit 0.9 --reclaim 0.8").exits(1, "above reclaim");
    cluster.neap("submit --class cheap -- true").exits(2, "choose from guaranteed");
    cluster.neap("submit --class opportunistic --mem 1G -- true").exits(0, "too small in memory");
}

#[test]
fn a_simulation_shows_what_a_threshold_gains_and_costs() {
    let cluster = Cluster::new(NEAP);
    let row = |minute| format!("db,{},8000,500,10240,{}\r\n", 60 * minute, if minute == 45 { 6000 } else { 1024 });
    let rows: String = (0..90).map(row).collect();
    cluster.write(
        "trace.csv",
        format!("\u{feff}vm,second,cpu_size_millis,cpu_use_millis,mem_size_mib,mem_use_mib\r\n{rows}"),
    );
    cluster.shell("gzip -k trace.csv").ok();
    let total = |options: &str| cluster.json(&format!("simulate --task-time 10m --mem 1G {options}"))["total"].take();
    let careful = total("trace.csv --admit-mem 0.4");
    let bold = total("trace.csv.gz");
    assert!(careful["evictions"] == 0 && bold["evictions"].as_u64() > Some(0), "{careful} {bold}");
    assert!(bold["harvested_cpu_hours"].as_f64() > careful["harvested_cpu_hours"].as_f64());
    assert_eq!(cluster.read("simulation.svg").matches("<polygon").count(), 4);

    cluster.neap("simulate missing.csv").exits(1, "missing.csv");
    cluster.neap("simulate trace.csv --task-time 1s").exits(1, "at least the 1m");
}
