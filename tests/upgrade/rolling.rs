//! Upgrading a deployment one service at a time.

use neap_harness::{Running, is_alive, wait_until};

use crate::{
    Version::{self, New, Old},
    load::Load,
    path_in_variable, released,
    site::{
        Client,
        Service::{self, Admin, Agent, Master, Planner, Scheduler},
        Site,
    },
};

const REQUIRING: &str = "--require keeper-handover --mem 32M";

#[test]
fn under_load_each_service_is_upgraded_rolled_back_and_upgraded_again_and_no_task_is_restarted() {
    let mut site = Site::start();
    let mut load = Load::start(&site);
    use_the_command_line(&site, New);
    site.client.script(New, &format!("submit {REQUIRING}"), "true").finish().exits(1, "upgrade");

    switch_in_turn(&mut site, &load, New, &[Admin, Scheduler(0), Planner, Master, Agent(0), Agent(1)]);
    site.client.neap(New, "upgrade finish").exits(1, "scheduler that runs 0.1.0");
    switch_in_turn(&mut site, &load, New, &[Scheduler(1)]);
    site.wait_for_a_snapshot();

    // The first to be rolled back start from the new admin's snapshot, and follow the new scheduler's batches.
    switch_in_turn(&mut site, &load, Old, &[Planner, Scheduler(1), Agent(0), Master, Scheduler(0), Agent(1), Admin]);
    use_the_command_line(&site, Old);

    switch_in_turn(&mut site, &load, New, &[Agent(1), Agent(0), Master, Scheduler(1), Scheduler(0), Planner, Admin]);
    site.client.script(New, &format!("submit {REQUIRING}"), "true").finish().exits(1, "neap upgrade finish");
    site.client.neap(New, "upgrade finish").ok();
    site.expect_true_status(2, [Old, Old]);

    let requiring = site.client.submit(New, REQUIRING, "printenv NEAP_NODE");
    // The job's requirement and the level must outlast a snapshot.
    site.wait_for_a_snapshot();
    for service in [Scheduler(0), Scheduler(1), Planner, Admin] {
        site.switch(service, New);
    }
    probe(&site, &load);
    site.expect_true_status(2, [Old, Old]);
    let why = site.client.neap(New, &format!("why {requiring}")).ok();
    assert!(why.contains("2 nodes are too old for keeper-handover"), "{why}");

    let short_attempts = load.finish_short_jobs(&site);
    load.assert_long_tasks_run(&site);
    assert_eq!(site.client.task(&requiring)["state"], "pending");
    assert!(site.keeper_runs(0, Old) && site.keeper_runs(1, Old));

    site.cluster().write("end-1", "");
    site.client.neap(New, &format!("wait {requiring}")).ok();
    assert_eq!(site.client.neap(New, &format!("logs {requiring}")).ok().trim(), site.hosts[1]);
    site.expect_true_status(2, [Old, New]);

    site.cluster().write("end-0", "");
    site.restart_keeper_once_it_exits();
    let status = site.expect_true_status(2, [New, New]);
    assert_eq!(status["node_steps"], serde_json::json!([]));
    assert!(site.keeper_runs(0, New) && site.keeper_runs(1, New));
    load.check(&site, short_attempts);

    use_the_command_line(&site, Old);
    run_the_released_masters(&site);
    site.assert_nothing_has_exited();
}

#[test]
fn a_new_keeper_keeps_its_task_through_a_rollback_and_then_makes_way_for_the_old() {
    let mut site = Site::start();
    let node = format!("--node {} --mem 32M", site.hosts[1]);
    site.switch(Agent(1), New);
    wait_until("the empty node has a new keeper", || site.keeper_runs(1, New));
    let job = site.client.submit(Old, &node, "until [ -e go ]; do sleep 0.1; done; echo done");
    let pid = site.client.started(&job);

    site.switch(Agent(1), Old);
    site.client.script(Old, &format!("run {node}"), "true").finish().ok();
    site.client.neap(Old, &format!("resize {job} --mem 64M")).ok();
    assert!(is_alive(pid) && site.keeper_runs(1, New));

    site.cluster().write("go", "");
    site.client.neap(Old, &format!("wait {job}")).ok();
    wait_until("the empty node has the old keeper", || site.keeper_runs(1, Old));
    site.client.script(Old, &format!("run {node}"), "true").finish().ok();
    assert_eq!(site.client.task(&job)["attempt"], 1);
    assert_eq!(site.client.neap(Old, &format!("logs {job}")).ok(), "done\n");
}

/// Before the level is raised. Both nodes have long tasks, so their keepers stay old.
fn switch_in_turn(site: &mut Site, load: &Load, version: Version, services: &[Service]) {
    for service in services {
        site.switch(*service, version);
        probe(site, load);
        if site.version_of(Admin) == New {
            site.expect_true_status(1, [Old, Old]);
        } else {
            let status = site.client.neap(New, "upgrade status");
            assert!(format!("{}{}", status.stdout, status.stderr).contains("0.1.0"), "{status:?}");
        }
    }
}

/// Needs every service: a task is placed and retried on each node, and another is resized.
fn probe(site: &Site, load: &Load) {
    let client = &site.client;
    let run = |version, host: usize| {
        let words = format!("run --node {} --mem 32M --retries 1", site.hosts[host]);
        client.script(version, &words, "[ $NEAP_ATTEMPT = 2 ] && echo retried")
    };
    for running in [run(Old, 0), run(New, 1)] {
        assert_eq!(running.finish().ok(), "retried\n");
    }
    let job = load.resizable();
    let mib: u64 = if client.task(job)["size"]["mem_bytes"] == 32 << 20 { 48 } else { 32 };
    client.neap(New, &format!("resize {job} --mem {mib}M")).ok();
    assert_eq!(client.task(job)["size"]["mem_bytes"], mib << 20);
    load.assert_long_tasks_run(site);
}

/// The commands that 0.1.0 has for a running cluster.
fn use_the_command_line(site: &Site, version: Version) {
    let client = &site.client;
    let shows = |words: &str, expected: &str| {
        let printed = client.neap(version, words).ok();
        assert!(printed.contains(expected), "`neap {words}` of {version:?} printed {printed}");
    };
    let node = &site.hosts[0];
    shows("queue set team --weight 2", "team");
    shows("profile set small --mem 32M --cpu 0.1", "small");
    shows("queues", "team");
    shows("profiles", "small");
    shows(&format!("node set {node} --label rack=r1"), node);
    shows(&format!("node show {node}"), "rack=r1");
    shows("nodes", &site.hosts[1]);

    site.cluster().write("parcel", "shipped\n");
    let placed = "--queue team --profile small --node-label rack=r1";
    assert_eq!(client.script(version, &format!("run {placed} --ship parcel"), "cat parcel").finish().ok(), "shipped\n");

    let job = client.submit(version, placed, "echo attempt $NEAP_ATTEMPT; [ $NEAP_ATTEMPT = 2 ]");
    client.neap(version, &format!("wait {job}")).exits(1, "failed");
    shows(&format!("why {job}"), "failed");
    client.neap(version, &format!("retry {job}")).ok();
    client.neap(version, &format!("wait {job}")).ok();
    shows(&format!("logs {job}"), "attempt 2");
    shows(&format!("status {job}"), "succeeded");
    shows(&format!("events --job {job}"), "job_ended");
    shows("ps --all", "succeeded");
    shows("events", "leader_elected");

    let waiting = client.submit(version, "--node-label rack=none", "true");
    shows(&format!("why {waiting}"), "rack=none");
    shows(&format!("cancel {waiting}"), "cancelled");
    client.neap(version, "queue remove team").ok();
    client.neap(version, "profile remove small").ok();
}

fn run_the_released_masters(site: &Site) {
    let cluster = site.cluster();
    let master = || site.client.command(Old, Client::USER, "run --master --cpu 0.1 --");

    cluster.shell("mkdir -p spool/todo spool/doing && touch spool/stop").ok();
    for number in 0..6 {
        cluster.write(&format!("spool/todo/{number}"), format!("echo {number} >> ../done"));
    }
    Running::start(master().arg(released("pool")).arg("spool")).finish().ok();
    assert_eq!(cluster.read("done").lines().count(), 6);

    let phases = released("source/messages/python/examples/phases.py");
    let printed = Running::start(master().arg(path_in_variable("NEAP_RELEASE_PYTHON")).arg(phases)).finish().ok();
    let phases: Vec<&str> = printed.lines().filter_map(|line| line.split(':').next()).collect();
    assert_eq!(phases, ["load", "compute", "write"]);
}
