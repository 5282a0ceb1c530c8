//! Whether memory and store level off, under an endless supply of jobs of fifty tasks.

use std::time::Duration;

use futures_util::StreamExt;
use neap_bus::{Access, Bus};
use neap_client::{Client, Patience};
use neap_harness::{Cluster, wait_until};
use neap_messages::{
    JobSpec, Launch, TaskIndex, Token,
    admin::{LONGEST_WAIT, Submit, Wait},
};

use super::{processes::proportional, scale, up};

const TASKS_PER_JOB: u32 = 50;
const PATIENCE: Duration = Duration::from_secs(60);

/// The control services and the store get three million tasks from a node that only pretends to run them.
pub fn control() {
    let cluster = up("--nodes 0");
    let _node = scale::load(&cluster, "--nodes 1 --cpu 200 --jobs 1 --tasks 0");
    wait_until("it has joined", || cluster.json("top")["nodes"]["ready"] == 1);
    soak(&cluster, 3_000_000, ["run/control.pid", "run/nats.pid"]);
}

pub fn node() {
    soak(&up("--yield off"), 100_000, ["run/node-1.pid", "nodes/node-1/keeper.pid"]);
}

fn soak(cluster: &Cluster, tasks: u32, processes: [&str; 2]) {
    let mut job = JobSpec::new(Launch::new(["true"]));
    job.work.tasks = (0..TASKS_PER_JOB).map(TaskIndex).collect();
    println!("tasks; resident MiB of {processes:?}; MiB of the store");
    actix::System::new().block_on(async {
        let access = Access::load(&cluster.state("run/local.creds")).expect("the cluster is up");
        let bus = Bus::connect(&access, access.sender()).await.expect("the cluster is up");
        let client = &Client::new(bus).with_patience(Patience::up_to(PATIENCE));
        let run = async |_| {
            let submit = Submit { request: Some(Token::random()), job: job.clone() };
            let job = client.ask(submit).await.expect("it is valid").id.into();
            let wait = Wait { job, wait: LONGEST_WAIT };
            while client.ask(wait.clone()).await.expect("it is there").ended.is_none() {}
        };
        for tenth in 1..=10 {
            futures_util::stream::iter(0..tasks / 10 / TASKS_PER_JOB).for_each_concurrent(16, &run).await;
            let store = cluster.shell("du -sm \"$NEAP_DIR/store\" 2> /dev/null | cut -f 1").ok();
            println!(
                "{:>9}; {:?}; {}",
                tenth * tasks / 10,
                processes.map(|file| proportional(cluster, file).round()),
                store.trim()
            );
        }
    });
}
