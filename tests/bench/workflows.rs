//! How much sooner real workflows finish when their requests are promised tops, by `neap simulate`.

use std::{env, path::Path};

use neap_harness::Cluster;
use serde_json::Value;

use super::NEAP;

pub fn workflows() {
    let Some(folder) = env::var_os("NEAP_TRACES") else {
        return println!("workflows: skipped, since NEAP_TRACES names no folder with workflow-NAME.csv.gz");
    };
    let cluster = Cluster::new(NEAP);
    for name in ["rnaseq", "methylseq", "chipseq"] {
        let mut simulate = cluster.command("--json simulate --cpu 64 --mem 128G --workflow");
        let printed =
            simulate.arg(Path::new(&folder).join(format!("workflow-{name}.csv.gz"))).output().expect("neap runs");
        assert!(printed.status.success(), "{}", String::from_utf8_lossy(&printed.stderr));
        let report: Value = serde_json::from_slice(&printed.stdout).expect("it prints JSON");
        let hours = |run: &str| report[run]["seconds"].as_f64().expect("it is a number") / 3600.0;
        println!(
            "{name}: {} tasks, {:.1} h as requested and {:.1} h sized, {:.2} times as fast; {} pauses, {} restarts",
            report["tasks"],
            hours("as_requested"),
            hours("sized"),
            hours("as_requested") / hours("sized"),
            report["sized"]["pauses"],
            report["sized"]["restarts"]
        );
    }
}
