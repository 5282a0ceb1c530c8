//! Thousands of separate jobs, as workflow tools submit them.

use std::{
    collections::BTreeMap,
    env,
    thread::sleep,
    time::{Duration, Instant},
};

use neap_client::{Client, Submission};
use neap_harness::Cluster;
use neap_messages::{Code, Cpu, JobId, JobSpec, Launch, Memory, Resources, State};

use super::{
    TASKS, TRUE, peers,
    processes::{CONTROL, cpu_time, proportional},
    report, tabulate, up,
};

/// A login shell has about this many variables, of about this length.
const VARIABLES: usize = 50;
const VARIABLE_BYTES: usize = 40;
const FEW: u64 = 500;
const MANY: u64 = 50_000;
const PROBE_TASKS: u32 = 500;

pub fn throughput() {
    let cluster = up("");
    report("2,000 jobs of true from one client, jobs a second", 5, || {
        f64::from(TASKS) / in_role(&cluster, "run-jobs", TASKS.into()).trim().parse::<f64>().expect("it prints seconds")
    });
    drop(cluster);
    peers::hyperqueue("jobs");
}

/// The node has free CPUs, and too little memory for any of the jobs that wait.
pub fn backlog() {
    let cluster = up("");
    cluster.submit("--mem 3584M", "sleep 10000");
    let probe = || {
        let before = cpu_time(&cluster, CONTROL);
        cluster.neap(&format!("run --array 1-{PROBE_TASKS} --max-parallel 1 --mem 16M -- true")).ok();
        (cpu_time(&cluster, CONTROL) - before).as_secs_f64() * 1e6 / f64::from(PROBE_TASKS)
    };
    let memory = || {
        sleep(Duration::from_secs(5));
        proportional(&cluster, CONTROL)
    };
    report("control's CPU for a task behind no job, us", 5, probe);
    in_role(&cluster, "queue-jobs", FEW);
    report("  behind 500 jobs", 5, probe);
    let before = memory();
    // The harness gives a command only so much time, and a user may submit 1,000 jobs a second.
    for _ in 0..10 {
        in_role(&cluster, "queue-jobs", (MANY - FEW) / 10);
    }
    report("  behind 50,000 jobs", 5, probe);
    assert_eq!(cluster.json("top")["tasks"]["pending"], MANY);
    tabulate(
        "control's memory for a waiting job, bytes",
        vec![(memory() - before) * 1024.0 * 1024.0 / (MANY - FEW) as f64],
    );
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

/// Submits jobs of four sizes. Each has a name, a folder and a command of its own, and all have one environment.
#[tokio::main(flavor = "current_thread")]
pub async fn queue_jobs(count: u64) {
    let client = Client::from_env().await.expect("the cluster is up");
    for number in 0..count {
        let sample = format!("{:08x}", fastrand::u32(..));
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
            Err(refusal) if refusal.code == Code::OverLimit => tokio::time::sleep(Duration::from_millis(10)).await,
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
