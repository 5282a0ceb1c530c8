//! What a step's tasks are started with.

use std::{collections::BTreeMap, env, ffi::OsString, path};

use super::{
    Step,
    protocol::{Start, Task},
    streams::Source,
};
use crate::{
    failure::Failure,
    job::{DEFAULT_THREADS, THREADS},
    syntax::{counts_per_node, hostlist},
};

/// Open MPI does not speak PMI-1, so each task would run alone, as rank 0 of 1, and exit 0. It fails instead when it cannot
/// find this component, and prints the name.
pub const OPEN_MPI_STOP: (&str, &str) = ("OMPI_MCA_pml", "srun_cannot_start_Open_MPI_on_neap__use_mpirun");

pub(super) fn start_on(step: &Step, node_id: usize, source: &Source) -> Result<Start, Failure> {
    let options = &step.arguments.job;
    let share = &step.shares[node_id];
    let mut environment: BTreeMap<OsString, OsString> = step.job.environment().into_iter().collect();
    if let Some(export) = &options.export {
        if !export.all {
            let is_needed = |name: &str| name == "PATH" || name.starts_with("SLURM") || name.starts_with("NEAP_");
            environment
                .retain(|name, _| name.to_str().is_some_and(|name| is_needed(name) || name == "CUDA_VISIBLE_DEVICES"));
        }
        environment.extend(export.named.iter().map(|(name, value)| (name.into(), value.into())));
    }
    environment.extend(of_node(step, node_id).into_iter().map(|(name, value)| (name.into(), value.into())));

    let mut tasks = Vec::new();
    for (local_id, id) in (0..).zip(share.tasks.clone()) {
        let mut variables =
            vec![("SLURM_PROCID".into(), id.to_string()), ("SLURM_LOCALID".into(), format!("{local_id}"))];
        if step.has_pmi() {
            variables.push(("PMI_RANK".into(), id.to_string()));
        }
        let gpus = match (&share.gpus, step.wish.gpus_per_task) {
            (Some(gpus), Some(per_task)) => gpus.chunks(per_task as usize).nth(local_id).map(<[u32]>::to_vec),
            (gpus, _) => gpus.clone(),
        };
        tasks.push(Task { id, variables, gpus, takes_input: source.is_for(id) });
    }
    let folder = path::absolute(options.folder());
    Ok(Start {
        command: step.arguments.command.clone(),
        folder: folder.map_err(|error| Failure::cannot("find the working folder", error))?,
        environment: environment.into_iter().collect(),
        tasks,
        has_pmi: step.has_pmi(),
    })
}

fn of_node(step: &Step, node_id: usize) -> Vec<(&'static str, String)> {
    let names: Vec<&str> = (0..step.shares.len()).map(|node_id| step.node_name(node_id)).collect();
    let tasks_on_each = counts_per_node(&step.shares.iter().map(|share| share.tasks.len() as u32).collect::<Vec<_>>());
    let own_tasks: Vec<String> = step.shares[node_id].tasks.clone().map(|id| id.to_string()).collect();
    let mut variables = vec![
        ("SLURM_STEP_ID", step.id.to_string()),
        ("SLURM_STEPID", step.id.to_string()),
        ("SLURM_STEP_NODELIST", hostlist::compress(&names)),
        ("SLURM_STEP_NUM_NODES", names.len().to_string()),
        ("SLURM_NNODES", names.len().to_string()),
        ("SLURM_STEP_NUM_TASKS", step.tasks().to_string()),
        ("SLURM_NTASKS", step.tasks().to_string()),
        ("SLURM_NPROCS", step.tasks().to_string()),
        ("SLURM_STEP_TASKS_PER_NODE", tasks_on_each.clone()),
        ("SLURM_TASKS_PER_NODE", tasks_on_each),
        ("SLURM_NODEID", node_id.to_string()),
        ("SLURM_GTIDS", own_tasks.join(",")),
        ("SLURMD_NODENAME", names[node_id].into()),
    ];
    // Only the members of a gang are told their address.
    variables.push(("SLURM_LAUNCH_NODE_IPADDR", env::var("NEAP_ADDRESS").unwrap_or("127.0.0.1".into())));
    if let Some(cpus) = step.arguments.job.cpus_per_task {
        variables.push(("SLURM_CPUS_PER_TASK", cpus.to_string()));
    }
    if let Some(tasks) = step.arguments.job.ntasks_per_node {
        variables.push(("SLURM_NTASKS_PER_NODE", tasks.to_string()));
    }
    let has_default_threads = env::var(THREADS).is_ok_and(|threads| env::var(DEFAULT_THREADS) == Ok(threads));
    if has_default_threads && (step.tasks() > 1 || step.arguments.job.cpus_per_task.is_some()) {
        variables.extend([THREADS, DEFAULT_THREADS].map(|name| (name, step.wish.cpus_per_task.to_string())));
    }
    if step.has_pmi() {
        variables.extend([("PMI_SIZE", step.tasks().to_string()), (OPEN_MPI_STOP.0, OPEN_MPI_STOP.1.into())]);
    }
    variables
}
