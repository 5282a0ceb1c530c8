//! Jobs whose tasks start all together or not at all.

mod lifecycle;
mod preemption;
mod waiting;

use std::sync::Arc;

use neap_messages::{
    Indices, Millis, Reason,
    capacity::Grace,
    command::Action,
    control::Control,
    event::What,
    gang::{Gang, GangShortage},
    planner::{PlaceGang, Proposal, Rejection},
    queue::QueueChange,
    queue_rules::RulesChange,
    resize::{Resizing, SizeChange, SizeRange, Span},
    subject::Role,
    upgrade::{Capability, JobOptions},
    view::Waiting,
};
use neap_sim::hungry_task;

use super::{capacity::start, *};

pub fn as_gang(spread: bool, launcher: bool) -> JobOptions {
    let mut options = JobOptions::default();
    options.gang = Some(Gang::new(spread, launcher));
    options.requires.insert(Capability::GANGS);
    options
}

fn packed(sim: &mut Sim, job: JobSpec) -> JobId {
    sim.submit_with(job, as_gang(false, false)).unwrap()
}

fn spread(sim: &mut Sim, job: JobSpec) -> JobId {
    sim.submit_with(job, as_gang(true, false)).unwrap()
}

fn started(sim: &mut Sim, job: JobSpec) -> JobId {
    let members = job.work.tasks.len();
    let id = spread(sim, job);
    sim.run_until(|sim| running(sim, id) == members);
    id
}

fn limited(mut job: JobSpec, seconds: u64) -> JobSpec {
    Arc::make_mut(&mut job.work.launch).time_limit = Some(Millis::secs(seconds));
    job
}

fn starts_of(sim: &Sim, job: JobId) -> usize {
    sim.starts().iter().filter(|attempt| attempt.job == job).count()
}

fn reserved_nodes(sim: &Sim, job: JobId) -> usize {
    sim.ledger().reserved_nodes(Some(job)).count()
}

fn why(sim: &Sim, job: JobId) -> Waiting {
    sim.views().why_waiting(&sim.ledger().jobs()[&job]).unwrap()
}

fn shortage(sim: &Sim, job: JobId) -> GangShortage {
    let Waiting::Gang(shortage) = why(sim, job) else { panic!("it waits {}", why(sim, job)) };
    *shortage
}

fn ended(sim: &mut Sim, job: JobId) -> State {
    sim.run_until(|sim| state(sim, job).is_final());
    state(sim, job)
}

fn node_of(sim: &Sim, job: JobId, index: u32) -> NodeName {
    view(sim, job, index).node.unwrap()
}

fn resize_member(sim: &mut Sim, job: JobId, index: u32, gib: u64) {
    let size = SizeChange::new(None, Some(Span { least: Memory::gib(gib), max: None }));
    let resizing = Resizing { size, withdraw: false, version: None };
    sim.command(Action::Resize { job, index: Some(TaskIndex(index)), resizing }).unwrap();
}
