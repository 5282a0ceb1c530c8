//! From the flags of `run` and `submit` to a job.

use std::{
    collections::BTreeMap,
    env,
    num::NonZeroU32,
    path::{self, Path, PathBuf},
    sync::Arc,
};

use clap::{Args, builder::BoolishValueParser};
use neap_messages::{
    Ask, ClassChoice, Code, Cpu, Indices, JobName, JobSpec, Launch, LinePage, Lines, Memory, Millis, NodeName,
    QueueName, Recovery, Refusal, TaskIndex, Token,
    resize::{ResizeSignal, SizeChange, SizeRange, Span},
};

use super::lines;
use crate::{args::Global, show};

#[derive(Args)]
pub struct JobArgs {
    /// The program and its arguments; no shell is involved
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<String>,

    /// Each task's memory: a limit like 512M, or an elastic range like 64M..4G; 256M.. has an open top
    #[arg(long, value_name = "M", default_value_t = SizeRange::default().mem(), allow_hyphen_values = true)]
    mem: Span<Memory>,
    /// Each task's CPU: a share like 2, 0.5 or 500m, or an elastic range like 0.5..4
    #[arg(long, value_name = "C", default_value_t = SizeRange::default().cpu(), allow_hyphen_values = true)]
    cpu: Span<Cpu>,
    /// Keep each task to its share, even when more CPU is idle
    #[arg(long)]
    cpu_cap: bool,
    /// guaranteed; opportunistic, which runs on unused room and may be evicted; or any, which is promoted when it can be
    #[arg(long, value_name = "K", default_value_t)]
    class: ClassChoice,
    /// Send this signal, like USR1, before a task shrinks and after it has grown; NEAP_SIZE_FILE holds the size
    #[arg(long, value_name = "SIGNAL")]
    on_resize: Option<ResizeSignal>,

    /// Run one task for each index, like 1-100, 1,5,9 or 0-99:10; it gets NEAP_INDEX
    #[arg(long, value_name = "INDICES", conflicts_with = "each_line")]
    array: Option<Indices>,
    /// Run one task for each line that is not blank; it gets NEAP_LINE. - is standard input
    #[arg(long, value_name = "FILE")]
    each_line: Option<PathBuf>,
    /// Run at most this many tasks at once
    #[arg(long, value_name = "N")]
    max_parallel: Option<NonZeroU32>,

    /// A name to use instead of the job's id
    #[arg(long)]
    name: Option<JobName>,
    /// The queue that the job is filed under
    #[arg(long, default_value_t)]
    queue: QueueName,
    /// Higher goes first
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    priority: i32,
    /// Run only on this node
    #[arg(long)]
    node: Option<NodeName>,

    /// Run a task that fails up to this many times more
    #[arg(long, value_name = "N", default_value_t = 0)]
    retries: u32,
    /// Run a task again when it was interrupted through no fault of its own; this spends no retry
    #[arg(long, value_name = "on|off", default_value = "on", value_parser = BoolishValueParser::new())]
    #[arg(action = clap::ArgAction::Set, hide_possible_values = true)]
    requeue: bool,
    /// Stop an attempt after this long, like 30s or 1h30m
    #[arg(long, value_name = "T")]
    time_limit: Option<Millis>,
    /// The time between SIGTERM and SIGKILL
    #[arg(long, value_name = "T", default_value_t = Launch::default_stop_timeout())]
    stop_timeout: Millis,

    /// Set a variable, or pass yours on; PATH and LANG always are
    #[arg(long, value_name = "K[=V]")]
    env: Vec<String>,
    /// Pass your whole environment on
    #[arg(long)]
    env_all: bool,
    /// The folder to run in [default: this one]
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    /// Write standard output to this file instead of the capped log; {job}, {index} and {attempt} expand
    #[arg(long, value_name = "PATH")]
    stdout: Option<PathBuf>,
    /// The same for standard error
    #[arg(long, value_name = "PATH")]
    stderr: Option<PathBuf>,
}

pub struct Prepared {
    pub spec: JobSpec,
    /// To upload first.
    pub pages: Vec<LinePage>,
}

impl JobArgs {
    pub fn is_array(&self) -> bool {
        self.array.is_some() || self.each_line.is_some()
    }

    pub fn prepare(&self, global: &Global, attached: bool) -> Result<Prepared, Refusal> {
        let (tasks, pages) = match &self.each_line {
            Some(file) => lines::read(file)?,
            None => (self.array.clone().unwrap_or(Indices::single(TaskIndex(0))), Vec::new()),
        };
        let firsts = pages.iter().map(|page| page.first).collect();
        let launch = Launch {
            command: self.command.clone(),
            env: self.environment()?,
            cwd: Some(absolute(self.cwd.as_deref().unwrap_or(".".as_ref()))?),
            stdout: self.stdout.as_deref().map(absolute).transpose()?,
            stderr: self.stderr.as_deref().map(absolute).transpose()?,
            lines: self.each_line.is_some().then(|| Lines { upload: Token::random(), pages: firsts }),
            time_limit: self.time_limit,
            stop_timeout: self.stop_timeout,
            cpu_cap: self.cpu_cap,
            on_resize: self.on_resize,
            attached,
        };
        // Another cluster's nodes may have folders that this machine lacks.
        if global.is_local() {
            check_folders(&launch)?;
        }
        let size =
            SizeRange::default().with(&SizeChange::new(Some(self.cpu), Some(self.mem)).in_class(Some(self.class)));
        let work =
            Ask { tasks, max_parallel: self.max_parallel, size, node: self.node.clone(), launch: Arc::new(launch) };
        work.validate()?;
        let recovery = Recovery { retries: self.retries, requeue: self.requeue };
        let spec =
            JobSpec { name: self.name.clone(), queue: self.queue.clone(), priority: self.priority, recovery, work };
        Ok(Prepared { spec, pages })
    }

    fn environment(&self) -> Result<BTreeMap<String, String>, Refusal> {
        let mut environment = BTreeMap::new();
        for (key, value) in env::vars_os().filter(|(key, _)| self.env_all || key == "PATH" || key == "LANG") {
            match key.to_str().zip(value.to_str()) {
                Some((key, value)) => _ = environment.insert(key.into(), value.into()),
                None => show::note(&format!("warning: the variable {key:?} is not UTF-8 text, and is left out")),
            }
        }
        for setting in &self.env {
            let (key, value) = match setting.split_once('=') {
                Some((key, value)) => (key, value.into()),
                None => (
                    setting.as_str(),
                    env::var(setting).map_err(|error| {
                        Code::Invalid
                            .because(format!("cannot pass {setting:?} on ({error}): write --env {setting}=VALUE"))
                    })?,
                ),
            };
            environment.insert(key.into(), value);
        }
        Ok(environment)
    }
}

fn absolute(path: &Path) -> Result<String, Refusal> {
    let absolute =
        path::absolute(path).map_err(|error| Code::Invalid.because(format!("cannot find {path:?}: {error}")))?;
    absolute
        .into_os_string()
        .into_string()
        .map_err(|path| Code::Invalid.because(format!("the path {path:?} is not UTF-8 text")))
}

fn check_folders(launch: &Launch) -> Result<(), Refusal> {
    let parents = [&launch.stdout, &launch.stderr].into_iter().flatten().filter_map(|file| Path::new(file).parent());
    let fixed = parents.filter(|folder| !folder.to_string_lossy().contains('{'));
    match launch.cwd.iter().map(Path::new).chain(fixed).find(|folder| !folder.is_dir()) {
        Some(missing) => {
            Err(Code::NotFound.because(format!("there is no folder {missing:?}: create it, or name another")))
        }
        None => Ok(()),
    }
}
