//! The variables that `mpirun` and `torchrun` must, and must not, find in a job.

use std::{
    collections::BTreeSet,
    env,
    ffi::OsStr,
    path::{Path, PathBuf},
};

/// Each holds unless the job sets it itself.
pub fn defaults() -> Vec<(&'static str, &'static str)> {
    // A task has a share of its machine's CPUs, and none of them to itself. Every job would bind to the first few.
    let mut defaults =
        vec![("OMPI_MCA_hwloc_base_binding_policy", "none"), ("PRTE_MCA_hwloc_default_binding_policy", "none")];
    // Open MPI names its shared memory after the host. Two nodes on one machine would use the same, and crash or get wrong sums.
    let hosts = env::var("NEAP_GANG_HOSTS").unwrap_or_default();
    if hosts.split(',').collect::<BTreeSet<_>>().len() < hosts.split(',').count() {
        defaults.push(("OMPI_MCA_btl", "^vader,sm"));
    }
    defaults
}

/// Whether neap has set this variable to tell a launcher about a gang's members. Here the launchers go by Slurm's variables,
/// which it would contradict.
pub fn is_for_gang(name: &OsStr, value: &OsStr) -> bool {
    let Some(remote_shell) = env::var_os("NEAP_REMOTE_SHELL").map(PathBuf::from) else { return false };
    let name = name.to_string_lossy();
    let names_gangs_file =
        remote_shell.file_name() == Some(value) || Path::new(value).parent() == remote_shell.parent();
    let is_for_mpi = ["OMPI_MCA_", "PRTE_MCA_", "HYDRA_"].iter().any(|start| name.starts_with(start));
    name.starts_with("PET_") || name == "HYDRA_LAUNCHER" || (is_for_mpi && names_gangs_file)
}
