//! The same work on other systems. They need root, for their namespaces, and fetch what they run.

use std::process::{Command, Stdio};

use super::tabulate;

pub fn hyperqueue() {
    measure("hyperqueue", &[("rate", "  with HyperQueue")]);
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
        measure(&format!("yarn {mode}"), &[("rate", &rate), ("p99", "  ask to grant at half that, p99, ms")]);
    }
}

fn measure(peer: &str, rows: &[(&str, &str)]) {
    let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/bench/peers/run.sh"));
    let ran = script.args(peer.split(' ')).stderr(Stdio::inherit()).output().expect("the script can be run");
    if !ran.status.success() {
        return println!("SKIPPED {peer}: it could not be fetched or run");
    }
    let printed = String::from_utf8_lossy(&ran.stdout);
    for (key, title) in rows {
        tabulate(title, printed.lines().filter_map(|line| line.strip_prefix(key)?.trim().parse().ok()).collect());
    }
}
