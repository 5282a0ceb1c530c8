//! Signals, warnings, and changing a job. The simulator's tests have the rules in full.

use super::*;

/// A shell and a helper, each of which notes SIGUSR1 and SIGTERM in the file `heard`.
const LISTENERS: &str = r#"
    listen() { trap "echo $1 USR1 >> heard" USR1; trap "echo $1 TERM >> heard; exit 1" TERM; touch $1; while :; do sleep 0.05 & wait $!; done; }
    listen helper & listen first"#;

fn start_listeners(cluster: &Cluster, options: &str) {
    cluster.started(&cluster.submit(options, LISTENERS));
    wait_until("both listen", || cluster.path("first").exists() && cluster.path("helper").exists());
}

#[test]
fn a_signal_reaches_the_first_process_or_all() {
    let cluster = up("");
    start_listeners(&cluster, "");
    assert_eq!(cluster.neap("signal 1 usr1").ok(), "job 1: sent SIGUSR1 to 1 task\n");
    wait_until("it has come", || !cluster.read("heard").is_empty());
    assert_eq!(cluster.read("heard"), "first USR1\n");

    cluster.neap("signal 1/0 SIGUSR1 --all").ok();
    wait_until("both have it", || cluster.read("heard").lines().count() == 3);
    assert_eq!(cluster.read("heard").matches("helper USR1").count(), 1);

    cluster.neap("signal 1 USR3").exits(2, "is not a signal");
    cluster.neap("signal 1/1 9").exits(1, "has no task 1");
    cluster.neap("signal 1 9").ok();
    cluster.task_when("1", |task| task["signal"] == 9);
    cluster.neap("signal 1 9").exits(1, "is running");
}

#[test]
fn a_warning_reaches_only_the_first_process_and_before_sigterm() {
    for (options, next) in [("--time-limit 10s", "ps"), ("", "node drain node-1 --grace 0 --no-wait")] {
        let cluster = up("");
        start_listeners(&cluster, &format!("--warn USR1@4s {options}"));
        cluster.neap(next).ok();
        cluster.task_when("1", |task| task["reason"].is_string());
        let heard = cluster.read("heard");
        assert!(
            heard.starts_with("first USR1\n") && heard.contains("helper TERM") && !heard.contains("helper USR1"),
            "{heard}"
        );
    }
}

#[test]
fn a_warning_that_could_not_work_is_refused() {
    let cluster = Cluster::new(NEAP);
    cluster.neap("submit --warn USR1 -- true").exits(2, "like USR1@30s");
    cluster.neap("submit --warn KILL@1s -- true").exits(1, "can catch");
    cluster.neap("submit --warn USR1@1m --time-limit 1m -- true").exits(1, "at the start");
}

#[test]
fn a_job_is_held_changed_released_and_requeued_and_status_tells_of_each() {
    let cluster = up("");
    cluster.neap("queue set urgent").ok();
    cluster.submit("--name crunch --suspended --array 1-2 --max-parallel 1", UNTIL_GO);
    assert!(cluster.neap("ps").ok().contains("suspended"));
    cluster.neap("update crunch").exits(2, "--priority");
    cluster.neap("update crunch --max-parallel 0").exits(2, "none for no limit");
    cluster.neap("update crunch --queue nowhere").exits(1, "no queue named");
    cluster.neap("update crunch --priority -2 --queue urgent --time-limit 2h --max-parallel none").ok();
    assert_fields(&cluster.json("status 1"), json!({ "priority": -2, "queue": "urgent", "time_limit_ms": 7_200_000 }));

    assert_eq!(cluster.json("continue crunch"), json!({ "continued": [{ "id": 1, "tasks": 2 }] }));
    cluster.started("1/1");
    cluster.started("1/2");
    assert_eq!(cluster.neap("requeue 1/2").ok(), "job 1: requeued 1 task\n");
    cluster.task_when("1/2", |task| task["attempt"] == 2);
    cluster.write("go", "");
    cluster.neap("wait 1").ok();
    let status = cluster.neap("status 1").ok();
    assert!(status.split("earlier attempts:").nth(1).unwrap().contains("requeued"), "{status}");
    let events = cluster.neap("events --job 1").ok();
    assert!(["job_updated", "continue_requested", "requeue_requested"].iter().all(|kind| events.contains(kind)));
}

#[test]
fn a_job_waits_for_its_time_from_a_flag_or_a_job_file() {
    let cluster = up("");
    cluster.write("later.toml", "command = ['true']\nnot-before = 2999-01-31T22:00:00Z\n");
    cluster.neap("submit later.toml").ok();
    assert!(cluster.shell("TZ=JST-9 neap why 1").ok().contains("until 2999-02-01 07:00:00"));

    let time = jiff::Timestamp::now() + std::time::Duration::from_secs(2);
    cluster.run(&format!("--not-before {time}"), "true").ok();
    assert!(cluster.task("2")["started"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap() >= time);
    cluster.neap("submit --not-before 10 -- true").exits(2, "is not a time");
}
