//! `neap upgrade`, `--require`, and the upgrade that `neap up` finishes.

use std::{
    collections::BTreeSet,
    sync::mpsc,
    thread::{self, JoinHandle},
};

use futures_util::StreamExt;
use neap_bus::{Access, Bus, wall};
use neap_harness::released::fixture;
use neap_messages::{
    Code, JobId,
    admin::{NodePage, Pong, Submitted},
    inbox::ToAdmin,
    limits,
    subject::{Role, Sender},
};
use tokio::sync::oneshot;

use super::{deployment::Deployment, *};

const REQUIRE: &str = "--require keeper-handover";

/// Stands in for an admin of 0.1.0. It shares the admins' requests, and knows only the released verbs.
struct OldAdmin {
    stop: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

impl OldAdmin {
    fn start(url: &str) -> Self {
        let access = Access { url: Some(url.into()), ..Access::default() };
        let (stop, stopped) = oneshot::channel();
        let (listens, listening) = mpsc::channel();
        let serve = async move {
            let bus = Bus::connect(&access, Sender { role: Role::Admin, name: "old".parse().unwrap() }).await.unwrap();
            let mut requests = Box::pin(bus.share::<ToAdmin>().await.take_until(stopped));
            bus.flush().await;
            listens.send(()).unwrap();
            while let Some(request) = requests.next().await {
                let to = &request.reply.unwrap();
                match request.message {
                    ToAdmin::Ping(_) => {
                        bus.reply(to, Ok(Pong { version: "0.1.0".into(), time: wall(), replicas: 1, dashboard: None }));
                    }
                    ToAdmin::Nodes(_) => bus.reply(to, Ok(NodePage { nodes: Vec::new(), next: None })),
                    ToAdmin::Submit(_) => bus.reply(to, Ok(Submitted { id: JobId(77), warnings: Vec::new() })),
                    _ => bus.reply::<()>(to, Err(Code::Unavailable.because("ask another admin"))),
                }
            }
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let thread = thread::spawn(move || runtime.block_on(serve));
        listening.recv().unwrap();
        Self { stop, thread }
    }

    fn stop(self) {
        self.stop.send(()).unwrap();
        self.thread.join().unwrap();
    }
}

impl Deployment {
    /// Today's control services, on a journal that 0.1.0 wrote.
    fn at_level_one() -> Self {
        let mut deployment = Self::new();
        let archive = fixture("0.1.0/local-cluster.tar.gz");
        deployment.without_nats(&format!(
            "rm -r store && tar --extract --no-same-owner --strip-components 1 --file '{}' state/store",
            archive.display()
        ));
        deployment.cluster.write("operator.creds", "role = 'operator'\nname = 'ops'\n");
        deployment.serve("control", "name = 'new'\n[control]\ndashboard = 'off'");
        wait_until("every service has stated its version", || {
            let status = deployment.as_operator("upgrade status --json");
            status.stdout.contains(r#""blockers":[]"#)
        });
        deployment
    }

    fn as_operator(&self, words: &str) -> neap_harness::Ran {
        self.cluster.neap(&format!("--url {} --creds operator.creds {words}", self.url))
    }

    fn upgrade_status(&self) -> Value {
        serde_json::from_str(&self.neap("upgrade status --json")).unwrap()
    }
}

#[test]
fn a_new_cluster_has_nothing_left_to_upgrade_and_runs_a_job_that_requires_a_capability() {
    let cluster = up("");
    wait_until("all versions are known", || cluster.neap("upgrade status").ok().contains("nothing is left to do"));
    let status = cluster.json("upgrade status");
    let version = env!("CARGO_PKG_VERSION");
    assert_fields(&status, json!({"level": 2, "highest": 2}));
    assert_fields(&status["nodes"][0], json!({"name": "node-1", "agent": version, "keeper": version}));
    assert_eq!(cluster.json("upgrade finish"), json!({ "before": 2, "level": 2 }));

    assert_eq!(cluster.run(REQUIRE, "echo ran").ok(), "ran\n");
    assert!(cluster.neap("status 1").ok().contains("requires: keeper-handover"));
    assert!(
        cluster.neap("node show node-1").ok().contains("capabilities: gangs, images, job-control, keeper-handover")
    );
    cluster.write("job.toml", "command = ['true']\nrequire = ['keeper-handover']\n");
    cluster.neap("run job.toml").ok();
    assert_eq!(cluster.json("status 2")["requires"], json!(["keeper-handover"]));

    cluster
        .neap("submit --require teleport -- true")
        .exits(2, "choose from gangs, images, job-control, keeper-handover");
    cluster.write("job.toml", "command = ['true']\nrequire = ['teleport']\n");
    cluster.neap("submit job.toml").exits(1, "line 2 of job.toml");
}

#[test]
fn only_an_operator_finishes_an_upgrade_and_not_while_an_admin_is_old() {
    let deployment = Deployment::at_level_one();
    deployment.as_operator(&format!("submit {REQUIRE} -- true")).exits(1, "neap upgrade finish");
    deployment.cluster.neap(&format!("--url {} upgrade finish", deployment.url)).exits(1, "denied");

    let old_admin = OldAdmin::start(&deployment.url);
    let status = deployment.upgrade_status();
    let admins = status["services"].as_array().unwrap().iter().filter(|service| service["role"] == "admin");
    let admins: Vec<Value> = admins.map(|admin| pick(admin, "name version")).collect();
    assert_eq!(admins, [json!(["new", env!("CARGO_PKG_VERSION")]), json!([null, "0.1.0"])]);
    assert_eq!(status["blockers"], json!(["upgrade an admin that runs 0.1.0"]));
    deployment.as_operator("upgrade finish").exits(1, "upgrade an admin that runs 0.1.0");
    assert_eq!(deployment.upgrade_status()["level"], 1);

    old_admin.stop();
    assert!(deployment.as_operator("upgrade finish").ok().contains("There is no way back"));
    assert_eq!(deployment.as_operator("upgrade finish").ok(), "the cluster is at level 2 already\n");
    assert!(deployment.neap("events --kind level_raised").contains("to level 2, by ops"));
}

#[test]
fn force_finishes_an_upgrade_beside_an_old_admin() {
    let deployment = Deployment::at_level_one();
    let old_admin = OldAdmin::start(&deployment.url);
    assert_eq!(deployment.as_operator("upgrade finish --force --json").ok(), "{\"before\":1,\"level\":2}\n");
    old_admin.stop();
}

#[test]
fn an_old_cluster_takes_a_plain_job_and_says_what_the_rest_needs() {
    let deployment = Deployment::new();
    let old_admin = OldAdmin::start(&deployment.url);
    let neap = |words: &str| deployment.cluster.neap(&format!("--url {} {words}", deployment.url));
    assert_eq!(neap("submit -- true").ok(), "77\n");
    neap(&format!("submit {REQUIRE} -- true")).exits(1, "the cluster must be upgraded");
    neap("upgrade finish --force").exits(1, "every admin runs 0.1.0");

    let status = deployment.upgrade_status();
    assert_fields(&status, json!({"level": 1, "highest": 2}));
    assert_fields(&status["services"][0], json!({"role": "admin", "version": "0.1.0"}));
    assert!(neap("upgrade status").ok().contains("- upgrade each admin, scheduler and planner"));
    old_admin.stop();
}

#[test]
fn up_finishes_the_upgrade_of_a_folder_that_the_release_made() {
    let cluster = Cluster::new(NEAP);
    let archive = fixture("0.1.0/local-cluster.tar.gz");
    cluster.shell(&format!("tar --extract --no-same-owner --directory .. --file '{}'", archive.display())).ok();
    cluster.neap("up --nodes 2 --cpu 4 --mem 2G --yield off").ok();
    assert_eq!(cluster.json("upgrade status")["level"], 2);
    assert_eq!(cluster.run(REQUIRE, "echo ran").ok(), "ran\n");
}

#[test]
fn more_than_a_page_of_old_nodes_are_all_listed_and_a_job_says_what_they_lack() {
    let cluster = up("--nodes 0");
    let nodes = limits::PAGE_ITEMS + 10;
    // A simulated node announces nothing, and so has no capabilities.
    let load = format!("bench --nodes {nodes} --heartbeat 5s --jobs 1 --tasks 1 --duration 1h");
    let bench = Running::start(&mut cluster.command(&load));
    wait_until("the simulated nodes have joined", || cluster.neap("ps").ok().contains("bench-0"));

    let status = cluster.json("upgrade status");
    let names: BTreeSet<&str> =
        status["nodes"].as_array().unwrap().iter().map(|node| node["name"].as_str().unwrap()).collect();
    assert_eq!(names.len(), nodes);
    assert_eq!(status["next"], Value::Null);

    let job = cluster.submit(REQUIRE, "true");
    for command in ["why", "ps"] {
        let shown = cluster.neap(&format!("{command} {job}")).ok();
        assert!(shown.contains("too old for keeper-handover"), "{shown}");
    }
    signal(bench.pid(), Signal::KILL);
}
