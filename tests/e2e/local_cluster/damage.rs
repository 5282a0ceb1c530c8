//! `neap up` on a folder whose files were damaged.

use std::fs;

use crate::*;

const STREAMS: &str = r#"cd "$NEAP_DIR"/store/jetstream/?G/streams"#;
const JOURNAL_BLOCK: &str = "neap-default-journal/msgs/1.blk";
const SNAPSHOTS_BLOCK: &str = "OBJ_neap-default-snapshots/msgs/*.blk";

/// A stopped cluster that has run a job of each of these names.
fn stopped_after(names: &[&str]) -> Cluster {
    let cluster = up("");
    run_and_stop(&cluster, names);
    cluster
}

fn run_and_stop(cluster: &Cluster, names: &[&str]) {
    for name in names {
        cluster.neap(&format!("run --name {name} -- true")).ok();
    }
    cluster.events("");
    cluster.neap("down").ok();
}

/// A stopped cluster whose journal has been trimmed, and whose two snapshots both have the job `kept-job`.
fn stopped_with_snapshots() -> Cluster {
    let cluster = up("");
    cluster.neap("run --name kept-job -- true").ok();
    let config = fs::read_to_string(cluster.state("run/control.toml")).unwrap();
    fs::write(cluster.state("run/control.toml"), config.replace("[control]", "[control]\nsnapshot-every = 2")).unwrap();
    signal(cluster.pid("run/control.pid"), Signal::TERM);
    wait_until("two snapshots are stored", || {
        cluster.neap("queue set default --weight 1").ok();
        let descriptions = cluster.shell(&format!("{STREAMS} && grep -ao nuid {SNAPSHOTS_BLOCK}")).stdout;
        descriptions.lines().count() > 2
    });
    cluster.neap("down").ok();
    cluster
}

fn in_streams(cluster: &Cluster, line: &str) {
    cluster.shell(&format!("{STREAMS} && {line}")).ok();
}

/// Changes the bytes of each message of the stream that holds `text`.
fn damage(cluster: &Cluster, stream: &str, text: &str) {
    in_streams(cluster, &format!("LC_ALL=C sed -i s/{text}/{}/g {stream}/msgs/*.blk", text.to_uppercase()));
}

fn job_names(cluster: &Cluster) -> Vec<String> {
    let jobs = cluster.json("ps --all")["jobs"].take();
    let mut names: Vec<String> =
        jobs.as_array().unwrap().iter().map(|job| job["name"].as_str().unwrap().into()).collect();
    names.sort();
    names
}

/// Asserts that a new job runs and has its events, and that the next start finds nothing wrong.
#[track_caller]
fn assert_works(cluster: &Cluster) {
    cluster.neap("run --name afterwards -- true").ok();
    assert!(cluster.neap("events --job afterwards").ok().contains("job_submitted"));
    cluster.neap("down").ok();
    let said = cluster.neap("up --yield off").exits(0, "").stderr;
    assert!(!said.contains("journal") && !said.contains("snapshot"), "{said}");
}

#[test]
fn a_journal_that_has_lost_its_tail_goes_on_from_what_is_whole() {
    let cluster = stopped_after(&["first", "last-job"]);
    let offset = format!("$(grep -abo last-job {JOURNAL_BLOCK} | head -1 | cut -d: -f1)");
    in_streams(&cluster, &format!("truncate -s {offset} {JOURNAL_BLOCK}"));

    cluster.neap("up --yield off").exits(0, "a part of the journal is lost");
    assert_eq!(job_names(&cluster), ["first"]);
    let events = cluster.events("");
    assert_no_gap(&events);
    assert_eq!(events.iter().filter(|event| event["kind"] == "job_submitted").count(), 1);
    assert_works(&cluster);
}

#[test]
fn a_damaged_batch_in_the_middle_is_named_and_only_a_salvage_drops_the_later_ones() {
    let cluster = stopped_with_snapshots();
    cluster.neap("up --yield off").ok();
    run_and_stop(&cluster, &["first", "middle-job", "last"]);
    damage(&cluster, "neap-default-journal", "middle-job");

    cluster.neap("up").exits(125, "`neap up --salvage`");
    cluster.neap("up --salvage --yield off").exits(0, "a part of the journal is lost");
    assert_eq!(job_names(&cluster), ["first", "kept-job"]);
    cluster.neap("queue set default --weight 2").ok();
}

#[test]
fn a_journal_that_nats_cannot_read_past_its_middle_goes_on_from_what_is_whole() {
    let cluster = stopped_after(&["first", "middle-job", "last"]);
    let offset = format!("$(grep -abo middle-job {JOURNAL_BLOCK} | head -1 | cut -d: -f1)");
    in_streams(&cluster, &format!("dd if=/dev/zero bs=1 count=2048 seek={offset} conv=notrunc of={JOURNAL_BLOCK}"));

    cluster.neap("up --salvage --yield off").exits(0, "a part of the journal is lost");
    assert_eq!(job_names(&cluster), ["first"]);
    assert_works(&cluster);
}

#[test]
fn a_repair_that_was_interrupted_loses_nothing_more() {
    let cluster = stopped_after(&["first", "last-job"]);
    let offset = format!("$(grep -abo last-job {JOURNAL_BLOCK} | head -1 | cut -d: -f1)");
    in_streams(&cluster, &format!("truncate -s {offset} {JOURNAL_BLOCK}"));
    // This server does not come back for the restart that ends a repair.
    let server = neap_harness::nats_server();
    let has_copy = format!("[ -e '{}' ]", cluster.state("store/journal-copy").display());
    cluster.write("wrapper", format!("#!/bin/sh\n{has_copy} && exit 1\nexec '{}' \"$@\"\n", server.display()));
    let interrupted = cluster.shell("cp wrapper nats && chmod +x nats && NEAP_NATS_SERVER=nats neap up");
    assert_ne!(interrupted.code, Some(0));
    in_streams(&cluster, "rm -r neap-default-journal");

    cluster.neap("up --yield off").exits(0, "had been interrupted");
    assert_eq!(job_names(&cluster), ["first"]);
    assert_works(&cluster);
}

#[test]
fn a_damaged_newest_snapshot_loses_nothing() {
    let cluster = stopped_with_snapshots();
    // A snapshot's bytes come before its description, which has the key `nuid`. Later bytes would be those of a snapshot that was never finished.
    let found = format!("grep -abo -e kept-job -e nuid {SNAPSHOTS_BLOCK}");
    let offset =
        format!("$({found} | awk -F: '/kept-job/ {{ job = $1 }} /nuid/ {{ whole = job }} END {{ print whole }}')");
    in_streams(&cluster, &format!("printf K | dd bs=1 seek={offset} conv=notrunc of=$(echo {SNAPSHOTS_BLOCK})"));

    let said = cluster.neap("up --yield off").exits(0, "is damaged").stderr;
    assert!(!said.contains("lost"), "{said}");
    assert_eq!(job_names(&cluster), ["kept-job"]);
    assert_works(&cluster);
}

#[test]
fn with_both_snapshots_damaged_up_says_what_to_do() {
    let cluster = stopped_with_snapshots();
    damage(&cluster, "OBJ_neap-default-snapshots", "kept-job");

    cluster.neap("up").exits(125, "neap restore");
    cluster.neap("up --salvage --yield off").exits(0, "a part of the journal is lost");
    assert_eq!(job_names(&cluster), [""; 0]);
}

#[test]
fn a_damaged_store_is_replaced_by_a_backup_only_once_it_has_been_moved_away() {
    let cluster = stopped_with_snapshots();
    cluster.neap("up --yield off").ok();
    cluster.neap("backup copy").ok();
    cluster.neap("down").ok();
    damage(&cluster, "OBJ_neap-default-snapshots", "kept-job");

    cluster.neap("restore copy").exits(1, "may not be empty");
    cluster.shell(r#"mv "$NEAP_DIR/store" damaged"#).ok();
    cluster.neap("restore copy").ok();
    cluster.neap("up --yield off").ok();
    assert_eq!(job_names(&cluster), ["kept-job"]);
    assert_works(&cluster);
}

#[test]
fn without_its_journal_the_cluster_goes_on_from_the_newest_snapshot() {
    let cluster = stopped_with_snapshots();
    in_streams(&cluster, "rm -r neap-default-journal");

    cluster.neap("up --yield off").exits(0, "a part of the journal is lost");
    assert_eq!(job_names(&cluster), ["kept-job"]);
    assert_works(&cluster);
}

#[test]
fn lost_events_are_derived_again_and_damaged_files_of_the_supervisor_are_written_again() {
    let cluster = stopped_after(&["first"]);
    in_streams(&cluster, "rm -r neap-default-events");
    for file in ["nats.conf", "local.creds", "password", "nats.port", "dashboard.port", "options.json", "control.toml"]
    {
        fs::write(cluster.state("run").join(file), b"\xff{ damaged").unwrap();
    }
    cluster.neap("up --yield off").ok();
    assert!(cluster.neap("events --job first").ok().contains("job_ended"));

    for file in ["run/nats.conf", "run/local.creds"] {
        // A server that was started with this would refuse it, and not listen on its default address.
        fs::write(cluster.state(file), "damaged: yes").unwrap();
    }
    cluster.kill("nats");
    cluster.neap("run -- true").ok();
}
