//! `neap simulate`.

mod plot;
mod trace;

use std::{
    fs,
    num::{NonZeroU16, NonZeroUsize},
    path::PathBuf,
    thread,
};

use clap::Args;
use indicatif::ProgressBar;
use neap_messages::{
    Code, Cpu, Memory, Millis, Resources,
    harvest::{Harvest, Ratio, Thresholds},
    resize::SizeRange,
};
use neap_sim::replay::{Outcome as Replayed, Resident, Scenario};
use serde::Serialize;
use serde_json::json;

use crate::{
    args::Global,
    capacity::ThresholdArgs,
    failure::{Failure, Outcome, exit},
    show,
};

#[derive(Args)]
pub struct SimulateArgs {
    /// A CSV file, or .csv.gz, with the columns vm, second, cpu_size_millis, cpu_use_millis, mem_size_mib and mem_use_mib
    trace: PathBuf,
    /// How many VMs fill each node, as guaranteed containers
    #[arg(long, value_name = "N", default_value = "10")]
    vms_per_node: NonZeroU16,
    /// The CPU that each opportunistic task has, and uses
    #[arg(long, value_name = "C", default_value = "1")]
    cpu: Cpu,
    /// The same for memory
    #[arg(long, value_name = "M", default_value = "2G")]
    mem: Memory,
    /// How long each runs
    #[arg(long, value_name = "T", default_value = "30m")]
    task_time: Millis,
    /// Scale the VMs' memory use until it is on average this share of their size, like 0.55
    #[arg(long, value_name = "R")]
    scale_mem: Option<Ratio>,
    /// Where to write the plot
    #[arg(long, value_name = "FILE", default_value = "simulation.svg")]
    plot: PathBuf,
    #[command(flatten)]
    thresholds: ThresholdArgs,
}

/// Work is in hours of CPU time.
#[derive(Serialize)]
struct Row {
    capacity: Resources,
    harvested_cpu_hours: f64,
    oracle_cpu_hours: f64,
    lost_cpu_hours: f64,
    evictions: u64,
}

pub fn simulate(global: &Global, args: &SimulateArgs) -> Outcome {
    let (oversubscription, task) = (args.thresholds.chosen(), Resources::new(args.cpu, args.mem));
    oversubscription.validate().and(SizeRange::from(task.clone()).validate())?;
    let mut trace = trace::read(&args.trace)?;
    let (step, task_time) = (trace.step, args.task_time.duration());
    if task_time < step {
        let problem = format!("--task-time must be at least the {} between the trace's samples", Millis::from(step));
        return Err(Code::Invalid.because(problem).into());
    }
    args.scale_mem.into_iter().for_each(|share| scale_memory(&mut trace.residents, share.into()));
    let nodes: Vec<&[Resident]> = trace.residents.chunks(args.vms_per_node.get().into()).collect();
    nodes.iter().try_for_each(|node| node.iter().map(|resident| &resident.size).sum::<Resources>().validate())?;
    let write_plot = |svg| fs::write(&args.plot, svg).map_err(Failure::io("write", &args.plot));
    write_plot(String::new())?;

    let replayed = replay(&Scenario { step, oversubscription, task, task_time }, &nodes);
    write_plot(plot::draw(&replayed, step))?;
    let task_hours = task_time.as_secs_f64() / 3600.0 * args.cpu.0 as f64 / 1000.0;
    let rows: Vec<Row> = replayed.chunks(1).map(|node| Row::of(node, task_hours)).collect();
    let (total, thresholds) = (Row::of(&replayed, task_hours), oversubscription.thresholds());
    if global.json {
        show::json(&json!({ "thresholds": thresholds, "nodes": rows, "total": total, "plot": args.plot }));
    } else {
        print(&rows, &total, thresholds);
        show::line(&format!("The plot is in {}.", args.plot.display()));
    }
    Ok(exit::DONE)
}

/// Use is clipped to size, so the factor has to be searched for.
fn scale_memory(residents: &mut [Resident], share: f64) {
    let scaled = |used: Memory, size: Memory, factor: f64| (used.0 as f64 * factor).min(size.0 as f64);
    let sum = |amount: &dyn Fn(Memory, Memory) -> f64| -> f64 {
        residents.iter().flat_map(|vm| vm.uses.iter().map(|used| amount(used.mem, vm.size.mem))).sum()
    };
    let (goal, mut low, mut high) = (share * sum(&|_, size| size.0 as f64), 1e-6_f64, 1e6);
    for _ in 0..30 {
        let factor = (low * high).sqrt();
        *if sum(&|used, size| scaled(used, size, factor)) < goal { &mut low } else { &mut high } = factor;
    }
    for Resident { size, uses } in residents {
        uses.iter_mut().for_each(|used| used.mem = Memory(scaled(used.mem, size.mem, low) as u64));
    }
}

/// With an endless backlog no node's work depends on another's, so each is replayed by itself.
fn replay(scenario: &Scenario, nodes: &[&[Resident]]) -> Vec<Replayed> {
    let (bar, threads) =
        (ProgressBar::new(nodes.len() as u64), thread::available_parallelism().map_or(1, NonZeroUsize::get));
    let work = |nodes: &[&[Resident]]| -> Vec<Replayed> {
        nodes.iter().map(|residents| scenario.replay(residents)).inspect(|_| bar.inc(1)).collect()
    };
    let replayed = thread::scope(|scope| {
        let workers: Vec<_> =
            nodes.chunks(nodes.len().div_ceil(threads)).map(|part| scope.spawn(|| work(part))).collect();
        workers.into_iter().flat_map(|worker| worker.join().expect("a panic ends the process")).collect()
    });
    bar.finish_and_clear();
    replayed
}

impl Row {
    fn of(nodes: &[Replayed], task_hours: f64) -> Self {
        let mut sum = Harvest::default();
        for Replayed { harvest, .. } in nodes {
            sum.harvested.add(harvest.harvested);
            sum.lost.add(harvest.lost);
        }
        Self {
            capacity: nodes.iter().map(|node| &node.capacity).sum(),
            harvested_cpu_hours: sum.harvested.attempts as f64 * task_hours,
            oracle_cpu_hours: nodes.iter().map(|node| node.oracle).sum::<u64>() as f64 * task_hours,
            lost_cpu_hours: sum.lost.cpu_time.0 as f64 / 3_600_000.0,
            evictions: sum.lost.attempts,
        }
    }

    fn cells(&self, name: String) -> [String; 8] {
        let percent =
            |part: f64, whole: f64| if whole > 0.0 { format!("{:.1}%", 100.0 * part / whole) } else { "-".into() };
        let Self { harvested_cpu_hours: harvested, oracle_cpu_hours: oracle, lost_cpu_hours: lost, .. } = *self;
        [
            name,
            self.capacity.to_string(),
            format!("{harvested:.1}"),
            format!("{oracle:.1}"),
            percent(harvested, oracle),
            format!("{lost:.1}"),
            percent(lost, harvested),
            self.evictions.to_string(),
        ]
    }
}

fn print(rows: &[Row], total: &Row, Thresholds { admit, reclaim, .. }: Thresholds) {
    let cells = (1..).zip(rows).map(|(number, row)| row.cells(format!("{number}"))).chain([total.cells("all".into())]);
    show::table(["NODE", "SIZE", "HARVESTED", "ORACLE", "OF ORACLE", "LOST", "OF HARVESTED", "EVICTIONS"], cells);
    show::line(&format!(
        "\nWork is in CPU hours. CPU is admitted up to {} and reclaimed at {}, memory at {} and {}.\n\
         The oracle has the same thresholds, and knows future use.",
        admit.cpu, reclaim.cpu, admit.mem, reclaim.mem
    ));
}
