//! The cores together, in virtual time.

mod capacity;
mod elastic;
mod faults;
mod follow;
mod formats;
mod harvest;
mod jobs;
mod masters;
mod nodes;
mod proposals;
mod queues;
mod refills;
mod reservations;
mod resize;
mod rollback;
mod storm;

use std::time::Duration;

use neap_messages::{Cpu, JobId, JobSpec, Memory, NodeName, Resources, State, TaskIndex, view::TaskView};
use neap_sim::{Sim, task};

const FOREVER: Duration = Duration::from_secs(1_000_000);

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// A node on which only memory matters.
fn room(gib: u64) -> Resources {
    Resources::new(Cpu::cores(1000), Memory::gib(gib))
}

fn size(gib: u64) -> Resources {
    Resources::new(Cpu(1), Memory::gib(gib))
}

fn array(tasks: u32, gib: u64, time: Duration) -> JobSpec {
    let mut job = task(size(gib), time, &[0]);
    job.work.tasks = (0..tasks).map(TaskIndex).collect();
    job
}

/// With one planner, and a node of each size: `node-1`, `node-2` and so on.
fn cluster(nodes: &[u64]) -> Sim {
    let mut sim = Sim::new(1);
    sim.start_planner(0);
    for (number, gib) in (1..).zip(nodes) {
        sim.add_node(&format!("node-{number}"), room(*gib));
    }
    sim
}

fn node(number: u32) -> NodeName {
    format!("node-{number}").parse().unwrap()
}

fn kinds(sim: &Sim, kind: &str) -> usize {
    sim.events().iter().filter(|event| event.what.topic().kind == kind).count()
}

fn state(sim: &Sim, job: JobId) -> State {
    sim.ledger().jobs()[&job].state()
}

fn running(sim: &Sim, job: JobId) -> u64 {
    sim.ledger().jobs()[&job].counts().running
}

fn view(sim: &Sim, job: JobId, index: u32) -> TaskView {
    sim.books().task_view(&sim.ledger().jobs()[&job], TaskIndex(index))
}

/// `NEAP_SEEDS=1000..2000` runs other seeds.
fn for_each_seed(count: u64, run: fn(u64)) {
    let seeds = std::env::var("NEAP_SEEDS").unwrap_or(format!("0..{count}"));
    let (first, end) = seeds.split_once("..").unwrap();
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        assert!(std::panic::catch_unwind(|| run(seed)).is_ok(), "seed {seed} failed");
    }
}
