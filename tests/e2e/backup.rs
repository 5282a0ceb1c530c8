//! `neap backup` and `neap restore`, with local clusters.

mod remote;

use std::{fs, os::unix::fs::PermissionsExt};

use neap_messages::stored::Format;

use super::*;

const FIRST_LINE: &str = "neap backup\n";

/// Copies a file from the working folder of one cluster to that of another.
fn hand_over(file: &str, from: &Cluster, to: &Cluster) {
    fs::copy(from.path(file), to.path(file)).unwrap();
}

/// A stopped cluster that has a file `copy` with one finished job in it.
fn with_backup() -> Cluster {
    let cluster = up("");
    cluster.run("--name first", "true").ok();
    cluster.neap("backup copy").ok();
    cluster.neap("down").ok();
    cluster
}

fn job_names(cluster: &Cluster) -> Vec<Value> {
    cluster.json("ps --all")["jobs"].as_array().unwrap().iter().map(|job| job["name"].clone()).collect()
}

#[test]
fn a_restored_cluster_has_the_history_queues_usage_sizes_events_and_inputs_and_goes_on_with_its_jobs() {
    let old = up("");
    old.neap("queue set research --weight 3 --max-task-cpu 2").ok();
    old.run("--kind greeting --queue research", "sleep 0.2").ok();
    old.run("", "exit 3").exits(3, "");
    old.write("lines", "one\ntwo\n");
    let shipped: String = (0..100_000).map(|number| format!("{number}\n")).collect();
    old.write("shipped", &shipped);
    // No node has this resource yet.
    let waiting = old.submit("--resource key=1 --each-line lines --ship shipped", "echo $NEAP_LINE; tail -n 1 shipped");
    let summary = old.json("backup copy");
    assert_fields(&summary, json!({ "jobs": 3, "unfinished_jobs": 1, "lost_inputs": [] }));
    assert_eq!(fs::metadata(old.path("copy")).unwrap().permissions().mode() & 0o777, 0o600);
    let events = old.events("");

    let new = Cluster::new(NEAP);
    hand_over("copy", &old, &new);
    assert_eq!(new.json("restore copy"), summary);
    new.neap("up --cpu 4 --mem 2G --yield off").ok();

    assert_eq!(new.json("sizes"), old.json("sizes"));
    assert!(new.neap("sizes").ok().contains("greeting"));
    assert!(new.neap("queues").ok().contains("research"));
    new.run("--queue research --cpu 3", "true").exits(125, "research");
    let usage = new.json("usage --by user")["rows"].take();
    assert_eq!(usage[0]["attempts"], 2);
    assert_eq!(usage, old.json("usage --by user")["rows"]);
    assert_eq!(new.task("2")["exit_code"], 3);
    wait_until("the node has joined again", || new.events("--kind node_joined").len() == 2);
    assert_eq!(new.events("--kind node_lost"), [] as [Value; 0]);
    new.neap("node set node-1 --resource key=1").ok();
    new.neap(&format!("wait {waiting}")).ok();
    assert_eq!(new.neap(&format!("logs {waiting}/2")).ok(), "two\n99999\n");
    let all_events = new.events("");
    assert_eq!(all_events[..events.len()], events);
    assert_no_gap(&all_events);
}

#[test]
fn what_the_first_release_has_stored_is_backed_up_and_restored() {
    let old = released::released_local_cluster();
    old.neap("backup copy").ok();

    let new = Cluster::new(NEAP);
    hand_over("copy", &old, &new);
    new.neap("restore copy").ok();
    new.neap("up --nodes 0").ok();
    assert_eq!(new.json("status lines"), old.json("status lines"));
    assert_eq!(new.json("profiles"), old.json("profiles"));
    assert_no_gap(&new.events(""));
}

#[test]
fn a_cluster_whose_early_events_have_expired_is_restored_with_the_later_ones() {
    let old = up("--nodes 0");
    old.submit("--name early", "true");
    old.neap("cancel early").ok();
    old.neap("wait early").exits(1, "");
    old.submit("--name late", "true");
    let last_event = old.events("").pop().unwrap();
    let wire = wire::Wire::open(&old);
    let purge = wire.client.request("$JS.API.STREAM.PURGE.neap-default-events", r#"{"keep": 1}"#.into());
    wire.runtime.block_on(purge).unwrap();
    old.neap("backup copy").ok();

    let new = Cluster::new(NEAP);
    hand_over("copy", &old, &new);
    new.neap("restore copy").ok();
    new.neap("up --nodes 0").ok();
    assert_eq!(job_names(&new).len(), 2);
    let events = new.events("");
    assert!(events.contains(&last_event), "{events:?}");
    assert_eq!(events[0], old.events("")[0]);
    assert_ne!(events[0]["seq"], 1);
}

#[test]
fn a_restore_refuses_a_cluster_that_has_jobs_or_queues_whether_it_runs_or_not() {
    let old = with_backup();
    let cluster = up("");
    hand_over("copy", &old, &cluster);
    cluster.neap("queue set research").ok();
    cluster.neap("restore copy").exits(1, "not empty: it has queues");
    let job = cluster.submit("--name mine", UNTIL_GO);
    let pid = cluster.started(&job);
    cluster.neap("restore copy").exits(1, "not empty");
    assert!(is_alive(pid));

    cluster.neap("down").ok();
    cluster.neap("restore copy").exits(1, "not empty");
    cluster.neap("up").ok();
    assert_eq!(job_names(&cluster), ["mine"]);
}

#[test]
fn a_restore_refuses_a_cluster_whose_default_queue_has_rules() {
    let cluster = up("--nodes 0");
    cluster.neap("backup copy").ok();
    cluster.neap("queue set default --max-user-jobs 5").ok();
    cluster.neap("restore copy").exits(1, "not empty: it has rules");
}

#[test]
fn a_cluster_that_runs_and_is_empty_is_started_again_with_the_backup_and_its_own_options() {
    let old = with_backup();
    let options = "--nodes 2 --heartbeat 500ms --dashboard off";
    let cluster = up(options);
    hand_over("copy", &old, &cluster);
    assert!(cluster.neap("restore copy").ok().contains("up again"));
    assert_eq!(job_names(&cluster), ["first"]);
    cluster.run("", "true").ok();
    assert!(cluster.neap(&format!("up --cpu 4 --mem 2G --yield off {options}")).ok().contains("already up"));
    assert_no_gap(&cluster.events(""));
}

#[test]
fn a_damaged_cut_newer_or_foreign_file_is_refused_before_anything_is_written() {
    let whole = fs::read(with_backup().path("copy")).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    let frame = Format(2).encode("a record of a later release");
    let newer = [FIRST_LINE.as_bytes(), &(frame.len() as u64).to_be_bytes(), &frame].concat();

    let cluster = Cluster::new(NEAP);
    for (bytes, problem) in [
        (&flipped[..], "damaged"),
        (&whole[..whole.len() - 1], "ends too early"),
        (&newer[..], "upgrade neap"),
        (b"some other file, which is long enough", "not a backup"),
        (b"", "not a backup"),
    ] {
        cluster.write("bad", bytes);
        cluster.neap("restore bad").exits(1, problem);
        cluster.neap("restore --check bad").exits(1, problem);
    }
    cluster.neap("restore missing").exits(1, "No such file");
    cluster.write("good", whole);
    assert!(cluster.neap("restore --check good").ok().contains("1 job"));
    assert!(!cluster.state("").exists());
}

#[test]
fn a_backup_replaces_only_an_earlier_backup_and_only_with_a_whole_one() {
    let cluster = with_backup();
    let earlier = fs::read(cluster.path("copy")).unwrap();
    cluster.neap("backup copy").exits(125, "no cluster is running");
    assert_eq!(fs::read(cluster.path("copy")).unwrap(), earlier);

    cluster.neap("up").ok();
    cluster.write("thesis", "years of work");
    cluster.neap("backup thesis").exits(1, "is not a backup");
    cluster.neap("backup copy").ok();
    assert!(fs::read(cluster.path("copy")).unwrap().len() > earlier.len());
    assert_eq!(cluster.shell("ls -A").ok(), "copy\nthesis\n");
}

#[test]
fn a_local_restore_that_is_killed_leaves_no_store_and_can_be_repeated() {
    let old = up("--nodes 0");
    old.shell("head -c 20000000 /dev/urandom > large").ok();
    old.submit("--name first --ship large", "true");
    old.neap("backup copy").ok();

    let cluster = Cluster::new(NEAP);
    hand_over("copy", &old, &cluster);
    let restore = Running::start(&mut cluster.command("restore copy"));
    let server = cluster.pid("run/nats.pid");
    // A stopped server keeps the restore from finishing, however late the signal comes.
    signal(server, Signal::STOP);
    drop(restore);
    assert!(!cluster.state("store/jetstream").exists());

    cluster.neap("restore copy").ok();
    assert!(!is_alive(server));
    cluster.neap("up --nodes 0").ok();
    assert_eq!(job_names(&cluster), ["first"]);
}

#[test]
fn a_backup_names_the_inputs_that_the_cluster_has_lost() {
    let cluster = up("--nodes 0");
    cluster.write("lines", "one\n");
    cluster.submit("--each-line lines", "true");
    let wire = wire::Wire::open(&cluster);
    let purge = wire.client.request("$JS.API.STREAM.PURGE.OBJ_neap-default-uploads", "".into());
    wire.runtime.block_on(purge).unwrap();
    cluster.neap("backup copy").exits(0, "had lost 1 piece");
    cluster.neap("restore --check copy").exits(0, "had lost 1 piece");
}

#[test]
fn a_backup_is_not_replaced_by_one_of_a_cluster_that_has_lost_its_store() {
    let cluster = up("");
    cluster.run("", "true").ok();
    cluster.shell("neap backup real && ln -s real nightly && neap run -- true && neap backup nightly").ok();
    assert_eq!(cluster.json("restore --check real")["jobs"], 2);

    cluster.shell(r#"neap down && rm -r "$NEAP_DIR/store" && neap up"#).ok();
    cluster.neap("backup nightly").exits(1, "has more history than this cluster");
    assert_eq!(cluster.json("restore --check real")["jobs"], 2);
}
