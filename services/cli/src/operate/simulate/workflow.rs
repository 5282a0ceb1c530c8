//! `neap simulate --workflow`: how much sooner a workflow would finish if neap sized its tasks.

use std::path::Path;

use neap_messages::{Millis, Resources};
use neap_ops::simulate::workflow::{self, Options, Report, Run};
use serde_json::json;

use super::with_progress;
use crate::{
    failure::{Outcome, exit},
    global::Global,
    print,
};

pub fn simulate(global: &Global, trace: &Path, node: Resources, plot: &Path) -> Outcome {
    let options = Options { trace: trace.into(), node, plot: plot.into() };
    let Report { node, tasks, as_requested, sized, warnings } =
        with_progress(|progress| workflow::simulate(&options, progress))?;
    for warning in &warnings {
        print::warning(warning);
    }
    if global.json {
        let plot = plot.to_string_lossy();
        print::json(
            &json!({ "node": node, "tasks": tasks, "as_requested": as_requested, "sized": sized, "plot": plot }),
        );
        return Ok(exit::DONE);
    }
    print::table(
        ["SIZES", "TIME", "CPU BOOKED", "MEMORY BOOKED", "MEMORY USED", "PAUSES", "RESTARTS"],
        [cells("as requested", &as_requested), cells("sized by neap", &sized)],
    );
    print::line(&format!(
        "\nSized by neap, the {tasks} tasks finish {:.2} times as fast on {node}.\n\
         Each request is then a promised top, and nothing is known beforehand. No task waits for another's output.\n\
         A trace has only peaks, so memory is taken to rise evenly in the first quarter of a task's time, and to stay there.\n\
         The plot is in {}.",
        as_requested.seconds / sized.seconds,
        plot.display()
    ));
    Ok(exit::DONE)
}

fn cells(name: &str, run: &Run) -> [String; 7] {
    let percent = |share: f64| format!("{:.0}%", 100.0 * share);
    [
        name.into(),
        Millis::secs(run.seconds.round() as u64).to_string(),
        percent(run.cpu_booked),
        percent(run.mem_booked),
        percent(run.mem_used),
        run.pauses.to_string(),
        run.restarts.to_string(),
    ]
}
