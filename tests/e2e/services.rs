//! `neap serve`.

use std::fs;

use std::collections::BTreeSet;

use async_nats::jetstream::stream::Config;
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

const SNAPSHOTS: &str = "neap-default-snapshots";

/// A deployment with 20 jobs, two snapshots and a trimmed journal, whose services have been stopped.
fn stopped_with_snapshots() -> Deployment {
    let mut deployment = Deployment::new();
    deployment.serve("control", "[control]\nsnapshot-every = 5");
    for _ in 0..20 {
        deployment.neap("submit -- true");
    }
    wait_until("the journal is trimmed", || {
        deployment.with_journal(async |_, journal| journal.cached_info().state.first_sequence > 1)
    });
    deployment.services.pop();
    deployment
}

/// Each snapshot's name and bytes, the newest first.
fn snapshots(deployment: &Deployment) -> Vec<(String, Vec<u8>)> {
    deployment.with_journal(async |context, _| {
        let bucket = context.get_object_store(SNAPSHOTS).await.unwrap();
        let mut listed = bucket.list().await.unwrap();
        let mut snapshots = Vec::new();
        while let Some(info) = listed.next().await {
            let name = info.unwrap().name;
            let mut bytes = Vec::new();
            tokio::io::copy(&mut bucket.get(&name).await.unwrap(), &mut bytes).await.unwrap();
            snapshots.insert(0, (name, bytes));
        }
        snapshots
    })
}

fn put_snapshot(deployment: &Deployment, name: &str, mut bytes: &[u8]) {
    deployment.with_journal(async |context, _| {
        context.get_object_store(SNAPSHOTS).await.unwrap().put(name, &mut bytes).await.unwrap();
    });
}

#[test]
fn snapshots_are_read_only_through_the_streams_leader() {
    let mut deployment = stopped_with_snapshots();
    let mut wire = deployment.wire();
    wire.watch("$JS.API.>");
    deployment.serve("scheduler", "");
    deployment.serve("admin", "");
    assert_eq!(deployment.neap("submit -- true"), "21\n");

    const END: &str = "$JS.API.END";
    wire.publish(END, "nobody", "");
    let subjects = std::iter::repeat_with(|| wire.next().subject.to_string()).take_while(|subject| subject != END);
    let calls: BTreeSet<String> = subjects.filter(|subject| subject.contains(SNAPSHOTS)).collect();
    assert!(calls.contains(&format!("$JS.API.STREAM.MSG.GET.OBJ_{SNAPSHOTS}")), "{calls:?}");
    assert!(calls.iter().all(|call| call.starts_with("$JS.API.STREAM.")), "{calls:?}");
}

#[test]
fn services_start_from_the_older_snapshot_if_the_newest_is_damaged() {
    let mut deployment = stopped_with_snapshots();
    let (newest, bytes) = snapshots(&deployment).remove(0);
    put_snapshot(&deployment, &newest, &bytes[..bytes.len() - 1]);

    deployment.serve("control", "");
    assert_eq!(deployment.neap("submit -- true"), "21\n");
    signal(deployment.services[0].pid(), Signal::TERM);
    deployment.services.remove(0).finish().exits(0, "is not whole; replaying the journal from batch");
}

#[test]
fn without_a_whole_snapshot_users_are_told_what_to_do_and_services_go_on_once_there_is_one() {
    let mut deployment = stopped_with_snapshots();
    let snapshots = snapshots(&deployment);
    for (name, _) in &snapshots {
        put_snapshot(&deployment, name, b"damaged");
    }

    deployment.serve("control", "");
    wait_until("doctor names the damage", || {
        let report = deployment.cluster.neap(&format!("doctor --url {}", deployment.url)).stdout;
        report.contains("the store is damaged") && report.contains("neap restore")
    });
    put_snapshot(&deployment, &snapshots[0].0, &snapshots[0].1);
    assert_eq!(deployment.neap("submit -- true"), "21\n");
}

#[test]
fn a_batch_that_is_too_large_for_nats_ends_the_scheduler_with_the_cause() {
    let mut deployment = Deployment::new();
    deployment.serve("scheduler", "");
    deployment.serve("admin", "");
    deployment.neap("submit -- true");
    deployment.with_journal(async |context, journal| {
        let config = Config { max_message_size: 2000, ..journal.cached_info().config.clone() };
        context.update_stream(config).await.unwrap();
    });

    let large = format!("--url {} submit -- echo {}", deployment.url, "x".repeat(3000));
    let _submit = Running::start(&mut deployment.cluster.command(&large));
    deployment.services.remove(0).finish().exits(125, "too large for NATS");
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
