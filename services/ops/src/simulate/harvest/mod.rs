//! Replaying a trace of use, to see what thresholds for opportunistic work would gain and cost.

mod trace;

use std::{
    num::{NonZeroU16, NonZeroUsize},
    path::PathBuf,
    sync::{
        OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use neap_messages::{
    Code, Cpu, Memory, Millis, Resources,
    harvest::{Harvest, Oversubscription, Ratio, Thresholds},
    resize::SizeRange,
};
use neap_sim::replay::{Outcome, Resident, Scenario};
use serde::Serialize;

use super::plot::{self, Panel, Plot};
use crate::error::Error;

const HOUR: Millis = Millis::secs(3600);
/// The factor that scales memory use is searched for between this and its inverse.
const LARGEST_FACTOR: f64 = 1e6;
const BISECTIONS: u32 = 30;

pub struct Options {
    /// A CSV file with a row for each sample of each VM.
    pub trace: PathBuf,
    /// How many VMs fill each node, as guaranteed tasks.
    pub vms_per_node: NonZeroU16,
    /// The size of each opportunistic task, which uses all of it.
    pub task: Resources,
    /// How long each opportunistic task runs.
    pub task_time: Millis,
    /// Scales the VMs' memory use until it is on average this share of their size.
    pub scale_mem: Option<Ratio>,
    /// Where the plot is written, as SVG.
    pub plot: PathBuf,
    pub oversubscription: Oversubscription,
}

pub struct Report {
    pub thresholds: Thresholds,
    pub nodes: Vec<Row>,
    pub total: Row,
    /// What looks like a mistake in the trace, but need not be one.
    pub warnings: Vec<String>,
}

/// The result for one node, or for all of them.
#[derive(Serialize)]
pub struct Row {
    pub capacity: Resources,
    /// The opportunistic work that was finished.
    pub harvested_cpu_hours: f64,
    /// What a scheduler that knows future use would have finished.
    pub oracle_cpu_hours: f64,
    /// The work that was lost to evictions.
    pub lost_cpu_hours: f64,
    pub evictions: u64,
}

/// Replays the trace and writes the plot. `progress` is told how many nodes are done, and how many there are.
pub fn simulate(options: &Options, progress: impl Fn(usize, usize) + Sync) -> Result<Report, Error> {
    options.oversubscription.validate()?;
    SizeRange::from(options.task.clone()).validate()?;
    let mut trace = trace::read(&options.trace)?;
    let step = trace.step;
    let task_time = options.task_time.duration();
    if task_time < step {
        let problem = format!("--task-time must be at least the {} between the trace's samples", Millis::from(step));
        return Err(Code::Invalid.because(problem).into());
    }
    if let Some(share) = options.scale_mem {
        scale_memory(&mut trace.residents, share.into());
    }
    let nodes: Vec<&[Resident]> = trace.residents.chunks(options.vms_per_node.get().into()).collect();
    for residents in &nodes {
        residents.iter().map(|resident| &resident.size).sum::<Resources>().validate()?;
    }
    plot::check_path(&options.plot)?;

    let scenario = Scenario { step, oversubscription: options.oversubscription, task: options.task.clone(), task_time };
    let outcomes = replay(&scenario, &nodes, progress);
    let panels = [panel("CPU", &outcomes, |amount| amount.cpu.0), panel("Memory", &outcomes, |amount| amount.mem.0)];
    Plot { legend: ["guaranteed use", "opportunistic use"], panels, step }.write(&options.plot)?;
    let cpu_hours_per_task = hours(options.task_time) * options.task.cpu.0 as f64 / Cpu::cores(1).0 as f64;
    Ok(Report {
        thresholds: options.oversubscription.thresholds(),
        nodes: outcomes.chunks(1).map(|node| Row::sum(node, cpu_hours_per_task)).collect(),
        total: Row::sum(&outcomes, cpu_hours_per_task),
        warnings: trace.warnings,
    })
}

/// Guaranteed use over time, with opportunistic use on top of it.
fn panel(resource: &str, nodes: &[Outcome], axis: fn(&Resources) -> u64) -> Panel {
    let capacity: f64 = nodes.iter().map(|node| axis(&node.capacity) as f64).sum();
    let steps = nodes.first().map_or(0, |node| node.course.len());
    let mut front = vec![0.0; steps];
    let mut back = vec![0.0; steps];
    for node in nodes {
        for (step, (guaranteed, opportunistic)) in node.course.iter().enumerate() {
            front[step] += axis(guaranteed) as f64 / capacity;
            back[step] += (axis(guaranteed) + axis(opportunistic)) as f64 / capacity;
        }
    }
    Panel { title: format!("{resource}, as a share of capacity"), front, back }
}

fn hours(time: Millis) -> f64 {
    time.0 as f64 / HOUR.0 as f64
}

/// Use is clipped to size, so the factor that gives the wanted share has to be found by bisection.
fn scale_memory(residents: &mut [Resident], share: f64) {
    let scaled = |used: Memory, size: Memory, factor: f64| (used.0 as f64 * factor).min(size.0 as f64);
    let samples = || residents.iter().flat_map(|vm| vm.uses.iter().map(|used| (used.mem, vm.size.mem)));
    let goal = share * samples().map(|(_, size)| size.0 as f64).sum::<f64>();
    let mut low = 1.0 / LARGEST_FACTOR;
    let mut high = LARGEST_FACTOR;
    for _ in 0..BISECTIONS {
        let factor = (low * high).sqrt();
        let total: f64 = samples().map(|(used, size)| scaled(used, size, factor)).sum();
        if total < goal {
            low = factor;
        } else {
            high = factor;
        }
    }
    for Resident { size, uses } in residents {
        for used in uses {
            used.mem = Memory(scaled(used.mem, size.mem, low) as u64);
        }
    }
}

/// The backlog is endless, so no node's work depends on another's, and the nodes can be replayed in parallel.
fn replay(scenario: &Scenario, nodes: &[&[Resident]], progress: impl Fn(usize, usize) + Sync) -> Vec<Outcome> {
    let next = AtomicUsize::new(0);
    let done = AtomicUsize::new(0);
    let outcomes: Vec<OnceLock<Outcome>> = nodes.iter().map(|_| OnceLock::new()).collect();
    // Some nodes take far longer than others, so each thread takes one at a time.
    let work = || {
        loop {
            let position = next.fetch_add(1, Ordering::Relaxed);
            let Some(residents) = nodes.get(position) else { return };
            outcomes[position].get_or_init(|| scenario.replay(residents));
            progress(done.fetch_add(1, Ordering::Relaxed) + 1, nodes.len());
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, NonZeroUsize::get) {
            scope.spawn(work);
        }
    });
    outcomes.into_iter().map(|outcome| outcome.into_inner().expect("every node has been replayed")).collect()
}

impl Row {
    fn sum(nodes: &[Outcome], cpu_hours_per_task: f64) -> Self {
        let mut sum = Harvest::default();
        for Outcome { harvest, .. } in nodes {
            sum.harvested.add(harvest.harvested);
            sum.lost.add(harvest.lost);
        }
        Self {
            capacity: nodes.iter().map(|node| &node.capacity).sum(),
            harvested_cpu_hours: sum.harvested.attempts as f64 * cpu_hours_per_task,
            oracle_cpu_hours: nodes.iter().map(|node| node.oracle).sum::<u64>() as f64 * cpu_hours_per_task,
            lost_cpu_hours: hours(sum.lost.cpu_time),
            evictions: sum.lost.attempts,
        }
    }
}
