//! A node's own health check.

use std::fs;

use super::*;

/// Replaces the health check in the file of `node-1`.
fn configure(cluster: &Cluster, lines: &str) {
    let file = cluster.state("nodes/node-1/node.toml");
    let text = fs::read_to_string(&file).unwrap();
    let others: Vec<&str> = text.lines().filter(|line| !line.starts_with("health-check")).collect();
    fs::write(file, others.join("\n").replace("[node]\n", &format!("[node]\n{lines}\n"))).unwrap();
}

/// The check runs `script` in the test's working folder.
fn check_with(cluster: &Cluster, script: &str, more: &str) {
    let command = format!("cd '{}' && {script}", cluster.path("").display());
    configure(cluster, &format!("health-check = {command:?}\nhealth-check-every = '1s'\n{more}"));
}

fn wait_for_reason(cluster: &Cluster, reason: Option<&str>) {
    wait_until(&format!("the reason is {reason:?}"), || {
        cluster.json("node show node-1")["set_aside"].as_str() == reason
    });
}

#[test]
fn a_node_takes_no_task_while_its_check_fails_and_its_running_tasks_go_on() {
    let cluster = up("");
    let running = cluster.submit("", UNTIL_GO);
    let pid = cluster.started(&running);
    cluster.write("trouble", "/home is fine\n/data is not mounted\n\n");
    check_with(&cluster, "! cat trouble >&2", "");
    wait_for_reason(&cluster, Some("its health check failed: /data is not mounted"));
    let waiting = cluster.submit("", "test ! -e trouble");
    assert!(cluster.neap(&format!("why {waiting}")).ok().contains("set aside"));

    cluster.write("trouble", "");
    wait_for_reason(&cluster, Some("its health check failed (exit status: 1)"));
    fs::remove_file(cluster.path("trouble")).unwrap();
    cluster.neap(&format!("wait {waiting}")).ok();
    assert_eq!(cluster.task(&waiting)["attempt"], 1);
    assert_eq!(cluster.started(&running), pid);
}

#[test]
fn a_check_that_hangs_or_floods_is_killed_and_counts_as_failed_until_it_is_taken_out() {
    let cluster = up("");
    check_with(&cluster, "{ yes & echo $! >> pids; sleep 1000; }", "health-check-timeout = '1s'");
    wait_for_reason(&cluster, Some("its health check did not end within 1s"));
    configure(&cluster, "");
    wait_for_reason(&cluster, None);
    let pids = cluster.read("pids");
    assert!(!pids.is_empty());
    wait_until("its processes have gone", || !pids.lines().any(|pid| is_alive(pid.parse().unwrap())));
}

#[test]
fn no_task_starts_before_the_first_check_has_passed() {
    let cluster = up("");
    cluster.neap("down").ok();
    check_with(&cluster, &format!("{UNTIL_GO}; test -e healthy"), "health-check-timeout = '5m'");
    cluster.neap("up --yield off").ok();
    let job = cluster.submit("", "test -e healthy");
    wait_until("it is placed", || cluster.json("node show node-1")["containers"] == 1);
    cluster.write("go", "");
    wait_for_reason(&cluster, Some("its health check failed (exit status: 1)"));
    cluster.write("healthy", "");
    cluster.neap(&format!("wait {job}")).ok();
    assert_eq!(cluster.task(&job)["attempt"], 1);
}
