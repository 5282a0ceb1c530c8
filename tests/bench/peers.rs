//! The same work on other systems. They need root, for their namespaces, and fetch what they run.

use std::process::{Command, Stdio};

use super::{median, report, scale::delay_at, tabulate};

/// `shape` is `array` or `jobs`.
pub fn hyperqueue(shape: &str) {
    measure(&format!("hyperqueue {shape}"), &[("rate", "  with HyperQueue")]);
}

pub fn slurm() {
    measure(
        "slurm",
        &[("start", "  with Slurm's srun"), ("control", "idle slurmctld, MiB"), ("node", "idle slurmd, MiB")],
    );
}

pub fn yarn() {
    for mode in ["heartbeat direct", "async direct", "heartbeat rpc", "async rpc"] {
        let rate = format!("YARN, {mode}, allocations a second");
        let rows = [("rate", rate.as_str()), ("p99", "  ask to grant at half that, p99, ms")];
        if let Some(rate) = measure(&format!("yarn {mode}"), &rows).first() {
            report("  neap at the same rate, p99, ms", 5, || delay_at(rate / 2.0));
        }
    }
}

/// Returns the median of each row, or nothing if the peer could not be run.
fn measure(peer: &str, rows: &[(&str, &str)]) -> Vec<f64> {
    let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/bench/peers/run.sh"));
    let ran = script.args(peer.split(' ')).stderr(Stdio::inherit()).output().expect("the script can be run");
    if !ran.status.success() {
        println!("SKIPPED {peer}: it could not be fetched or run");
        return Vec::new();
    }
    let printed = String::from_utf8_lossy(&ran.stdout);
    let mut medians = Vec::new();
    for (key, title) in rows {
        let figures: Vec<f64> =
            printed.lines().filter_map(|line| line.strip_prefix(key)?.trim().parse().ok()).collect();
        medians.push(median(&figures));
        tabulate(title, figures);
    }
    medians
}
