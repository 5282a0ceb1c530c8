//! Replaying a trace of use on one node, with an endless backlog of opportunistic tasks.

mod oracle;

use std::time::Duration;

use neap_messages::{
    Class, ClassChoice, Indices, JobId, Millis, Resources, TaskIndex,
    harvest::{Harvest, Oversubscription},
    limits,
    resize::SizeRange,
};

use crate::{Sim, steady_task};

/// The node measures this often for each sample of the trace, or once a minute if that is more.
const TICKS_PER_SAMPLE: u32 = 5;
const FOREVER: Duration = Duration::from_secs(1 << 40);

/// A guaranteed container that runs throughout.
#[derive(Clone, Debug, PartialEq)]
pub struct Resident {
    pub size: Resources,
    /// What it uses at each step.
    pub uses: Vec<Resources>,
}

pub struct Scenario {
    /// The time between two samples.
    pub step: Duration,
    pub oversubscription: Oversubscription,
    /// Each task of the backlog uses all of this, for this long.
    pub task: Resources,
    pub task_time: Duration,
}

pub struct Outcome {
    /// The node's capacity, which is just large enough for its residents.
    pub capacity: Resources,
    pub harvest: Harvest,
    /// How many tasks would have finished, had the future been known.
    pub oracle: u64,
    /// At each step, what the residents use, and what the opportunistic tasks do.
    pub course: Vec<(Resources, Resources)>,
}

impl Scenario {
    pub fn replay(&self, residents: &[Resident]) -> Outcome {
        let capacity: Resources = residents.iter().map(|resident| &resident.size).sum();
        let steps = residents.iter().map(|resident| resident.uses.len()).min().unwrap_or(0);
        let total = |step: usize| -> Resources { residents.iter().map(|resident| &resident.uses[step]).sum() };

        let mut sim = Sim::for_long_run();
        let tick = (self.step / TICKS_PER_SAMPLE).clamp(sim.tick, Duration::from_secs(60));
        sim.heartbeat = Millis::from(tick).max(sim.heartbeat);
        sim.start_planner(0);
        let node = sim.add_node("node", capacity.clone());
        sim.alter(&node, |facts| facts.configured.oversubscription = self.oversubscription);
        let start = |resident: &Resident| sim.submit(steady_task(resident.size.clone(), &resident.uses[0], FOREVER));
        let jobs: Vec<JobId> = residents.iter().map(start).collect();
        sim.run_until(|sim| sim.running_on(&node).len() == residents.len());
        sim.tick = tick;

        let size = SizeRange { class: ClassChoice::Opportunistic, ..self.task.clone().into() };
        let mut backlog = steady_task(size, &self.task, self.task_time);
        backlog.work.tasks = (0..limits::TASKS_PER_JOB as u32).map(TaskIndex).collect::<Indices>();
        sim.submit(backlog);
        let mut course = Vec::new();
        for step in 0..steps {
            sim.set_use(&node, jobs.iter().zip(residents).map(|(job, resident)| (*job, resident.uses[step].clone())));
            sim.run_for(self.step);
            sim.take_events();
            course.push((total(step), sim.use_on(&node, Class::Opportunistic)));
        }
        let oracle = self.foresee(&capacity, course.iter().map(|(used, _)| used.clone()).collect());
        Outcome { capacity, harvest: sim.ledger().nodes()[&node].harvest, oracle, course }
    }
}
