//! `scontrol show`.

use neap_messages::{Timestamp, limits};

use crate::{
    cluster,
    commands::{or_null, sinfo},
    failure::Failure,
    print,
    records::{MIN_JOB_AGE, Query, Record},
    request::MemoryRequest,
    submit::KILL_WAIT,
    syntax::{
        hostlist,
        size::{mib, show_memory},
        time::{self, show_long, show_moment},
    },
};

const UNKNOWN: &str = "Unknown";

fn print_record(lines: &[String], oneliner: bool) {
    print::line(&if oneliner { lines.join(" ") } else { lines.join("\n   ") + "\n" });
}

pub async fn jobs(id: Option<&str>, oneliner: bool) -> Result<(), Failure> {
    let mut query = Query::default();
    match id {
        Some(id) => query.jobs.push(id.parse().map_err(Failure::new)?),
        None => query.active_since = Some(Timestamp(time::now().0 - MIN_JOB_AGE.duration())),
    }
    let records = query.run(&cluster::connect().await?).await?;
    if records.is_empty() && id.is_some() {
        return Err(Failure::new("Invalid job id specified"));
    }
    if records.is_empty() {
        print::line("No jobs in the system");
    }
    for record in &records {
        print_record(&describe_job(record), oneliner);
    }
    Ok(())
}

fn describe_job(record: &Record) -> Vec<String> {
    let (view, request) = (&record.job.view, record.request());
    let layout = request.layout;
    let mut array = String::new();
    if let Some(indices) = record.array_indices() {
        array = format!("ArrayJobId={} ArrayTaskId={indices} ", view.id);
        array.extend(view.max_parallel.map(|limit| format!("ArrayTaskThrottle={limit} ")));
    }
    let restarts =
        record.task.as_ref().map_or(0, |task| task.attempt.saturating_sub(record.started().is_some().into()));
    let memory = match request.memory {
        Some(MemoryRequest::Cpu(amount)) => format!("MinMemoryCPU={}", show_memory(amount)),
        _ => format!("MinMemoryNode={}", show_memory(record.memory_per_node())),
    };
    let mut lines = vec![
        format!("JobId={} {array}JobName={}", record.plain_id(), request.name),
        format!("UserId={}({})", view.owner, cluster::uid_of(&view.owner)),
        format!("Priority={} Account={} QOS=normal", view.priority, record.account()),
        format!(
            "JobState={} Reason={} Dependency={}",
            record.state.name(),
            record.reason(),
            or_null(record.unmet_dependency().as_ref())
        ),
        format!(
            "Requeue={} Restarts={restarts} BatchFlag={} ExitCode={}",
            u8::from(request.may_requeue),
            u8::from(request.is_batch),
            record.exit_text()
        ),
        format!(
            "RunTime={} TimeLimit={}",
            show_long(record.elapsed_seconds()),
            record.limit_seconds().map_or("UNLIMITED".into(), show_long)
        ),
        format!("SubmitTime={}", show_moment(Some(view.submitted), UNKNOWN)),
        format!(
            "StartTime={} EndTime={}",
            show_moment(record.started(), UNKNOWN),
            show_moment(record.expected_end(), UNKNOWN)
        ),
        format!("Partition={}", view.queue),
        format!("NodeList={}", record.node_list()),
    ];
    lines.extend(record.nodes.first().map(|node| format!("BatchHost={node}")));
    lines.extend([
        format!(
            "NumNodes={} NumCPUs={} NumTasks={} CPUs/Task={}",
            layout.nodes,
            layout.cpus(),
            layout.tasks,
            layout.cpus_per_task
        ),
        format!("MinCPUsNode={} {memory}", layout.cpus_per_node),
        format!("Command={}", or_null(request.script.as_ref())),
        format!("WorkDir={}", request.folder),
    ]);
    lines.extend(request.comment.as_ref().map(|comment| format!("Comment={comment}")));
    if request.is_batch {
        lines.extend([
            format!("StdErr={}", record.output_path(true)),
            format!("StdIn={}", request.input.as_deref().unwrap_or("/dev/null")),
            format!("StdOut={}", record.output_path(false)),
        ]);
    }
    if layout.gpus_per_node > 0 {
        lines.push(format!("TresPerNode=gres:gpu:{}", layout.gpus_per_node));
    }
    lines
}

pub async fn nodes(list: Option<&str>, oneliner: bool) -> Result<(), Failure> {
    let named = hostlist::expand(list.unwrap_or_default()).map_err(Failure::new)?;
    let nodes = sinfo::nodes(&cluster::connect().await?).await?;
    if let Some(unknown) = named.iter().find(|name| !nodes.iter().any(|node| node.name.as_str() == *name)) {
        return Err(Failure::new(format!("Node {unknown} not found")));
    }
    for node in nodes.iter().filter(|node| named.is_empty() || named.contains(&node.name.to_string())) {
        let lines = [
            format!("NodeName={}", node.name),
            format!("CPUAlloc={} CPUTot={}", sinfo::allocated_cpus(node), sinfo::cpus(node)),
            format!("AvailableFeatures={}", sinfo::features(node)),
            format!("Gres={}", sinfo::gres(node)),
            format!("NodeAddr={} NodeHostName={}", sinfo::address(node), node.name),
            format!("RealMemory={} AllocMem={}", mib(node.offered.mem), mib(node.allocated.mem)),
            format!("State={}", sinfo::state(node).1.to_ascii_uppercase()),
        ];
        print_record(&lines, oneliner);
    }
    Ok(())
}

pub async fn partitions(name: Option<&str>, oneliner: bool) -> Result<(), Failure> {
    let client = cluster::connect().await?;
    let nodes = sinfo::nodes(&client).await?;
    let cpus: u64 = nodes.iter().map(|node| sinfo::cpus(node)).sum();
    let mut partitions = sinfo::partitions(&client).await?;
    partitions.retain(|partition| name.is_none_or(|name| partition.name.as_str() == name));
    if let (Some(name), []) = (name, &partitions[..]) {
        return Err(Failure::new(format!("Partition {name} not found")));
    }
    for partition in partitions {
        let lines = [
            format!("PartitionName={}", partition.name),
            format!("Default={}", if partition.is_default() { "YES" } else { "NO" }),
            format!(
                "MaxNodes={} MaxTime={}",
                limits::GANG_MEMBERS,
                partition.time_limit().map_or("UNLIMITED".into(), show_long)
            ),
            format!("Nodes={}", sinfo::node_list(&nodes)),
            format!("State=UP TotalCPUs={cpus} TotalNodes={}", nodes.len()),
        ];
        print_record(&lines, oneliner);
    }
    Ok(())
}

/// The settings that tools ask about.
pub fn config() -> Result<(), Failure> {
    print::line(&format!("Configuration data as of {}", show_moment(Some(time::now()), UNKNOWN)));
    for (name, value) in [
        ("ClusterName", cluster::cluster_name()?),
        ("JobRequeue", "1".into()),
        ("KillWait", format!("{} sec", KILL_WAIT.duration().as_secs())),
        ("MaxArraySize", limits::TASKS_PER_JOB.to_string()),
        ("MinJobAge", format!("{} sec", MIN_JOB_AGE.duration().as_secs())),
        ("SLURM_VERSION", print::VERSION.into()),
    ] {
        print::line(&format!("{name:<23} = {value}"));
    }
    Ok(())
}
