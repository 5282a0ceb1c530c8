//! Real MPI and PyTorch jobs, as gangs. `make test-parallel` fetches the programs.

mod site;

use std::{collections::BTreeSet, env, fs, path::Path};

use neap_harness::{Cluster, Ran};
use serde_json::Value;

use crate::site::Site;

/// Open MPI refuses to run as root without these.
const RUN: &str =
    "neap run --gang --time-limit 60s --env OMPI_ALLOW_RUN_AS_ROOT=1 --env OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1";

/// How to compile for one MPI, and its launcher.
struct Mpi {
    compile: String,
    mpirun: String,
    /// What goes before `neap run`, to submit as another account than root.
    as_submitter: &'static str,
    /// What UCX may use between the two nodes. Left to itself, it finds that they are one machine.
    transports: &'static str,
}

fn programs() -> String {
    env::var("NEAP_PARALLEL_PROGRAMS").expect("`make test-parallel` sets this")
}

fn from_conda(name: &str) -> Mpi {
    let root = format!("{}/{name}", programs());
    Mpi {
        compile: format!("HOME=. OMPI_CC=cc MPICH_CC=cc '{root}/bin/mpicc' -Wl,-rpath,'{root}/lib'"),
        mpirun: format!("'{root}/bin/mpirun'"),
        // Other accounts may be unable to reach the repository.
        as_submitter: "",
        transports: "tcp",
    }
}

fn from_debian(name: &str) -> Mpi {
    let as_submitter = "setpriv --reuid nobody --regid nogroup --clear-groups";
    // Over TCP, MPICH 4.0 often hangs in MPI_Finalize: https://github.com/pmodels/mpich/pull/6596
    let transports = if name == "mpich" { "sm" } else { "tcp" };
    Mpi { compile: format!("mpicc.{name}"), mpirun: format!("mpirun.{name}"), as_submitter, transports }
}

/// Checks that the lines of `ranks` ranks each have `result`, and that each rank was in the cgroup of its member.
fn assert_ranks_in_members(output: &str, result: &str, ranks: usize, members: usize) {
    let mut lines: Vec<&str> = output.lines().filter(|line| line.starts_with("rank ")).collect();
    lines.sort();
    assert_eq!(lines.len(), ranks, "{output}");
    let mut groups = Vec::new();
    for (rank, line) in lines.into_iter().enumerate() {
        let group = line.strip_prefix(&format!("rank {rank} of {ranks}: {result} in ")).expect(output);
        groups.push(Path::new(group).file_name().unwrap().to_str().unwrap());
    }
    // A new cluster numbers its containers from 1, in the order of the members' ranks.
    let expected: Vec<String> = (0..ranks).map(|rank| format!("container-{}", 1 + rank * members / ranks)).collect();
    assert_eq!(groups, expected, "{output}");
}

fn compile(cluster: &Cluster, mpi: &Mpi) {
    cluster.write("allreduce.c", include_str!("allreduce.c"));
    cluster.shell(&format!("{} allreduce.c -o allreduce", mpi.compile)).ok();
}

fn nodes_of(status: Ran) -> BTreeSet<String> {
    let job: Value = serde_json::from_str(&status.ok()).unwrap();
    job["tasks"].as_array().unwrap().iter().map(|task| task["node"].as_str().unwrap().to_owned()).collect()
}

fn allreduce_over_two_nodes(mpi: &Mpi) {
    let site = Site::build();
    compile(&site.cluster, mpi);
    let Mpi { mpirun, as_submitter, transports, .. } = mpi;
    let run = format!(
        "{as_submitter} {RUN} --env UCX_TLS={transports},self --spread --array 0-1 --cpu 2 -- {mpirun} ./allreduce"
    );
    assert_ranks_in_members(&site.shell(&run).ok(), "sum 10", 4, 2);
    assert_eq!(nodes_of(site.shell("neap status 1 --json")), ["a".into(), "b".into()].into());

    // The last rank, which is on the other node, exits with this code.
    site.shell(&format!("{run} 7")).exits(7, "task 2/0 exited with code 7");
}

fn allreduce_in_members_that_share_a_machine(mpi: &Mpi) {
    // The launchers listen on every interface, so this cluster has a network of its own too.
    let site = Site::build();
    compile(&site.cluster, mpi);
    let run = format!("{} {RUN} --array 0-3 --cpu 2 -- {} ./allreduce", mpi.as_submitter, mpi.mpirun);
    assert_ranks_in_members(&site.shell(&run).ok(), "sum 36", 8, 4);
    let run =
        format!("{} {RUN} --array 0-1 --cpu 2 --node a --private-shm -- {} ./allreduce", mpi.as_submitter, mpi.mpirun);
    assert_eq!(site.shell(&run).ok().matches("of 4: sum 10 in").count(), 4);
}

/// Runs a line as a batch script of two nodes with two tasks each, and returns the exit code and the output.
fn run_with_sbatch(mpi: &Mpi, line: &str) -> (Option<i32>, String) {
    let site = Site::build();
    compile(&site.cluster, mpi);
    site.name_hosts();
    site.cluster.write("job.sh", format!("#!/bin/sh\n{line}\n"));
    site.shell("neap slurm install bin").ok();
    let variables =
        format!("OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 UCX_TLS={},self", mpi.transports);
    let sbatch = "sbatch --wait --time 1 --nodes 2 --ntasks-per-node 2 --output out job.sh";
    let ran = site.shell(&format!(r#"PATH="$PWD/bin:$PATH" {variables} {} {sbatch}"#, mpi.as_submitter));
    (ran.code, site.cluster.read("out"))
}

fn assert_allreduce_with_sbatch(mpi: &Mpi, launcher: &str) {
    let (code, output) = run_with_sbatch(mpi, &format!("{launcher} ./allreduce"));
    assert_eq!(code, Some(0), "{output}");
    assert_ranks_in_members(&output, "sum 10", 4, 2);
}

macro_rules! with_each_mpi {
    ($($name:ident = $mpi:expr),*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn mpirun_starts_each_rank_in_its_member_on_two_nodes() {
                allreduce_over_two_nodes(&$mpi);
            }

            #[test]
            fn mpirun_in_a_batch_script_starts_a_rank_for_each_task() {
                assert_allreduce_with_sbatch(&$mpi, &$mpi.mpirun);
            }

            #[test]
            fn mpirun_starts_each_rank_in_its_member_where_members_share_a_machine() {
                allreduce_in_members_that_share_a_machine(&$mpi);
            }
        }
    )*};
}

with_each_mpi!(
    open_mpi_4 = from_debian("openmpi"),
    open_mpi_5 = from_conda("openmpi"),
    mpich_4 = from_debian("mpich"),
    mpich_5 = from_conda("mpich")
);

#[test]
fn srun_starts_mpich_by_itself() {
    assert_allreduce_with_sbatch(&from_debian("mpich"), "srun");
    assert_allreduce_with_sbatch(&from_conda("mpich"), "srun");
}

#[test]
fn open_mpi_in_a_batch_script_works_on_two_nodes_of_one_machine() {
    for mpi in [from_debian("openmpi"), from_conda("openmpi")] {
        let site = Site::build();
        site.name_hosts();
        compile(&site.cluster, &mpi);
        let Mpi { mpirun, .. } = &mpi;
        site.shell(&format!(
            r#"unset NEAP_URL; export NEAP_DIR="$PWD/local" OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
            trap 'neap down' EXIT
            neap up --nodes 2 --cpu 4 --mem 2G --yield off --dashboard off && neap slurm install bin
            PATH="$PWD/bin:$PATH" sbatch --wait --time 1 -N 2 --ntasks-per-node 2 -o out --wrap "{mpirun} ./allreduce""#
        ));
        assert_ranks_in_members(&site.cluster.read("out"), "sum 10", 4, 2);
    }
}

#[test]
fn srun_fails_open_mpi_whose_ranks_would_each_run_alone() {
    // Open MPI 4 notices that by itself.
    for (mpi, cause) in [(from_debian("openmpi"), "direct launched"), (from_conda("openmpi"), "use_mpirun")] {
        let (code, output) = run_with_sbatch(&mpi, "srun ./allreduce");
        assert!(code != Some(0) && output.contains(cause) && !output.contains("sum"), "{code:?}: {output}");
    }
}

#[test]
fn mpich_starts_more_members_on_a_node_than_that_allows_commands_at_once() {
    let site = Site::build();
    site.cluster.write("meet", "touch here.$PMI_RANK; until set -- here.*; [ $# = 140 ]; do sleep 1; done; echo met");
    let run = format!("{RUN} --array 1-140 --node a --cpu 0.01 --mem 16M.. -- mpirun.mpich sh meet");
    assert_eq!(site.shell(&run).ok(), "met\n".repeat(140));
}

#[test]
fn mpich_fails_and_does_not_hang_if_a_member_lacks_its_helper() {
    let site = Site::build();
    site.hide_on_second_host("$(readlink -f /usr/bin/hydra_pmi_proxy)");
    let ran = site.shell(&format!("{RUN} --array 0-1 --spread -- mpirun.mpich true"));
    assert!(ran.code != Some(0) && !ran.stderr.contains("time limit"), "{ran:?}");
}

#[test]
fn a_bare_torchrun_trains_one_model_on_two_nodes() {
    let site = Site::build();
    fs::write(site.cluster.path("train.py"), include_str!("train.py")).unwrap();
    let output =
        site.shell(&format!("{RUN} --spread --array 0-1 -- '{}/torch/bin/torchrun' train.py", programs())).ok();
    assert_ranks_in_members(&output, "slope 1.500", 2, 2);
    assert_eq!(nodes_of(site.shell("neap status 1 --json")).len(), 2);
}
