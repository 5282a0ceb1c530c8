//! `neap simulate`.

mod harvest;
mod workflow;

use std::{num::NonZeroU16, path::PathBuf};

use clap::Args;
use indicatif::ProgressBar;
use neap_messages::{Cpu, Memory, Millis, Resources, harvest::Ratio};

use crate::{
    failure::{Failure, Outcome},
    flags::ThresholdArgs,
    global::Global,
};

#[derive(Args)]
pub struct SimulateArgs {
    /// A CSV file, or .csv.gz, with the columns vm, second, cpu_size_millis, cpu_use_millis, mem_size_mib and mem_use_mib
    #[arg(required_unless_present = "workflow")]
    trace: Option<PathBuf>,
    /// Replay this Nextflow trace file instead, on one node: as requested, and with each request as a promised top
    #[arg(long, value_name = "FILE", conflicts_with_all = ["trace", "vms_per_node", "task_time", "scale_mem", "ThresholdArgs"])]
    workflow: Option<PathBuf>,
    /// The CPU that each opportunistic task has, and uses [default: 1]; with --workflow, the node's
    #[arg(long, value_name = "C")]
    cpu: Option<Cpu>,
    /// The same for memory [default: 2G]
    #[arg(long, value_name = "M")]
    mem: Option<Memory>,
    /// How long each opportunistic task runs
    #[arg(long, value_name = "T", default_value = "30m")]
    task_time: Millis,
    /// How many VMs fill each node, as guaranteed tasks
    #[arg(long, value_name = "N", default_value = "10")]
    vms_per_node: NonZeroU16,
    /// Scale the VMs' memory use until it is on average this share of their size, like 0.55
    #[arg(long, value_name = "R")]
    scale_mem: Option<Ratio>,
    /// Where to write the plot
    #[arg(long, value_name = "FILE", default_value = "simulation.svg")]
    plot: PathBuf,
    #[command(flatten)]
    thresholds: ThresholdArgs,
}

pub fn simulate(global: &Global, args: &SimulateArgs) -> Outcome {
    match (&args.trace, &args.workflow, args.cpu.zip(args.mem)) {
        (Some(trace), ..) => harvest::simulate(global, args, trace),
        (None, Some(trace), Some((cpu, mem))) => {
            workflow::simulate(global, trace, Resources::new(cpu, mem), &args.plot)
        }
        (None, ..) => Err(Failure::usage("--workflow needs the size of the node, as in --cpu 64 --mem 128G")),
    }
}

/// Shows a progress bar while `replay` runs. That is given a function to tell how much is done, and of how much.
fn with_progress<T>(replay: impl FnOnce(&(dyn Fn(usize, usize) + Sync)) -> T) -> T {
    let bar = ProgressBar::no_length();
    let result = replay(&|done, all| {
        bar.set_length(all as u64);
        bar.set_position(done as u64);
    });
    bar.finish_and_clear();
    result
}
