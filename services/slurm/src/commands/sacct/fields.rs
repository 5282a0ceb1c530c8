//! The columns of `sacct`.

use neap_messages::{Memory, Millis};

use crate::{
    cluster,
    records::{JobState, Record},
    submit::snakemake_rule,
    syntax::{
        size::show_memory,
        time::{now, show_cpu_time, show_long, show_moment},
    },
};

const UNKNOWN: &str = "Unknown";
const SCRIPT_STEP: &str = "batch";
const KIB: u64 = 1024;

/// A line of the output: a job, or its step.
pub struct Row<'a> {
    pub record: &'a Record,
    pub step: Option<&'static str>,
    /// The unit of `--units`.
    pub unit: Option<char>,
}

pub struct Field {
    pub name: &'static str,
    /// Below 0, the text is aligned to the left.
    pub width: i16,
    pub text: fn(&Row) -> String,
}

const fn field(name: &'static str, width: i16, text: fn(&Row) -> String) -> Field {
    Field { name, width, text }
}

/// neap does not measure it. It is empty, as on a Slurm that gathers nothing, so that a script which prints it does not fail.
const fn unmeasured(name: &'static str) -> Field {
    field(name, 10, |_| String::new())
}

pub static FIELDS: [Field; 62] = [
    field("Account", 10, |row| row.record.account()),
    field("AllocCPUS", 10, |row| row.cpus().to_string()),
    field("AllocNodes", 10, |row| row.nodes().to_string()),
    field("AllocTRES", 10, |row| row.record.started().map(|_| row.resources()).unwrap_or_default()),
    unmeasured("AveCPU"),
    unmeasured("AveDiskRead"),
    unmeasured("AveDiskWrite"),
    unmeasured("AvePages"),
    unmeasured("AveRSS"),
    unmeasured("AveVMSize"),
    field("Cluster", 10, |_| cluster::cluster_name().unwrap_or_default()),
    field("Comment", 14, |row| row.of_job(row.record.request().comment.clone().unwrap_or_default())),
    Field { width: 14, ..unmeasured("ConsumedEnergy") },
    field("CPUTime", 10, |row| show_long(row.cpus() * row.record.elapsed_seconds())),
    field("CPUTimeRAW", 10, |row| (row.cpus() * row.record.elapsed_seconds()).to_string()),
    field("DerivedExitCode", 15, |row| row.of_job(row.record.exit_text())),
    field("Elapsed", 10, |row| show_long(row.record.elapsed_seconds())),
    field("ElapsedRaw", 10, |row| row.record.elapsed_seconds().to_string()),
    field("Eligible", 19, |row| show_moment(Some(row.record.job.view.submitted), UNKNOWN)),
    field("End", 19, |row| show_moment(row.record.ended(), UNKNOWN)),
    field("ExitCode", 8, exit_code),
    field("JobID", -12, |row| row.with_step(row.record.id())),
    field("JobIDRaw", -12, |row| row.with_step(row.record.plain_id().to_string())),
    field("JobName", 10, name),
    unmeasured("MaxDiskRead"),
    unmeasured("MaxDiskWrite"),
    unmeasured("MaxPages"),
    field("MaxRSS", 10, peak_memory),
    unmeasured("MaxRSSNode"),
    unmeasured("MaxRSSTask"),
    unmeasured("MaxVMSize"),
    unmeasured("MaxVMSizeNode"),
    unmeasured("MinCPU"),
    field("NCPUS", 10, |row| row.cpus().to_string()),
    field("NNodes", 8, |row| row.nodes().to_string()),
    field("NodeList", 15, node_list),
    field("NTasks", 8, tasks),
    field("Partition", 10, |row| row.of_job(row.record.job.view.queue.to_string())),
    field("Planned", 10, time_waited),
    field("Priority", 10, |row| row.of_job(row.record.job.view.priority.to_string())),
    field("QOS", 10, |row| row.of_job("normal".into())),
    field("Reason", 22, |row| {
        row.of_job(if row.record.state == JobState::Pending { row.record.reason() } else { "None" }.into())
    }),
    field("ReqCPUS", 8, |row| row.cpus().to_string()),
    field("ReqMem", 10, |row| row.of_job(row.memory())),
    field("ReqNodes", 8, |row| row.nodes().to_string()),
    field("ReqTRES", 10, |row| row.of_job(row.resources())),
    field("Reserved", 10, time_waited),
    field("Start", 19, |row| show_moment(row.record.started(), UNKNOWN)),
    field("State", 10, state),
    field("Submit", 19, |row| show_moment(Some(row.record.job.view.submitted), UNKNOWN)),
    unmeasured("SystemCPU"),
    field("Timelimit", 10, |row| row.of_job(row.record.limit_seconds().map_or("UNLIMITED".into(), show_long))),
    field("TimelimitRaw", 10, |row| row.of_job(row.record.job.view.time_limit.map_or("UNLIMITED".into(), in_minutes))),
    field("TotalCPU", 10, |row| show_cpu_time(row.cpu_time())),
    Field { width: 14, ..unmeasured("TRESUsageInAve") },
    Field { width: 14, ..unmeasured("TRESUsageInMax") },
    Field { width: 14, ..unmeasured("TRESUsageInTot") },
    Field { width: 14, ..unmeasured("TRESUsageOutTot") },
    field("UID", 6, |row| row.of_job(cluster::uid_of(&row.record.job.view.owner).to_string())),
    field("User", 9, |row| row.of_job(row.record.job.view.owner.to_string())),
    unmeasured("UserCPU"),
    field("WorkDir", 20, |row| row.of_job(row.record.request().folder.clone())),
];

/// neap measures a job as a whole, so it knows of one step: the script, or the `srun` that the job was made for.
/// Snakemake's script is always one `srun`, and its report on efficiency reads only that step. The last step has the measurements.
pub fn steps_of(record: &Record) -> &'static [&'static str] {
    let request = record.request();
    if record.started().is_none() {
        &[]
    } else if !request.is_batch {
        &["0"]
    } else if request.comment.as_deref().and_then(snakemake_rule).is_some() {
        &[SCRIPT_STEP, "0"]
    } else {
        &[SCRIPT_STEP]
    }
}

impl Row<'_> {
    /// A text that only the job's own line has.
    fn of_job(&self, text: String) -> String {
        if self.step.is_some() { String::new() } else { text }
    }

    fn with_step(&self, id: String) -> String {
        match self.step {
            Some(step) => format!("{id}.{step}"),
            None => id,
        }
    }

    /// The script runs only on the first node.
    fn is_script(&self) -> bool {
        self.step == Some(SCRIPT_STEP)
    }

    fn is_last_step(&self) -> bool {
        self.step.is_some() && self.step.as_ref() == steps_of(self.record).last()
    }

    fn nodes(&self) -> u64 {
        if self.is_script() { 1 } else { self.record.request().layout.nodes.into() }
    }

    fn cpus(&self) -> u64 {
        self.nodes() * u64::from(self.record.request().layout.cpus_per_node)
    }

    fn cpu_time(&self) -> Millis {
        match &self.record.task {
            _ if self.step.is_some() && !self.is_last_step() => Millis(0),
            Some(task) if self.record.request().is_array => task.cpu_time.unwrap_or_default(),
            Some(_) => self.record.job.view.cpu_time,
            None => Default::default(),
        }
    }

    fn memory(&self) -> String {
        let amount = Memory(self.record.memory_per_node().0.saturating_mul(self.nodes()));
        self.unit.map_or_else(|| show_memory(amount), |unit| in_unit(amount, unit))
    }

    fn resources(&self) -> String {
        let gpus = self.nodes() * u64::from(self.record.request().layout.gpus_per_node);
        let gpus = if gpus > 0 { format!("gres/gpu={gpus},") } else { String::new() };
        let billing = self.of_job(format!("billing={},", self.cpus()));
        format!("{billing}cpu={},{gpus}mem={},node={}", self.cpus(), self.memory(), self.nodes())
    }
}

fn in_unit(amount: Memory, unit: char) -> String {
    let power = "KMGT".find(unit).map_or(0, |position| position as u32 + 1);
    let unit_bytes = KIB.pow(power);
    let decimals = if amount.0.is_multiple_of(unit_bytes) { 0 } else { 2 };
    format!("{:.decimals$}{unit}", amount.0 as f64 / unit_bytes as f64)
}

fn in_minutes(limit: Millis) -> String {
    limit.0.div_ceil(Millis::secs(60).0).to_string()
}

fn time_waited(row: &Row) -> String {
    let until = row.record.started().or(row.record.ended()).unwrap_or_else(now);
    row.of_job(show_long(until.since(row.record.job.view.submitted).as_secs()))
}

fn name(row: &Row) -> String {
    if row.is_script() { SCRIPT_STEP.into() } else { row.record.request().name.clone() }
}

fn node_list(row: &Row) -> String {
    match row.record.nodes.first() {
        None => "None assigned".into(),
        Some(first) if row.is_script() => first.to_string(),
        Some(_) => row.record.node_list(),
    }
}

fn tasks(row: &Row) -> String {
    let tasks = if row.is_script() { 1 } else { row.record.request().layout.tasks };
    row.step.map(|_| tasks.to_string()).unwrap_or_default()
}

fn peak_memory(row: &Row) -> String {
    match row.record.task.as_ref().and_then(|task| task.peak.as_ref()) {
        Some(peak) if row.is_last_step() => in_unit(Memory(peak.mem.0 / KIB * KIB), row.unit.unwrap_or('K')),
        _ => String::new(),
    }
}

fn state(row: &Row) -> String {
    let Record { state, job, .. } = row.record;
    let (_, signal) = row.record.exit();
    match (state, row.step, &job.cancelled_by) {
        (JobState::Cancelled, None, Some(user)) => format!("CANCELLED by {}", cluster::uid_of(user)),
        (JobState::Timeout | JobState::NodeFail | JobState::Preempted, Some(_), _) => JobState::Cancelled.name().into(),
        (JobState::Failed, Some(_), _) if signal != 0 => JobState::Cancelled.name().into(),
        _ => state.name().into(),
    }
}

/// If the job was stopped from outside, only its step shows the signal.
fn exit_code(row: &Row) -> String {
    let was_stopped = matches!(row.record.state, JobState::Cancelled | JobState::Timeout);
    if was_stopped && row.step.is_none() { "0:0".into() } else { row.record.exit_text() }
}
