//! `neap simulate`.

use std::{num::NonZeroU16, path::PathBuf};

use clap::Args;
use indicatif::ProgressBar;
use neap_messages::{
    Cpu, Memory, Millis, Resources,
    harvest::{Ratio, Thresholds},
};
use neap_ops::simulate::{self, Options, Report, Row};
use serde_json::json;

use crate::{
    failure::{Outcome, exit},
    flags::ThresholdArgs,
    global::Global,
    print,
};

#[derive(Args)]
pub struct SimulateArgs {
    /// A CSV file, or .csv.gz, with the columns vm, second, cpu_size_millis, cpu_use_millis, mem_size_mib and mem_use_mib
    trace: PathBuf,
    /// How many VMs fill each node, as guaranteed tasks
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

pub fn simulate(global: &Global, args: &SimulateArgs) -> Outcome {
    let options = Options {
        trace: args.trace.clone(),
        vms_per_node: args.vms_per_node,
        task: Resources::new(args.cpu, args.mem),
        task_time: args.task_time,
        scale_mem: args.scale_mem,
        plot: args.plot.clone(),
        oversubscription: args.thresholds.chosen(),
    };
    let bar = ProgressBar::no_length();
    let report = simulate::simulate(&options, |done, nodes| {
        bar.set_length(nodes as u64);
        bar.set_position(done as u64);
    })?;
    bar.finish_and_clear();
    for warning in &report.warnings {
        print::warning(warning);
    }
    if global.json {
        let Report { thresholds, nodes, total, .. } = report;
        print::json(&json!({ "thresholds": thresholds, "nodes": nodes, "total": total, "plot": args.plot }));
    } else {
        print_report(&report);
        print::line(&format!("The plot is in {}.", args.plot.display()));
    }
    Ok(exit::DONE)
}

fn print_report(report: &Report) {
    let mut rows: Vec<_> = (1..).zip(&report.nodes).map(|(number, row)| cells(format!("{number}"), row)).collect();
    rows.push(cells("all".into(), &report.total));
    print::table(["NODE", "SIZE", "HARVESTED", "ORACLE", "OF ORACLE", "LOST", "OF HARVESTED", "EVICTIONS"], rows);
    let Thresholds { admit, reclaim, .. } = report.thresholds;
    print::line(&format!(
        "\nWork is in CPU hours. CPU is admitted up to {} and reclaimed at {}, memory at {} and {}.\n\
         The oracle has the same thresholds, and knows future use.",
        admit.cpu, reclaim.cpu, admit.mem, reclaim.mem
    ));
}

fn cells(name: String, row: &Row) -> [String; 8] {
    [
        name,
        row.capacity.to_string(),
        format!("{:.1}", row.harvested_cpu_hours),
        format!("{:.1}", row.oracle_cpu_hours),
        percent(row.harvested_cpu_hours, row.oracle_cpu_hours),
        format!("{:.1}", row.lost_cpu_hours),
        percent(row.lost_cpu_hours, row.harvested_cpu_hours),
        row.evictions.to_string(),
    ]
}

fn percent(part: f64, whole: f64) -> String {
    if whole > 0.0 { format!("{:.1}%", 100.0 * part / whole) } else { "-".into() }
}
