//! Backups of clusters whose NATS neap did not start: by hand, and deployed.

use std::{net::TcpStream, time::Duration};

use neap_harness::{Installation, SlowLink, free_port};

use super::*;
use crate::deployment::Deployment;

const NODE: &str = "name = 'n1'\n[node]\ncpu = 4\nmem = '2G'\nfollow = false\nyield = false";
const CONTROL: [&str; 4] = ["scheduler", "planner", "master", "admin"];

fn events_of(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The address of the deployment's NATS, behind a link that delays each message.
fn slow_url(deployment: &Deployment, delay: Duration) -> String {
    let nats = deployment.url.trim_start_matches("nats://").parse().unwrap();
    format!("nats://{}", SlowLink { always: delay, ..SlowLink::default() }.open_to(nats))
}

#[test]
fn a_backup_of_a_busy_cluster_that_trims_its_journal_meanwhile_has_every_acknowledged_job() {
    let mut busy = Deployment::new();
    busy.serve("control", "[control]\nsnapshot-every = 40\ndashboard = 'off'");
    busy.serve("node", NODE);
    busy.cluster.write("lines", "one\ntwo\n");
    // Only the restored cluster has the resource, so every second job still needs its lines there.
    let submit = format!("neap --url {} submit --cwd /", busy.url);
    let jobs = format!("{submit} -- true; {submit} --resource key=1 --each-line lines -- true");
    let script = format!("until [ -e enough ]; do {jobs}; sleep 0.1; done > acknowledged");
    let load = Running::start(busy.cluster.program("sh").args(["-c", &script]));
    let first_batch = || busy.with_journal(async |_, journal| journal.cached_info().state.first_sequence);
    wait_until("jobs are acknowledged", || busy.cluster.read("acknowledged").lines().count() > 5);
    wait_until("the journal has been trimmed", || first_batch() > 1);

    let url = slow_url(&busy, Duration::from_millis(10));
    let mut acknowledged = String::new();
    wait_until("the journal has been trimmed during a backup", || {
        acknowledged = busy.cluster.read("acknowledged");
        let first_before = first_batch();
        busy.cluster.neap(&format!("--url {url} backup copy")).ok();
        first_batch() > first_before
    });
    busy.cluster.write("enough", "");
    load.finish().ok();
    let original_events = events_of(&busy.neap("events --json"));

    let mut restored = Deployment::new();
    hand_over("copy", &busy.cluster, &restored.cluster);
    drop(busy);
    restored.neap("restore copy");
    restored.serve("control", "[control]\ndashboard = 'off'\nnode-timeout = '3s'");
    restored.serve("node", &(NODE.replace("n1", "n2") + "\nresource = { key = 4 }"));
    restored.neap(&format!("wait {}", acknowledged.replace('\n', " ")));
    // These were submitted during the backup, and their lines must be there too.
    let jobs: Value = serde_json::from_str(&restored.neap("ps --all --json")).unwrap();
    let ids: Vec<String> = jobs["jobs"].as_array().unwrap().iter().map(|job| job["id"].to_string()).collect();
    restored.neap(&format!("wait {}", ids.join(" ")));

    let events = events_of(&restored.neap("events --json"));
    assert_no_gap(&events);
    let restored_until = events.iter().rposition(|event| event["kind"] == "leader_elected").unwrap();
    assert!(restored_until > acknowledged.lines().count());
    assert_eq!(events[..restored_until], original_events[..restored_until]);
}

#[test]
fn usage_and_rules_survive_when_only_a_snapshot_still_has_them() {
    let json = |deployment: &Deployment, words: &str| -> Value {
        serde_json::from_str(&deployment.neap(&format!("--json {words}"))).unwrap()
    };
    let usage = |deployment: &Deployment| {
        ["user", "queue", "kind", "node"].map(|by| json(deployment, &format!("usage --by {by}"))["rows"].take())
    };
    let mut old = Deployment::new();
    old.serve("control", "[control]\nsnapshot-every = 4\nhistory-jobs = 1\ndashboard = 'off'");
    old.serve("node", NODE);
    old.cluster.write("operator.creds", "role = 'operator'");
    old.neap("--creds operator.creds queue set closed --users ada --max-time-limit 1h");
    old.neap("run --kind napping -- sleep 0.2");
    old.neap("run -- true");
    let last_batch = old.with_journal(async |_, journal| journal.cached_info().state.last_sequence);
    let first_batch = || old.with_journal(async |_, journal| journal.cached_info().state.first_sequence);
    wait_until("all that has been trimmed from the journal", || first_batch() > last_batch);
    assert_eq!(json(&old, "backup copy")["jobs"], 1);

    let mut restored = Deployment::new();
    hand_over("copy", &old.cluster, &restored.cluster);
    restored.neap("restore copy");
    restored.serve("control", "[control]\ndashboard = 'off'");
    assert_eq!(usage(&restored), usage(&old));
    let by_user = json(&restored, "usage --by user")["rows"][0].take();
    assert_eq!(by_user["jobs_succeeded"], 2);
    assert!(by_user["run_seconds"].as_f64().unwrap() > 0.0, "{by_user}");
    let queues = json(&restored, "queues")["queues"].take();
    let closed = queues.as_array().unwrap().iter().find(|queue| queue["name"] == "closed").unwrap();
    assert_fields(&closed["rules"], json!({ "users": ["ada"], "max_time_limit_ms": 3_600_000 }));
}

#[test]
fn a_restore_waits_for_the_services_to_stop_and_then_replaces_a_store_without_jobs() {
    let old = with_backup();
    let mut deployment = Deployment::new();
    hand_over("copy", &old, &deployment.cluster);
    let restore = format!("--url {} restore copy", deployment.url);
    deployment.serve("control", "[control]\ndashboard = 'off'");
    wait_until("it leads", || deployment.neap("events").contains("leader"));
    deployment.cluster.neap(&restore).exits(1, "a scheduler is running");

    deployment.services.clear();
    deployment.cluster.neap(&restore).ok();
    deployment.cluster.neap(&restore).exits(1, "not empty");
    deployment.serve("control", "[control]\ndashboard = 'off'");
    assert!(deployment.neap("ps --all").contains("first"));
    assert_eq!(deployment.neap("submit -- true"), "2\n");
}

#[test]
fn no_service_uses_a_store_whose_restore_was_killed_and_the_restore_can_be_repeated() {
    let old = up("--nodes 0");
    old.shell("head -c 5000000 /dev/urandom > large").ok();
    old.submit("--name first --ship large", "true");
    old.neap("backup copy").ok();

    let mut deployment = Deployment::new();
    hand_over("copy", &old, &deployment.cluster);
    let url = slow_url(&deployment, Duration::from_millis(50));
    let restore = Running::start(&mut deployment.cluster.command(&format!("--url {url} restore copy")));
    let wire = deployment.wire();
    wait_until("some of the inputs are restored", || {
        let info = wire.client.request("$JS.API.STREAM.INFO.OBJ_neap-default-uploads", "".into());
        let info: Value = serde_json::from_slice(&wire.runtime.block_on(info).unwrap().payload).unwrap();
        info["state"]["bytes"].as_u64() > Some(100_000)
    });
    drop(restore);

    deployment.serve("control", "[control]\ndashboard = 'off'");
    let list = format!("--url {} ps --all", deployment.url);
    deployment.cluster.neap(&list).exits(125, "the store is damaged");
    deployment.services.clear();
    deployment.neap("restore copy");
    deployment.serve("control", "[control]\ndashboard = 'off'");
    assert!(deployment.neap("ps --all").contains("first"));
}

#[test]
fn three_servers_that_lose_their_store_get_it_back_with_the_deployments_own_logins_and_tasks_run_on() {
    let network = format!("127.{}.{}", fastrand::u8(1..), fastrand::u8(..));
    let hosts = [1, 2, 3].map(|number| format!("{network}.{number}"));
    let first = &hosts[0];
    let cluster = Cluster::new(NEAP);
    // The servers also use a port that is 2000 above this one, and no other test uses these addresses.
    let port = free_port(first) % 10_000 + 10_000;
    let people = "--users ada --operators ops";
    let machines = format!("--servers {} --control {first} --nodes {first}", hosts.join(","));
    cluster.neap(&format!("deploy init --dir site --port {port} {machines} {people}")).ok();
    let mut site = Installation::new(cluster);
    let servers = hosts.each_ref().map(|host| format!("nats@{host}"));
    let control = CONTROL.map(|service| format!("{service}@{first}"));
    let node = ["keeper", "node"].map(|service| format!("{service}@{first}"));
    for service in control.iter().chain(&node) {
        site.install(service, NEAP.as_ref());
    }
    for service in servers.iter().chain(&control).chain(&node) {
        site.start(service);
    }
    let ada = "--creds site/people/ada.creds";
    let admin = format!("--creds site/hosts/{first}/admin.creds");
    wait_until("the node has joined", || site.cluster.neap(&format!("{ada} nodes")).stdout.contains("ready"));
    site.cluster.write("lines", "one\n");
    let long = site.cluster.submit(ada, &format!("echo started >> starts; {UNTIL_GO}"));
    let after = site.cluster.submit(&format!("{ada} --after {long} --each-line lines"), "echo $NEAP_LINE");
    site.cluster.started(&format!("{long} {ada}"));

    site.cluster.neap("--creds site/people/ops+operator.creds backup copy").exits(1, "admin.creds");
    site.cluster.neap(&format!("{admin} backup copy")).ok();
    let events = site.cluster.events(ada);
    site.cluster.run(ada, "true").ok();
    site.cluster.neap(&format!("{admin} restore copy")).exits(1, "not empty");

    for service in control.iter().chain(&servers) {
        site.stop(service);
    }
    site.cluster.shell("rm -r site/hosts/*/data/nats-*/jetstream").ok();
    for service in &servers {
        site.start(service);
    }
    wait_until("the first server listens", || TcpStream::connect((first.as_str(), port)).is_ok());
    assert!(site.cluster.neap(&format!("{admin} restore copy")).ok().contains("3 NATS servers"));
    for service in &control {
        site.start(service);
    }

    wait_until("the restore is noticed", || site.cluster.neap(&format!("{ada} events")).stdout.contains("rolled"));
    site.cluster.write("go", "");
    site.cluster.neap(&format!("{ada} wait {long} {after}")).ok();
    assert_eq!(site.cluster.neap(&format!("{ada} logs {after}")).ok(), "one\n");
    assert_eq!(site.cluster.read("starts"), "started\n");
    let all_events = site.cluster.events(ada);
    assert_eq!(all_events[..events.len()], events);
    assert_no_gap(&all_events);
}
