//! `neap simulate TRACE`: what opportunistic work would gain and cost.

use std::path::Path;

use neap_messages::{Cpu, Memory, Resources, harvest::Thresholds};
use neap_ops::simulate::harvest::{self, Options, Report, Row};
use serde_json::json;

use super::{SimulateArgs, with_progress};
use crate::{
    failure::{Outcome, exit},
    global::Global,
    print,
};

const DEFAULT_TASK: Resources = Resources::new(Cpu::cores(1), Memory::gib(2));

pub fn simulate(global: &Global, args: &SimulateArgs, trace: &Path) -> Outcome {
    let options = Options {
        trace: trace.into(),
        vms_per_node: args.vms_per_node,
        task: Resources::new(args.cpu.unwrap_or(DEFAULT_TASK.cpu), args.mem.unwrap_or(DEFAULT_TASK.mem)),
        task_time: args.task_time,
        scale_mem: args.scale_mem,
        plot: args.plot.clone(),
        oversubscription: args.thresholds.chosen(),
    };
    let report = with_progress(|progress| harvest::simulate(&options, progress))?;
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
