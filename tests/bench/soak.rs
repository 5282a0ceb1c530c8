//! Whether memory and store level off, under an endless supply of jobs of fifty tasks.

use std::time::Duration;

use futures_util::StreamExt;
use neap_bus::{Access, Bus, wall};
use neap_harness::Cluster;
use neap_messages::{
    Cpu, Exit, Generation, JobSpec, Launch, Memory, Millis, Reason, Start, TaskIndex, Token,
    admin::{LONGEST_WAIT, Submit, Wait},
    capacity::Supply,
    inbox::{ToNode, ToScheduler},
    node::{ContainerReport, Isolation, Profile, Register, Report, Status},
    subject::{Role, Sender},
};
use procfs::process::Process;

use super::up;

const TASKS_PER_JOB: u32 = 50;
const PATIENCE: Duration = Duration::from_secs(60);

/// The control services and the store get a million and a half tasks from a node that only pretends to run them.
pub fn control() {
    let cluster = up("");
    let access = Access::load(&cluster.state("run/local.creds")).expect("the cluster is up");
    std::thread::spawn(move || actix::System::new().block_on(pretend(access)));
    soak(&cluster, "phantom", 1_500_000, ["run/control.pid", "run/nats.pid"]);
}

pub fn node() {
    soak(&up("--yield off"), "node-1", 100_000, ["run/node-1.pid", "nodes/node-1/keeper.pid"]);
}

fn soak(cluster: &Cluster, node: &str, tasks: u32, processes: [&str; 2]) {
    let mut job = JobSpec::new(Launch::new(["true"]));
    (job.work.tasks, job.work.node) = ((0..TASKS_PER_JOB).map(TaskIndex).collect(), node.parse().ok());
    println!("tasks; resident MiB of {processes:?}; MiB of the store");
    actix::System::new().block_on(async {
        let access = Access::load(&cluster.state("run/local.creds")).expect("the cluster is up");
        let bus = &Bus::connect(&access, access.sender()).await.expect("the cluster is up");
        let run = async |_| {
            let submit = Submit { request: Some(Token::random()), job: job.clone() };
            let job = bus.insist(submit, PATIENCE).await.expect("it is valid").id.into();
            let wait = Wait { job, wait: LONGEST_WAIT };
            while bus.insist(wait.clone(), PATIENCE).await.expect("it is there").ended.is_none() {}
        };
        for tenth in 1..=10 {
            futures_util::stream::iter(0..tasks / 10 / TASKS_PER_JOB).for_each_concurrent(16, &run).await;
            let resident =
                |file| Process::new(cluster.pid(file) as i32).and_then(|process| process.status()).ok()?.vmrss;
            let store = cluster.shell("du -sm \"$NEAP_DIR/store\" 2> /dev/null | cut -f 1").ok();
            println!(
                "{:>9}; {:?}; {}",
                tenth * tasks / 10,
                processes.map(|file| resident(file).unwrap_or(0) >> 10),
                store.trim()
            );
        }
    });
}

/// A node on which every task succeeds as soon as it is assigned. It counts on loopback to lose no message.
async fn pretend(access: Access) {
    let me = Sender { role: Role::Node, name: "phantom".parse().expect("it is a name") };
    let bus = Bus::connect(&access, me.clone()).await.expect("the cluster is up");
    let mut inbox = std::pin::pin!(bus.listen::<ToNode>(Some(&me.name)).await);
    let (identity, version, lives) = Default::default();
    let profile = Profile { identity, version, isolation: Isolation::None, heartbeat: Millis::secs(3600), lives };
    let mut supply = Supply::default();
    (supply.terms.lending.cpu, supply.terms.lending.mem) = (Some(Cpu::cores(200)), Some(Memory::gib(200)));
    bus.send(None, &ToScheduler::from(Register { request: Token::random(), profile, supply, mark: None }));
    let (mut number, mut reached) = (0, Generation(0));
    while let Some(envelope) = inbox.next().await {
        let ToNode::Assign(page) = envelope.message else { continue };
        let exit = Exit { code: Some(0), ..Exit::new(Reason::Exited, wall()) };
        let status = Status::Ended { start: Some(Start { pid: 1, time: wall() }), exit };
        let ended = |id| ContainerReport { id, status: status.clone(), preempt_at: None, applied: None, origin: None };
        let containers =
            page.groups.iter().flat_map(|group| &group.containers).map(|assignment| ended(assignment.id)).collect();
        (number, reached) = (number + 1, reached.max(page.generation));
        let report = Report {
            session: page.session,
            number,
            generation: reached,
            mark: None,
            closing: false,
            supply: None,
            containers,
        };
        bus.send(None, &ToScheduler::from(report));
    }
}
