//! Replaying the tasks of a workflow on one node: with the sizes that were requested, or with those as promised tops.

use std::time::Duration;

use neap_messages::{
    Class, JobSpec, KindName, Memory, Millis, Resources, State, event::What, resize::SizeRange, upgrade::JobOptions,
};

use crate::{Sim, hungry_task};

/// A task's memory rises evenly to its peak in its run time divided by this, and stays there.
const RISE_DIVISOR: u32 = 4;
/// Further tasks are submitted as others end, as a workflow engine does.
const MOST_UNFINISHED: usize = 200;
/// The node measures about this many times in a replay, within the bounds below.
const TICKS: u32 = 20_000;
const SHORTEST_TICK: Duration = Duration::from_millis(200);
const LONGEST_TICK: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub kind: KindName,
    /// It must fit on the node.
    pub requested: Resources,
    /// It must be no more than was requested.
    pub peak: Memory,
    pub run_time: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sizing {
    /// Each task has a fixed size.
    AsRequested,
    /// Each task has a range of memory, whose top is its request and is promised.
    Promised,
}

#[derive(Debug)]
pub struct Outcome {
    pub time: Duration,
    pub pauses: usize,
    /// The tasks that neap stopped. With promised tops there should be none.
    pub interrupted: usize,
    /// The node's state at the start, and after each `step`.
    pub course: Vec<Moment>,
    pub step: Duration,
}

#[derive(Clone, Debug, Default)]
pub struct Moment {
    pub booked: Resources,
    pub used: Memory,
}

/// The tasks are submitted in their order, and none waits for another. `on_ended` is called for each one that ends.
pub fn replay(tasks: &[Task], node_size: &Resources, sizing: Sizing, on_ended: impl Fn()) -> Outcome {
    let mut sim = Sim::for_long_run();
    let step = tick_for(tasks, node_size);
    sim.heartbeat = Millis::from(step).max(sim.heartbeat);
    sim.start_planner(0);
    let node = sim.add_node("node", node_size.clone());
    sim.run_for(Duration::from_secs(1));
    sim.tick = step;

    let began = sim.elapsed();
    let mut outcome = Outcome { time: Duration::ZERO, pauses: 0, interrupted: 0, course: Vec::new(), step };
    let mut unsubmitted = tasks.iter();
    let mut unfinished = 0;
    loop {
        for task in unsubmitted.by_ref().take(MOST_UNFINISHED - unfinished) {
            let mut options = JobOptions::default();
            options.kind = Some(task.kind.clone());
            sim.submit_with(job_for(task, sizing), options).expect("the task's size has been checked");
            unfinished += 1;
        }
        outcome.time = sim.elapsed() - began;
        if unfinished == 0 {
            return outcome;
        }
        let next_moment = step * outcome.course.len() as u32;
        if outcome.time >= next_moment {
            let booked = sim.ledger().nodes()[&node].allocated.clone();
            outcome.course.push(Moment { booked, used: sim.use_on(&node, Class::Guaranteed).mem });
        } else {
            sim.run(next_moment - outcome.time, |sim| !sim.events().is_empty());
        }
        for event in sim.take_events() {
            match event.what {
                What::TaskPaused { .. } => outcome.pauses += 1,
                What::JobEnded { state, .. } => {
                    outcome.interrupted += usize::from(state != State::Succeeded);
                    unfinished -= 1;
                    on_ended();
                }
                _ => {}
            }
        }
    }
}

/// The tick is the same for both ways of sizing. It follows from how long the node would take if it were always full.
fn tick_for(tasks: &[Task], node_size: &Resources) -> Duration {
    let when_full: Duration =
        tasks.iter().map(|task| task.run_time.mul_f64(task.requested.dominant_share(node_size))).sum();
    let longest = tasks.iter().map(|task| task.run_time).max().unwrap_or_default();
    (when_full.max(longest) / TICKS).clamp(SHORTEST_TICK, LONGEST_TICK)
}

fn job_for(task: &Task, sizing: Sizing) -> JobSpec {
    let mut size = SizeRange::from(task.requested.clone());
    if sizing == Sizing::Promised {
        size.max_mem = Some(task.requested.mem);
        size.least.mem = SizeRange::default().least.mem.min(task.requested.mem);
    }
    let rise_time = (task.run_time / RISE_DIVISOR).max(Duration::from_millis(1));
    let mut job = hungry_task(size, &[(rise_time, task.peak), (task.run_time.max(rise_time), task.peak)]);
    job.recovery.requeue = false;
    job
}
