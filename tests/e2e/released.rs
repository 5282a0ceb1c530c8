//! Folders and files that 0.1.0 wrote, opened by today's binary. `tests/fixtures/README.md` says what they hold.

use neap_harness::{
    Installation, free_port,
    released::{NewKeys, assert_same, corrected, fixture},
};

use super::{deployment::Deployment, *};

fn unpack(cluster: &Cluster, archive: &str, into: &std::path::Path) {
    let mut tar = cluster.program("tar");
    tar.args(["--extract", "--no-same-owner", "--file"]).arg(fixture(archive)).current_dir(into);
    Running::start(&mut tar).finish().ok();
}

pub fn released_local_cluster() -> Cluster {
    let cluster = Cluster::new(NEAP);
    unpack(&cluster, "0.1.0/local-cluster.tar.gz", cluster.root());
    cluster.neap("up --nodes 2 --cpu 4 --mem 2G --yield off").ok();
    cluster
}

/// Each line of what the released command line printed before the cluster was killed.
fn shown(cluster: &Cluster, file: &str) -> Vec<Value> {
    let text = cluster.read(&format!("../shown/{file}"));
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_released_local_cluster_keeps_its_history_its_logs_and_its_settings() {
    let cluster = released_local_cluster();
    assert_eq!(cluster.json("upgrade status")["level"], 2);

    let released_events = shown(&cluster, "events.jsonl");
    let events = cluster.events("");
    assert_same("the events", &json!(events[..released_events.len()]), &json!(released_events), NewKeys::Allowed);
    assert_no_gap(&events);

    for job in 1..=4 {
        let released = &shown(&cluster, &format!("status-{job}.json"))[0];
        assert_same(
            &format!("job {job}"),
            &cluster.json(&format!("status {job}")),
            &corrected(released.clone()),
            NewKeys::Allowed,
        );
    }
    assert_eq!(cluster.neap("logs greeter").exits(0, "err\n").stdout, "out\n");
    assert_eq!(cluster.neap("logs lines/2").ok(), "beta gamma\n");
    assert_eq!(cluster.neap("logs failing").ok(), "attempt 2\n");

    assert_same("the profiles", &cluster.json("profiles"), &shown(&cluster, "profiles.json")[0], NewKeys::Allowed);
    for (list, settings) in
        [("nodes", "name state offered capacity labels holds thresholds"), ("queues", "name weight min max grace_ms")]
    {
        let released = &shown(&cluster, &format!("{list}.json"))[0];
        let each = |page: &Value| page[list].as_array().unwrap().iter().map(|item| pick(item, settings)).collect();
        assert_same(list, &each(&cluster.json(list)), &each(released), NewKeys::Allowed);
    }
}

#[test]
fn the_unfinished_jobs_of_a_released_local_cluster_go_on() {
    let cluster = released_local_cluster();

    // Only the keeper's record knew of this exit.
    let unreported = cluster.task_when("unreported", |task| task["state"] == "failed");
    assert_eq!(unreported["exit_code"], 7);
    assert_eq!(unreported["attempt"], 1);

    // This task was killed with its keeper, after it had been resized.
    cluster.neap("wait running").ok();
    assert_eq!(cluster.neap("logs running").ok(), "attempt 2\n");
    assert_eq!(cluster.task("running")["size"]["mem_bytes"], 128 << 20);

    // This job has waited for a label, and its lines and its files are in the object store.
    cluster.neap("node set node-1 --label open=yes").ok();
    cluster.neap("wait shipped follower").ok();
    assert_eq!(cluster.neap("logs shipped/2").ok(), "beta gamma parcel\n");
    assert_eq!(cluster.submit("", "true"), "9");
}

#[test]
fn a_released_deployment_runs_todays_services_and_keeps_its_logins_when_one_is_added() {
    const HOST: &str = "127.77.1.1";
    let cluster = Cluster::new(NEAP);
    unpack(&cluster, "0.1.0/deployment.tar.gz", &cluster.path(""));
    let port = free_port(HOST);
    cluster.shell(&format!("grep -rl :14223 site | xargs sed -i s/:14223/:{port}/")).ok();

    let mut site = Installation::new(cluster);
    site.start(&format!("nats@{HOST}"));
    for service in ["scheduler", "planner", "master", "admin", "node"] {
        site.install(&format!("{service}@{HOST}"), NEAP.as_ref());
        site.start(&format!("{service}@{HOST}"));
    }
    site.start(&format!("keeper@{HOST}"));
    let cluster = &site.cluster;
    wait_until("the node has joined", || {
        cluster.neap("--creds site/people/eye+monitor.creds nodes").stdout.contains("ready")
    });
    assert_eq!(cluster.neap("--creds site/people/ann.creds run -- printenv NEAP_NODE").ok(), format!("{HOST}\n"));

    let passwords = || cluster.shell("grep -r ^password site --include '*.creds' --exclude 'bob*' | sort").ok();
    let before = passwords();
    assert_eq!(before.lines().count(), 9);
    cluster.neap("deploy add user bob --dir site").ok();
    assert_eq!(passwords(), before);
}

#[test]
fn settings_files_with_every_released_key_are_taken() {
    let mut deployment = Deployment::new();
    let cluster = &deployment.cluster;
    for service in ["control", "node"] {
        let file = format!("{service}.toml");
        cluster.write(&file, std::fs::read(fixture("0.1.0/settings").join(&file)).unwrap());
        let serve = format!("--url {} serve {service} --config {file}", deployment.url);
        deployment.services.push(Running::start(&mut cluster.command(&serve)));
    }
    assert_eq!(
        deployment.neap("--cluster lab run --resource licence=2 --node-label rack=r1 -- printenv NEAP_NODE"),
        "db-1\n"
    );

    let node = &deployment.cluster.json(&format!("--url {} --cluster lab nodes", deployment.url))["nodes"][0];
    assert_eq!(node["offered"], json!({ "cpu_millis": 2500, "mem_bytes": 1 << 30, "resources": { "licence": 2 } }));
    let thresholds =
        json!({ "admit": { "cpu": 0.7, "mem": 0.65 }, "reclaim": { "cpu": 0.95, "mem": 0.85 }, "warmup_ms": 5000 });
    assert_eq!(node["thresholds"], thresholds);
    assert_eq!(node["default_grace"], "30s");
}
