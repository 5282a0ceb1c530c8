//! Thousands of separate jobs, as workflow tools submit them.

use std::{
    collections::BTreeMap,
    env,
    thread::sleep,
    time::{Duration, Instant},
};

use neap_client::{Client, Submission};
use neap_harness::Cluster;
use neap_messages::{Cpu, JobId, JobSpec, Launch, Memory, Resources, State};

use super::{
    TASKS, TRUE, peers,
    processes::{CONTROL, cpu_time, proportional},
    report, up,
};

/// A login shell has about this many variables, of about this length.
const VARIABLES: usize = 50;
const VARIABLE_BYTES: usize = 40;
const FEW: u64 = 500;
const MANY: u64 = 50_000;
/// The tasks of all the runs of a probe together write enough batches for a snapshot, so its cost is in their mean.
const PROBE_TASKS: u32 = 2_000;
const PROBE_RUNS: u32 = 6;

pub fn throughput() {
    // Each run has a new cluster, and so stays within the burst of commands that a user is allowed.
    report("2,000 jobs of true from one client, jobs a second", 5, || {
        let cluster = up("");
        f64::from(TASKS) / in_role(&cluster, "run-jobs", TASKS.into()).trim().parse::<f64>().expect("it prints seconds")
    });
    peers::hyperqueue("jobs");
}

pub fn backlog() {
    let cluster = nearly_full();
    let probe = || {
        let before = cpu_time(&cluster, CONTROL);
        for _ in 0..PROBE_RUNS {
            cluster.neap(&format!("run --array 1-{PROBE_TASKS} --max-parallel 1 --mem 16M -- true")).ok();
        }
        (cpu_time(&cluster, CONTROL) - before).as_secs_f64() * 1e6 / f64::from(PROBE_RUNS * PROBE_TASKS)
    };
    in_role(&cluster, "queue-distinct", FEW);
    report("control's CPU for a task behind 500 jobs, us", 3, probe);
    queue(&cluster, "queue-distinct", MANY - FEW);
    report("  behind 50,000 jobs", 3, probe);
    assert_eq!(cluster.json("top")["tasks"]["pending"], MANY);
    drop(cluster);

    for (role, name) in
        [("queue-equal", "control's memory for each of 50,000 equal jobs, B"), ("queue-distinct", "  of distinct jobs")]
    {
        report(name, 1, || {
            let cluster = nearly_full();
            let before = proportional(&cluster, CONTROL);
            queue(&cluster, role, MANY);
            sleep(Duration::from_secs(5));
            (proportional(&cluster, CONTROL) - before) * 1024.0 * 1024.0 / MANY as f64
        });
    }
}

/// Its node has free CPUs, and too little memory for any of the jobs that will be queued.
fn nearly_full() -> Cluster {
    let cluster = up("");
    cluster.submit("--mem 3584M", "sleep 10000");
    cluster
}

/// The harness gives a command only so much time, and a user may submit only 1,000 jobs a second.
fn queue(cluster: &Cluster, role: &str, jobs: u64) {
    for _ in 0..10 {
        in_role(cluster, role, jobs / 10);
    }
}

/// Runs this program as a client of the cluster.
fn in_role(cluster: &Cluster, role: &str, jobs: u64) -> String {
    let program = env::current_exe().expect("this program has a path");
    cluster.shell(&format!("'{}' {role} {jobs}", program.display())).ok()
}

/// Submits the jobs one after the other, waits for all of them, and prints how many seconds that took.
#[tokio::main(flavor = "current_thread")]
pub async fn run_jobs(count: u64) {
    let client = Client::from_env().await.expect("the cluster is up");
    let launch = Launch::new([TRUE]);
    let began = Instant::now();
    let mut jobs = Vec::new();
    for _ in 0..count {
        jobs.push(submit(&client, JobSpec::new(launch.clone())).await);
    }
    while let Some(unfinished) = client.jobs().await.expect("the cluster is up").last() {
        client.wait(unfinished.id).await.expect("the job is known");
    }
    println!("{}", began.elapsed().as_secs_f64());
    for job in jobs {
        assert_eq!(client.job(job).await.expect("the job is known").state, State::Succeeded);
    }
}

/// Submits jobs of four sizes. All have one environment, and if they `are_distinct` each has its own name, folder and command.
#[tokio::main(flavor = "current_thread")]
pub async fn queue_jobs(count: u64, are_distinct: bool) {
    let client = Client::from_env().await.expect("the cluster is up");
    for number in 0..count {
        let sample = format!("{:08x}", if are_distinct { fastrand::u32(..) } else { 0 });
        let command = ["bash".into(), "align.sh".into(), format!("reads/{sample}.fastq.gz")];
        let launch = Launch { env: environment(), cwd: Some(format!("/data/work/{sample}")), ..Launch::new(command) };
        let mut job = JobSpec { name: format!("align-{sample}").parse().ok(), ..JobSpec::new(launch) };
        job.work.size = Resources::new(Cpu::cores(1), Memory::mib(1024 + 512 * (number % 4))).into();
        submit(&client, job).await;
    }
}

/// Pauses whenever it has reached a user's rate of commands.
async fn submit(client: &Client, job: JobSpec) -> JobId {
    loop {
        match client.submit(Submission::new(job.clone())).await {
            Err(refusal) if refusal.message.contains("commands a second") => {
                tokio::time::sleep(Duration::from_millis(10)).await
            }
            submitted => return submitted.expect("the job is accepted").id,
        }
    }
}

fn environment() -> BTreeMap<String, String> {
    let mut variables: BTreeMap<_, _> =
        (1..VARIABLES).map(|number| (format!("VARIABLE_{number}"), "x".repeat(VARIABLE_BYTES))).collect();
    variables.insert("PATH".into(), "/usr/bin:/bin".into());
    variables
}
