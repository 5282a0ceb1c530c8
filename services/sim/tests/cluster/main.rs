//! The cores together, in virtual time.

mod absence;
mod admission;
mod backlog;
mod capacity;
mod controls;
mod elastic;
mod extremes;
mod faults;
mod follow;
mod formats;
mod gangs;
mod harvest;
mod images;
mod jobs;
mod launches;
mod learning;
mod limits;
mod masters;
mod memory;
mod nodes;
mod pipelines;
mod priorities;
mod promises;
mod proposals;
mod queue_rules;
mod queues;
mod refills;
mod reservations;
mod resize;
mod rollback;
mod shares;
mod storm;
mod upgrade;
mod usage;
mod workflows;

use std::time::Duration;

use neap_messages::{
    AskId, Class, Cpu, Generation, JobId, JobSpec, Memory, NodeName, Resources, State, TaskIndex, planner::Place,
    view::TaskView,
};
use neap_sim::{Sim, task};

const FOREVER: Duration = Duration::from_secs(1_000_000);

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// A node on which only memory matters.
fn room(gib: u64) -> Resources {
    Resources::new(Cpu::cores(1000), Memory::gib(gib))
}

/// A task size in which only memory matters.
fn size(gib: u64) -> Resources {
    Resources::new(Cpu(1), Memory::gib(gib))
}

/// A job of `tasks` tasks of `gib` GiB each, which run for `time` and succeed.
fn array(tasks: u32, gib: u64, time: Duration) -> JobSpec {
    let mut job = task(size(gib), time, &[0]);
    job.work.tasks = (0..tasks).map(TaskIndex).collect();
    job
}

/// A cluster with one planner, and a node of each size in GiB: `node-1`, `node-2` and so on.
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

/// The following commands come from this user.
fn act_as(sim: &mut Sim, user: &str) {
    sim.caller.name = user.parse().unwrap();
}

/// How many events of this kind there have been.
fn kinds(sim: &Sim, kind: &str) -> usize {
    sim.events().iter().filter(|event| event.what.topic().kind == kind).count()
}

fn state(sim: &Sim, job: JobId) -> State {
    sim.ledger().jobs()[&job].state()
}

/// How many of a job's tasks are running.
fn running(sim: &Sim, job: JobId) -> u64 {
    sim.ledger().jobs()[&job].counts().running
}

fn view(sim: &Sim, job: JobId, index: u32) -> TaskView {
    sim.views().task_view(&sim.ledger().jobs()[&job], TaskIndex(index))
}

/// A proposal for the first attempt of a guaranteed task, as a planner would make it.
fn placement(job: JobId, index: u32, node: NodeName) -> Place {
    Place {
        job,
        master: Generation(1),
        ask: AskId(0),
        index: TaskIndex(index),
        turn: 0,
        node,
        class: Class::Guaranteed,
        refill: false,
    }
}

/// Runs the first `count` seeds. `NEAP_SEEDS=1000..2000` runs other seeds.
fn for_each_seed(count: u64, run: fn(u64)) {
    let seeds = std::env::var("NEAP_SEEDS").unwrap_or(format!("0..{count}"));
    let (first, end) = seeds.split_once("..").unwrap();
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        assert!(std::panic::catch_unwind(|| run(seed)).is_ok(), "seed {seed} failed");
    }
}
