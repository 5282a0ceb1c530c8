//! People's own pipelines: Nextflow on Slurm and on neap, and Python calls. Scripts do the work, and print the figures.

use std::process::Command;

use super::{NEAP, up};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

pub fn nextflow() {
    run("pipeline", Command::new(format!("{ROOT}/tests/bench/pipeline/run.sh")).arg(NEAP));
}

pub fn executor() {
    let cluster = up("");
    let script = r#"python3 -m venv env && env/bin/pip install --quiet "$1/messages/python" && env/bin/python "$1/tests/bench/executor.py""#;
    let mut shell = Command::new("sh");
    shell.args(["-c", script, "sh", ROOT]).current_dir(cluster.path("")).env("NEAP_DIR", cluster.state(""));
    run("executor", shell.env_remove("NEAP_URL").env_remove("NEAP_CREDS"));
}

fn run(name: &str, script: &mut Command) {
    if !script.status().is_ok_and(|status| status.success()) {
        println!("FAILED {name}: it could not be fetched or run, or its results were wrong");
    }
}
