//! A job's variables, as far as they are known at its submission. [`crate::job`] adds the rest.

use std::{collections::BTreeMap, env, ffi::OsStr, os::unix::ffi::OsStrExt, path::Path};

use neap_client::{Inherit, shell_environment};
use neap_messages::{QueueName, inherited};

use super::{SIZES_VARIABLE, absolute};
use crate::{
    cluster,
    failure::Failure,
    job::{DEFAULT_THREADS, THREADS},
    options::{JobOptions, OpenMode},
    print,
    request::{self, MemoryRequest, Request},
    step::environment::OPEN_MPI_STOP,
    syntax::{array::Array, counts_per_node, size::mib},
};

const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// How the names begin of the variables that describe one job or step, or that say how to reach the cluster. A job that is
/// submitted from inside another must not get that one's.
const NOT_PASSED_ON: &str = "NEAP_ PMI_ SLURMD_ SLURM_ARRAY_ SLURM_CPUS_ SLURM_EXPORT_ENV SLURM_GPUS SLURM_GTIDS SLURM_JOB \
    SLURM_LAUNCH_ SLURM_LOCALID SLURM_MEM_PER_ SLURM_NNODES SLURM_NODE SLURM_NPROCS SLURM_NTASKS SLURM_OPEN_MODE \
    SLURM_OVERCOMMIT SLURM_PROCID SLURM_RESTART_COUNT SLURM_STEP SLURM_SUBMIT_ SLURM_TASK";

pub fn for_job(
    options: &JobOptions,
    request: &Request,
    queue: &QueueName,
    array: Option<&Array>,
) -> Result<BTreeMap<String, String>, Failure> {
    let mut variables = exported(options);
    for (name, value) in
        describing_job(options, request, queue)?.into_iter().chain(array.into_iter().flat_map(describing_array))
    {
        variables.extend(value.map(|value| (name.to_owned(), value)));
    }
    // No task is bound to its CPUs, so OpenMP and BLAS would start a thread for each CPU of the node.
    let layout = request.layout;
    let threads = if layout.tasks > layout.nodes { layout.cpus_per_task } else { layout.cpus_per_node };
    if !variables.contains_key(THREADS) {
        variables.insert(THREADS.into(), threads.to_string());
        variables.insert(DEFAULT_THREADS.into(), threads.to_string());
    }
    variables.insert(request::VARIABLE.into(), request.to_json());
    Ok(variables)
}

fn exported(options: &JobOptions) -> BTreeMap<String, String> {
    let exports_all = options.export.as_ref().is_none_or(|export| export.all);
    let mut variables = shell_environment(if exports_all { Inherit::All } else { Inherit::Nothing }, print::warning);
    variables.retain(|name, _| {
        let is_for_new_job = [SIZES_VARIABLE, inherited::UMASK, inherited::TMPDIR].contains(&name.as_str());
        is_for_new_job || !NOT_PASSED_ON.split(' ').any(|start| name.starts_with(start))
    });
    // Inside a job, the thread count that it was given is right only for that job.
    if variables.get(THREADS) == env::var(DEFAULT_THREADS).ok().as_ref() {
        variables.remove(THREADS);
    }
    variables.retain(|name, value| (name.as_str(), value.as_str()) != OPEN_MPI_STOP);
    if !exports_all {
        variables.insert("PATH".into(), path_with_commands());
        variables.extend(env::var(SIZES_VARIABLE).ok().map(|sizes| (SIZES_VARIABLE.into(), sizes)));
    }
    variables.extend(options.export.iter().flat_map(|export| export.named.clone()));
    variables
}

/// A job that takes no `PATH` along must still find `srun`, beside the link that this process was started through.
fn path_with_commands() -> String {
    let link = Path::new(OsStr::from_bytes(rustix::param::linux_execfn().to_bytes()));
    match link.parent().and_then(Path::to_str).and_then(|folder| absolute(folder).ok()) {
        Some(folder) => format!("{folder}:{SYSTEM_PATH}"),
        None => SYSTEM_PATH.into(),
    }
}

fn describing_job(
    options: &JobOptions,
    request: &Request,
    queue: &QueueName,
) -> Result<Vec<(&'static str, Option<String>)>, Failure> {
    let layout = request.layout;
    let text = |count: Option<u32>| count.map(|count| count.to_string());
    let has_stated_tasks = options.ntasks.is_some() || options.ntasks_per_node.is_some() || layout.tasks > layout.nodes;
    // A job that names no tasks has room for as many as fit, and `mpirun` starts that many.
    let room_for_tasks = (layout.cpus_per_node / layout.cpus_per_task).max(1);
    let tasks_on = |node| if has_stated_tasks { layout.tasks_on(node) } else { room_for_tasks };
    let tasks_on_each: Vec<u32> = (0..layout.nodes).map(tasks_on).collect();
    let tasks = if has_stated_tasks { Some(layout.tasks) } else { None };
    let mut variables = vec![
        ("SLURM_CLUSTER_NAME", Some(cluster::cluster_name()?)),
        ("SLURM_JOB_NAME", Some(request.name.clone())),
        ("SLURM_JOB_PARTITION", Some(queue.to_string())),
        ("SLURM_JOB_ACCOUNT", request.account.clone()),
        ("SLURM_JOB_DEPENDENCY", request.dependency.clone()),
        ("SLURM_JOB_QOS", Some("normal".into())),
        ("SLURM_SUBMIT_DIR", Some(absolute(".")?)),
        ("SLURM_SUBMIT_HOST", Some(cluster::host_name())),
        ("SLURM_JOB_NUM_NODES", text(Some(layout.nodes))),
        ("SLURM_NNODES", text(Some(layout.nodes))),
        ("SLURM_NTASKS", text(tasks)),
        ("SLURM_NPROCS", text(tasks)),
        ("SLURM_NTASKS_PER_NODE", text(options.ntasks_per_node)),
        ("SLURM_TASKS_PER_NODE", Some(counts_per_node(&tasks_on_each))),
        ("SLURM_CPUS_PER_TASK", text(options.cpus_per_task)),
        ("SLURM_CPUS_PER_GPU", text(options.cpus_per_gpu)),
        ("SLURM_CPUS_ON_NODE", text(Some(layout.cpus_per_node))),
        ("SLURM_JOB_CPUS_PER_NODE", Some(counts_per_node(&vec![layout.cpus_per_node; layout.nodes as usize]))),
        ("SLURM_GPUS", text(options.gpus.as_ref().map(|gpus| gpus.count))),
        ("SLURM_GPUS_PER_NODE", text(options.gpus_per_node.as_ref().map(|gpus| gpus.count))),
        ("SLURM_GPUS_PER_TASK", text(layout.gpus_per_task)),
        ("SLURM_GPUS_ON_NODE", text(Some(layout.gpus_per_node).filter(|count| *count > 0))),
        ("SLURM_EXPORT_ENV", options.export.as_ref().map(|export| export.text.clone())),
        ("SLURM_OPEN_MODE", options.open_mode.map(|mode| if mode == OpenMode::Append { "a" } else { "t" }.into())),
    ];
    if options.overcommit {
        variables.push(("SLURM_OVERCOMMIT", Some("1".into())));
    }
    if let Some(memory) = request.memory {
        let name = match memory {
            MemoryRequest::Node(_) => "SLURM_MEM_PER_NODE",
            MemoryRequest::Cpu(_) => "SLURM_MEM_PER_CPU",
            MemoryRequest::Gpu(_) => "SLURM_MEM_PER_GPU",
        };
        variables.push((name, Some(mib(memory.amount()).to_string())));
    }
    Ok(variables)
}

fn describing_array(array: &Array) -> [(&'static str, Option<String>); 4] {
    let (lowest, highest, step) = array.bounds();
    [
        ("SLURM_ARRAY_TASK_MIN", Some(lowest.to_string())),
        ("SLURM_ARRAY_TASK_MAX", Some(highest.to_string())),
        ("SLURM_ARRAY_TASK_STEP", Some(step.to_string())),
        ("SLURM_ARRAY_TASK_COUNT", Some(array.indices.len().to_string())),
    ]
}
