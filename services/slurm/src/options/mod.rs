//! The options of `sbatch` and `srun`.

pub mod directives;
pub mod foreign;
pub mod getopt;
mod values;

use std::env;

use clap::{Args, Command, FromArgMatches};
use neap_messages::{Memory, Millis};

use self::foreign::Foreign;
pub use self::values::{Export, OpenMode, Warning};
use crate::{
    failure::{BAD_OPTION, Failure},
    print,
    request::MemoryRequest,
    syntax::{
        size::{self, Gpus, Gres, NodeCount},
        time,
    },
};

/// A smaller request is a token, for a Slurm that enforces none. Snakemake asks for 1M for an array whose rule names no memory.
const LEAST_MEANT_MEMORY: Memory = Memory::mib(10);

/// The options that both commands take.
#[derive(Args, Clone, Default)]
pub struct JobOptions {
    /// The job's name. Sizes are learnt for each name, not counting its numbers
    #[arg(short = 'J', long)]
    pub job_name: Option<String>,
    /// A text to keep with the job
    #[arg(long)]
    pub comment: Option<String>,
    /// The queue, if there is one of that name
    #[arg(short, long)]
    pub partition: Option<String>,
    /// The queue, if there is one of that name
    #[arg(short = 'A', long)]
    pub account: Option<String>,
    /// The time limit, like 90, 1:30:00 or 2-12
    #[arg(short, long, value_parser = time::limit)]
    pub time: Option<Millis>,

    /// How many nodes, like 2 or 2-4
    #[arg(short = 'N', long, value_parser = size::node_count)]
    pub nodes: Option<NodeCount>,
    /// How many tasks
    #[arg(short, long, value_parser = size::count)]
    pub ntasks: Option<u32>,
    /// The most tasks on one node
    #[arg(long, alias = "tasks-per-node", value_parser = size::count)]
    pub ntasks_per_node: Option<u32>,
    /// Tasks for each GPU
    #[arg(long, value_parser = size::count)]
    pub ntasks_per_gpu: Option<u32>,
    /// CPUs for each task
    #[arg(short, long, value_parser = size::count)]
    pub cpus_per_task: Option<u32>,
    /// CPUs for each GPU
    #[arg(long, value_parser = size::count)]
    pub cpus_per_gpu: Option<u32>,
    /// The least CPUs on each node
    #[arg(long, value_parser = size::count)]
    pub mincpus: Option<u32>,
    /// Let a node's tasks share the CPUs of one
    #[arg(short = 'O', long)]
    pub overcommit: bool,
    /// Take all the CPUs of each node
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "")]
    pub exclusive: Option<String>,

    /// The most memory on each node, like 4000 or 64G. Only what is used is booked
    #[arg(long, value_parser = size::memory)]
    pub mem: Option<Memory>,
    /// The most memory for each CPU
    #[arg(long, value_parser = size::memory)]
    pub mem_per_cpu: Option<Memory>,
    /// The most memory for each GPU
    #[arg(long, value_parser = size::memory)]
    pub mem_per_gpu: Option<Memory>,

    /// GPUs on each node, like gpu:2
    #[arg(long, value_parser = size::gres)]
    pub gres: Option<Gres>,
    /// GPUs in all
    #[arg(short = 'G', long, value_parser = size::gpus)]
    pub gpus: Option<Gpus>,
    /// GPUs on each node
    #[arg(long, value_parser = size::gpus)]
    pub gpus_per_node: Option<Gpus>,
    /// GPUs for each task
    #[arg(long, value_parser = size::gpus)]
    pub gpus_per_task: Option<Gpus>,

    /// Labels that the nodes must have
    #[arg(short = 'C', long)]
    pub constraint: Option<String>,
    /// The nodes to use
    #[arg(short = 'w', long)]
    pub nodelist: Option<String>,
    /// Nodes not to use
    #[arg(short = 'x', long)]
    pub exclude: Option<String>,

    /// Wait for other jobs: afterok:ID, afterany:ID, afternotok:ID, aftercorr:ID or singleton
    #[arg(short, long)]
    pub dependency: Option<String>,
    /// Start no earlier than this, like 22:00 or now+1hour
    #[arg(short, long)]
    pub begin: Option<String>,
    /// Start only after `scontrol release`
    #[arg(short = 'H', long)]
    pub hold: bool,
    /// Go after your other jobs
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "100")]
    pub nice: Option<i32>,
    /// Signal the steps, or with B: the script, before the time limit, like B:USR1@60
    #[arg(long)]
    pub signal: Option<Warning>,

    /// The working folder
    #[arg(short = 'D', long, alias = "workdir")]
    pub chdir: Option<String>,
    /// The variables that go along: ALL, NONE, or names, each with or without a value
    #[arg(long)]
    pub export: Option<Export>,
    /// The file for standard input
    #[arg(short, long)]
    pub input: Option<String>,
    /// The file for standard output, and for standard error too unless that has its own
    #[arg(short, long)]
    pub output: Option<String>,
    /// The file for standard error
    #[arg(short, long)]
    pub error: Option<String>,
    /// What becomes of output files that exist
    #[arg(long)]
    pub open_mode: Option<OpenMode>,

    /// Check the job, and do not submit it
    #[arg(long)]
    pub test_only: bool,
    /// Print no warnings
    #[arg(short = 'Q', long)]
    pub quiet: bool,
}

impl JobOptions {
    pub fn check(&self) -> Result<(), Failure> {
        let stated: Vec<Memory> = [self.mem, self.mem_per_cpu, self.mem_per_gpu].into_iter().flatten().collect();
        if stated.len() > 1 {
            return Err(Failure::new("--mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive"));
        }
        if let Some(token) = stated.into_iter().find(|amount| *amount > Memory(0) && *amount < LEAST_MEANT_MEMORY) {
            print::warning(&format!("a request of {token} of memory is ignored: no job could start in that"));
        }
        Ok(())
    }

    /// `None` also for `--mem 0`, which asks for as much as a node has, and for a token amount.
    pub fn memory(&self) -> Option<MemoryRequest> {
        let request = self.mem.map(MemoryRequest::Node);
        let request = request.or(self.mem_per_cpu.map(MemoryRequest::Cpu)).or(self.mem_per_gpu.map(MemoryRequest::Gpu));
        request.filter(|request| request.amount() >= LEAST_MEANT_MEMORY)
    }

    pub fn folder(&self) -> &str {
        self.chdir.as_deref().filter(|folder| !folder.is_empty()).unwrap_or(".")
    }

    pub fn gpus_on_each_node(&self) -> Option<&Gpus> {
        self.gpus_per_node.as_ref().or(self.gres.as_ref().and_then(|gres| gres.gpus.as_ref()))
    }
}

/// Reads the arguments of `sbatch` or `srun`, which `command` describes. Also returns those that neap has no use for.
pub fn parse<T: FromArgMatches>(command: Command, arguments: &[String]) -> Result<(T, Foreign), Failure> {
    let matches = getopt::matches(foreign::add_to(command), arguments, BAD_OPTION)?;
    let options = T::from_arg_matches(&matches).map_err(Failure::bad_option)?;
    Ok((options, Foreign::among(&matches)))
}

/// The options that are given as variables. Each entry has a variable and its option, which ends in `=` if it takes a value.
pub fn from_variables(table: &[(&str, &str)]) -> Vec<String> {
    let mut arguments = Vec::new();
    for (variable, option) in table {
        let Some(value) = env::var(variable).ok().filter(|value| !value.is_empty()) else { continue };
        if option.ends_with('=') {
            arguments.push(format!("{option}{value}"));
        } else if value != "0" {
            arguments.push((*option).into());
        }
    }
    arguments
}
