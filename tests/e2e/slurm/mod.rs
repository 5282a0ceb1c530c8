//! Slurm's commands, where neap differs from Slurm or a comparison of output cannot see. `tests/slurm` has that comparison.

use neap_harness::Ran;

use super::*;

mod steps;
mod submitting;

/// A cluster with the links in `bin` of its working folder.
pub fn with_commands(cluster: Cluster) -> Cluster {
    cluster.neap("slurm install bin").ok();
    cluster
}

fn shell_command(cluster: &Cluster, line: &str) -> std::process::Command {
    let mut command = cluster.program("sh");
    command.args(["-c", &format!("PATH=$PWD/bin:$PATH; {line}")]);
    command
}

/// A command line for a shell, in which Slurm's commands are on PATH.
#[track_caller]
pub fn slurm(cluster: &Cluster, line: &str) -> Ran {
    Running::start(&mut shell_command(cluster, line)).finish()
}

/// Runs the lines as a batch script, and returns its output.
#[track_caller]
fn batch(cluster: &Cluster, options: &str, lines: &str) -> String {
    cluster.write("job.sh", format!("#!/bin/bash\n{lines}\n"));
    let ran = slurm(cluster, &format!("sbatch --wait --output out {options} job.sh"));
    assert_eq!(ran.code, Some(0), "{ran:?}\n{}", cluster.read("out"));
    cluster.read("out")
}

fn sorted(text: &str) -> Vec<&str> {
    let mut lines: Vec<&str> = text.lines().collect();
    lines.sort_unstable();
    lines
}

#[test]
fn the_guide_to_bringing_a_pipeline_works_as_written() {
    let expected = ["--partition bigmem is ignored", "1_3|COMPLETED", "count_#", "600 lines in all"];
    follow_guide(include_str!("../../../docs/guides/bring-your-pipeline.md"), &expected);
}

#[test]
fn install_can_be_repeated_and_leaves_a_real_slurm_alone() {
    let cluster = with_commands(with_commands(Cluster::new(NEAP)));
    assert_eq!(slurm(&cluster, "sbatch --version; srun -V").ok(), "slurm 22.05.8\n".repeat(2));
    slurm(&cluster, "squeue").exits(1, "neap up");

    cluster.write("srun", "the real one");
    cluster.neap("slurm install .").exits(1, "is no link to neap");
    assert_eq!(cluster.read("srun"), "the real one");
    assert!(!cluster.path("sbatch").exists());
}

#[test]
fn a_job_of_neap_submit_is_listed_signalled_and_cancelled_too() {
    let cluster = with_commands(up(""));
    cluster.submit("--name native", &format!("trap 'touch signalled' USR1; touch ready; {UNTIL_GO}"));
    wait_until("it has its trap", || cluster.path("ready").exists());
    assert_eq!(slurm(&cluster, "squeue -h -o '%i %j %t %N'").ok(), "1 native R node-1\n");
    slurm(&cluster, "scancel --signal USR1 1").ok();
    wait_until("it has been signalled", || cluster.path("signalled").exists());
    slurm(&cluster, "scancel --name native").ok();
    cluster.neap("wait 1").exits(1, "cancelled");
}
