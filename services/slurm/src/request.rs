//! What a job was asked to be in Slurm's terms, as far as neap has no field for that.
//!
//! It is stored with the job twice, as JSON: in an annotation for `squeue` and its like, and in a variable for the job's own
//! processes. Jobs outlive upgrades, so a field may be added, but none may be renamed or change its meaning.

use neap_messages::{Cpu, JobId, Label, Memory, ResourceName, Resources, Signal, TaskIndex, view::JobView};
use serde::{Deserialize, Serialize};

use crate::syntax::job_id::task_id;

/// The variable in which a job's processes find their request.
pub const VARIABLE: &str = "NEAP_SLURM_REQUEST";

pub fn annotation_key() -> Label {
    "slurm".parse().expect("it is a valid label")
}

pub fn gpu() -> ResourceName {
    "gpu".parse().expect("it is a valid name")
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Request {
    /// Unlike the name of a neap job, this may be a number or hold a slash.
    pub name: String,
    /// The job's owner.
    pub user: String,
    pub comment: Option<String>,
    pub account: Option<String>,
    pub dependency: Option<String>,
    pub constraint: Option<String>,
    pub listed_nodes: Option<String>,
    /// Whether it runs a script. Otherwise it was made for one call of `srun`.
    pub is_batch: bool,
    pub is_array: bool,
    pub last_index: Option<TaskIndex>,
    pub may_requeue: bool,
    pub layout: Layout,
    pub memory: Option<MemoryRequest>,
    /// The path of its script.
    pub script: Option<String>,
    pub folder: String,
    /// The patterns for its script's files.
    pub input: Option<String>,
    pub output: Option<String>,
    pub error: Option<String>,
    pub appends: bool,
    /// The signal that its steps get before the time limit.
    pub step_warning: Option<Signal>,
}

/// A job's tasks on its nodes. Every node has the same size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Layout {
    pub nodes: u32,
    pub tasks: u32,
    pub cpus_per_node: u32,
    pub gpus_per_node: u32,
    pub cpus_per_task: u32,
    pub gpus_per_task: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MemoryRequest {
    Node(Memory),
    Cpu(Memory),
    Gpu(Memory),
}

impl Layout {
    /// The tasks are spread evenly, and the first nodes take what is left over.
    pub fn tasks_on(&self, node: u32) -> u32 {
        self.tasks / self.nodes + u32::from(node < self.tasks % self.nodes)
    }

    pub fn cpus(&self) -> u64 {
        u64::from(self.nodes) * u64::from(self.cpus_per_node)
    }

    /// The size of each node.
    pub fn size(&self, memory: Option<MemoryRequest>) -> Resources {
        let memory = memory.map(|memory| memory.per_node(self)).unwrap_or_default();
        let mut size = Resources::new(Cpu::cores(self.cpus_per_node.into()), memory);
        if self.gpus_per_node > 0 {
            size.counted.extend([(gpu(), self.gpus_per_node.into())]);
        }
        size
    }
}

impl MemoryRequest {
    /// The figure that was given.
    pub fn amount(self) -> Memory {
        match self {
            Self::Node(amount) | Self::Cpu(amount) | Self::Gpu(amount) => amount,
        }
    }

    pub fn per_node(self, layout: &Layout) -> Memory {
        let times = match self {
            Self::Node(_) => 1,
            Self::Cpu(_) => layout.cpus_per_node,
            Self::Gpu(_) => layout.gpus_per_node,
        };
        Memory(self.amount().0.saturating_mul(times.into()).min(Memory::MAX.0))
    }
}

impl Request {
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a request has no map")
    }

    /// A job of `neap submit`, or of another user, is described as well as its view allows.
    pub fn of(job: &JobView) -> Self {
        let stored = job.annotations.get(&annotation_key()).and_then(|json| serde_json::from_str::<Self>(json).ok());
        if let Some(request) = stored.filter(|request| request.layout.nodes > 0) {
            return request;
        }
        let nodes = if job.gang.is_some() { job.counts.total().max(1) as u32 } else { 1 };
        let cpus = job.size.least.cpu.0.div_ceil(Cpu::cores(1).0) as u32;
        let gpus_per_node = job.size.least.count(&gpu()) as u32;
        Self {
            name: job.name.as_ref().map_or("neap".into(), ToString::to_string),
            is_batch: true,
            is_array: job.gang.is_none() && job.counts.total() > 1,
            layout: Layout {
                nodes,
                tasks: nodes,
                cpus_per_node: cpus,
                gpus_per_node,
                cpus_per_task: cpus,
                gpus_per_task: None,
            },
            memory: Some(MemoryRequest::Node(job.size.mem().highest_named())),
            ..Self::default()
        }
    }

    /// False if it was made up from the job's view, so that nothing is known of a script or of steps.
    pub fn is_stored(&self) -> bool {
        !self.folder.is_empty()
    }

    /// The id that is `SLURM_JOB_ID` and `JobIDRaw`. An array's last task has the array's own, which Snakemake waits for.
    pub fn plain_id(&self, job: JobId, array_index: Option<TaskIndex>) -> u64 {
        match array_index {
            Some(index) if array_index != self.last_index => task_id(job, index),
            Some(_) | None => job.0,
        }
    }

    pub fn output_pattern(&self) -> &str {
        self.output.as_deref().unwrap_or(if self.is_array { "slurm-%A_%a.out" } else { "slurm-%j.out" })
    }
}
