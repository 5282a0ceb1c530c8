//! Replaying a workflow on one node, to see how much sooner it would finish if neap sized its tasks.

mod nextflow;
mod trace;

use std::{
    path::PathBuf,
    sync::atomic::{AtomicUsize, Ordering},
    thread,
};

use neap_messages::{Code, Memory, Refusal, Resources, resize::SizeRange};
use neap_sim::workflow::{self, Moment, Outcome, Sizing, Task};
use serde::Serialize;

use super::plot::{self, Panel, Plot};
use crate::error::Error;

pub struct Options {
    pub trace: PathBuf,
    pub node: Resources,
    /// Where the plot is written, as SVG.
    pub plot: PathBuf,
}

pub struct Report {
    pub node: Resources,
    pub tasks: usize,
    pub as_requested: Run,
    pub sized: Run,
    /// What had to be left out of the trace, or changed in it.
    pub warnings: Vec<String>,
}

/// One replay. The shares are of the node, on average over the whole time.
#[derive(Serialize)]
pub struct Run {
    pub seconds: f64,
    pub cpu_booked: f64,
    pub mem_booked: f64,
    pub mem_used: f64,
    pub pauses: usize,
    /// The tasks that neap stopped, and that would have to run again.
    pub restarts: usize,
}

/// Replays the workflow in both ways, and writes the plot. `progress` is told how many tasks are done, and how many there are.
pub fn simulate(options: &Options, progress: impl Fn(usize, usize) + Sync) -> Result<Report, Error> {
    let node = &options.node;
    SizeRange::from(node.clone()).validate()?;
    let mut trace = trace::read(&options.trace)?;
    fit_on_node(&mut trace.tasks, node, &mut trace.warnings)?;
    plot::check_path(&options.plot)?;

    let done = AtomicUsize::new(0);
    let count_one = || progress(done.fetch_add(1, Ordering::Relaxed) + 1, 2 * trace.tasks.len());
    let (as_requested, sized) = thread::scope(|scope| {
        let as_requested = scope.spawn(|| workflow::replay(&trace.tasks, node, Sizing::AsRequested, count_one));
        let sized = workflow::replay(&trace.tasks, node, Sizing::Promised, count_one);
        (as_requested.join().expect("a panic ends the process"), sized)
    });
    let panels = [panel("As requested", &as_requested, node), panel("Sized by neap", &sized, node)];
    Plot { legend: ["used", "booked"], panels, step: sized.step }.write(&options.plot)?;
    Ok(Report {
        node: node.clone(),
        tasks: trace.tasks.len(),
        as_requested: Run::new(&as_requested, node),
        sized: Run::new(&sized, node),
        warnings: trace.warnings,
    })
}

/// Cuts each request down to the node, as a workflow engine's resource limits would.
fn fit_on_node(tasks: &mut [Task], node: &Resources, warnings: &mut Vec<String>) -> Result<(), Refusal> {
    if let Some(task) = tasks.iter().filter(|task| task.peak > node.mem).max_by_key(|task| task.peak) {
        let problem =
            format!("a task of {:?} used {}, so it cannot run on {}: raise --mem", task.kind, task.peak, node.mem);
        return Err(Code::NeverFits.because(problem));
    }
    let mut too_large = 0;
    for task in tasks {
        too_large += usize::from(!task.requested.fits_in(node));
        task.requested = task.requested.meet(node);
    }
    if too_large > 0 {
        warnings.push(format!(
            "tasks that requested more than the node has: {too_large}. Their requests are cut to that, and their run times stay"
        ));
    }
    Ok(())
}

fn share(part: Memory, node: &Resources) -> f64 {
    part.0 as f64 / node.mem.0 as f64
}

fn panel(title: &str, outcome: &Outcome, node: &Resources) -> Panel {
    Panel {
        title: format!("{title}: memory, as a share of the node"),
        front: outcome.course.iter().map(|moment| share(moment.used, node)).collect(),
        back: outcome.course.iter().map(|moment| share(moment.booked.mem, node)).collect(),
    }
}

impl Run {
    fn new(outcome: &Outcome, node: &Resources) -> Self {
        let mean = |figure: &dyn Fn(&Moment) -> f64| {
            outcome.course.iter().map(figure).sum::<f64>() / outcome.course.len() as f64
        };
        Self {
            seconds: outcome.time.as_secs_f64(),
            cpu_booked: mean(&|moment| moment.booked.cpu.0 as f64 / node.cpu.0 as f64),
            mem_booked: mean(&|moment| share(moment.booked.mem, node)),
            mem_used: mean(&|moment| share(moment.used, node)),
            pauses: outcome.pauses,
            restarts: outcome.interrupted,
        }
    }
}
