//! `neap serve`.

use std::fs;

use futures_util::StreamExt;

use super::{deployment::Deployment, *};

#[test]
fn each_service_can_run_in_a_process_of_its_own() {
    let mut deployment = Deployment::new();
    for service in ["admin", "master", "planner", "scheduler"] {
        deployment.serve(service, "");
    }
    deployment.serve("planner", "name = 'second'");
    deployment
        .serve("node", "name = 'db.example'\n[node]\nfollow = false\ncpu = 2.5\nmem = '1G'\nstart-keeper = false");
    deployment.serve("keeper", "name = 'db.example'");
    assert_eq!(deployment.neap("run --array 1-20 -- printenv NEAP_NODE"), "db.example\n".repeat(20));
    assert!(deployment.neap("nodes").contains("0 of 2.5"));

    let groups = deployment.cluster.top_groups("db.example");
    let keeper = deployment.services.pop().unwrap();
    signal(keeper.pid(), Signal::TERM);
    keeper.finish().ok();
    assert!(!groups.iter().any(|group| fs::exists(group).unwrap()), "{groups:?}");
}

#[test]
fn the_journal_is_trimmed_behind_snapshots_from_which_a_restart_recovers_everything() {
    let mut deployment = Deployment::new();
    deployment.serve("node", "name = 'a'");
    deployment.serve("control", "[control]\nsnapshot-every = 10");
    deployment.cluster.write("list", "x\n".repeat(60));
    deployment.neap("run --each-line list --max-parallel 1 -- true");
    wait_until("the journal is trimmed", || {
        deployment.with_journal(async |_, journal| journal.cached_info().state.first_sequence > 50)
    });
    let status = deployment.neap("status 1 --json");
    let events = deployment.neap("events --json");

    deployment.services.pop();
    deployment.serve("control", "");
    assert_eq!(deployment.neap("status 1 --json"), status);
    assert_eq!(deployment.neap("submit -- true"), "2\n");
    assert!(deployment.neap("events --json").starts_with(&events));
}

#[test]
fn a_snapshot_that_arrives_damaged_is_read_again() {
    const BUCKET: &str = "neap-default-snapshots";
    let mut deployment = Deployment::new();
    deployment.serve("control", "[control]\nsnapshot-every = 5");
    for _ in 0..20 {
        deployment.neap("submit -- true");
    }
    wait_until("the journal is trimmed", || {
        deployment.with_journal(async |_, journal| journal.cached_info().state.first_sequence > 1)
    });
    deployment.services.pop();

    let strays = deployment.with_journal(async |context, _| {
        let mut snapshots = context.get_object_store(BUCKET).await.unwrap().list().await.unwrap();
        let mut strays = Vec::new();
        while let Some(snapshot) = snapshots.next().await {
            let sent = context.publish(format!("$O.{BUCKET}.C.{}", snapshot.unwrap().nuid), "stray".into()).await;
            strays.push(sent.unwrap().await.unwrap().sequence);
        }
        strays
    });
    let serve = "exec neap serve control --config 0.toml 2> log";
    let _control = Running::start(deployment.cluster.program("sh").args(["-c", serve]));
    wait_until("it has noticed", || {
        let log = deployment.cluster.read("log");
        assert!(!log.contains("panicked"), "{log}");
        log.contains("wrong digest; trying again")
    });

    deployment.with_journal(async |context, _| {
        let chunks = context.get_stream(format!("OBJ_{BUCKET}")).await.unwrap();
        for stray in strays {
            chunks.delete_message(stray).await.unwrap();
        }
    });
    wait_until("it leads", || deployment.cluster.read("log").contains("taking the lead"));
    assert_eq!(deployment.neap("submit -- true"), "21\n");
}

#[test]
fn a_leader_that_wakes_from_a_pause_is_fenced() {
    let mut deployment = Deployment::new();
    for service in ["admin", "master", "planner"] {
        deployment.serve(service, "");
    }
    deployment.serve("node", "name = 'a'");
    deployment.serve("scheduler", "name = 'first'");
    assert_eq!(deployment.neap("submit -- true"), "1\n");
    let first = deployment.services[4].pid();
    deployment.serve("scheduler", "name = 'second'");

    signal(first, Signal::STOP);
    assert_eq!(deployment.neap("submit -- true"), "2\n");
    signal(first, Signal::CONT);
    assert_eq!(deployment.neap("submit -- true"), "3\n");
    deployment.neap("wait 1 2 3");
    assert_eq!(deployment.neap("events").matches("task_started").count(), 3);

    signal(first, Signal::TERM);
    deployment.services.remove(4).finish().exits(0, "standing by");
}

#[test]
fn a_journal_from_a_newer_release_is_refused() {
    let mut deployment = Deployment::new();
    deployment.serve("control", "");
    deployment.neap("submit -- true");
    deployment.services.pop();
    let newer = neap_messages::stored::Format(999).encode("from the future");
    deployment.with_journal(async |context, _| {
        context.publish("neap.default.store.journal", newer.into()).await.unwrap().await.unwrap()
    });

    deployment.serve("control", "");
    deployment.services.remove(0).finish().exits(125, "format 999");
}

#[test]
fn a_second_agent_cannot_take_a_nodes_name_or_its_folder() {
    let mut deployment = Deployment::new();
    deployment.serve("control", "");
    deployment.serve("node", "name = 'a'\n[node]\nfollow = false\ncpu = 1");
    deployment.neap("run -- true");

    deployment.serve("node", "name = 'a'");
    deployment.services.remove(2).finish().exits(125, "another agent is using this folder");

    deployment.cluster.write(
        "twin.toml",
        format!("url = '{}'\nname = 'a'\n[node]\ncpu = 7\ndir = '../state/nodes/twin'", deployment.url),
    );
    let mut twin = deployment.cluster.program("sh");
    let _twin = Running::start(twin.args(["-c", "exec neap serve node --config twin.toml 2> twin.log"]));
    wait_until("it is turned away", || deployment.cluster.read("twin.log").contains("another agent is running as a"));
    assert!(deployment.neap("nodes").contains("0 of 1 "));
}

#[test]
fn a_mistake_in_a_settings_file_is_pointed_at() {
    let cluster = Cluster::new(NEAP);
    for (config, saying) in [("[node]\r\nmem = 512\r\n", "add a unit"), ("\u{feff}[node]\nmemory = '1G'", "line 2")] {
        fs::write(cluster.path("node.toml"), config).unwrap();
        cluster.neap("serve node --config node.toml").exits(1, saying);
    }
}
