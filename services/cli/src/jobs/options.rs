//! The flags of `run` and `submit`, which are also the keys of a job file.

use std::{num::NonZeroU32, path::PathBuf};

use clap::{Args, ValueHint, builder::BoolishValueParser};
use neap_messages::{
    Indices, JobName, JobRef, KindName, Label, Millis, NodeName, OnNodeLost, ProfileName, QueueName, Timestamp,
    control::Warn, resize::ResizeSignal, upgrade::Capability,
};

use super::{gang::GangArgs, image::ImageArgs};
use crate::flags::{SizeArgs, pair::Pair, time};

#[derive(Args)]
pub struct JobArgs {
    /// A TOML job file, whose keys are these options; flags override them
    #[arg(value_name = "FILE.toml", required_unless_present_any = ["command", "image"])]
    pub file: Vec<String>,
    /// The program and its arguments; no shell is involved
    #[arg(last = true, value_name = "CMD")]
    pub command: Vec<String>,
    /// Pass standard input on: as it comes, to the one task of `run`; otherwise whole, to each task
    #[arg(short = 'i', long)]
    pub stdin: bool,
    #[command(flatten)]
    pub options: JobOptions,
}

#[derive(Args, Clone)]
pub struct JobOptions {
    #[command(flatten)]
    pub size: SizeArgs,
    /// A named size to start from; `neap profiles` lists them
    #[arg(long, value_name = "NAME")]
    pub profile: Option<ProfileName>,
    /// Start each task with the memory that your other tasks of this kind have needed [default: the name, or the program]
    #[arg(long, value_name = "KEY")]
    pub kind: Option<KindName>,
    /// Keep each task to its share, even when more CPU is idle
    #[arg(long)]
    pub cpu_cap: bool,
    /// Send this signal, like USR1, before a task shrinks and after it has grown; NEAP_SIZE_FILE holds the size
    #[arg(long, value_name = "SIGNAL")]
    pub on_resize: Option<ResizeSignal>,

    /// Run one task for each index, like 1-100, 1,5,9 or 0-99:10; it gets NEAP_INDEX
    #[arg(long, value_name = "INDICES", conflicts_with = "each_line")]
    pub array: Option<Indices>,
    /// Run one task for each line that is not blank; it gets NEAP_LINE. - is standard input
    #[arg(long, value_name = "FILE")]
    pub each_line: Option<PathBuf>,
    /// Run at most this many tasks at once
    #[arg(long, value_name = "N")]
    pub max_parallel: Option<NonZeroU32>,
    #[command(flatten)]
    pub gang: GangArgs,

    /// A name to use instead of the job's id
    #[arg(long)]
    pub name: Option<JobName>,
    /// The queue whose share it uses [default: default]
    #[arg(long)]
    pub queue: Option<QueueName>,
    /// Among your jobs in that queue, higher goes first [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub priority: Option<i32>,
    /// Start once this job has succeeded, and be cancelled if it does not
    #[arg(long, value_name = "JOB")]
    pub after: Vec<JobRef>,
    /// Start once this job has ended, however it did
    #[arg(long, value_name = "JOB")]
    pub after_any: Vec<JobRef>,
    /// Start once this job has failed or been cancelled, and be cancelled if it succeeds
    #[arg(long, value_name = "JOB")]
    pub after_failure: Vec<JobRef>,
    /// Start each task once the task with its index has succeeded in this job, and cancel it if that does not
    #[arg(long, value_name = "JOB")]
    pub after_each: Vec<JobRef>,
    /// Start no earlier than this long from now (2h), or than this time (22:00, 2030-01-31)
    #[arg(long, value_name = "T", value_parser = time::future)]
    pub not_before: Option<Timestamp>,
    /// Start nothing until `neap continue`
    #[arg(long)]
    pub suspended: bool,
    /// Run only on this node
    #[arg(long)]
    pub node: Option<NodeName>,
    /// Run only on nodes that have this label
    #[arg(long, value_name = "K=V")]
    pub node_label: Vec<Pair<Label, Label>>,
    /// Run only on nodes that have this capability, like keeper-handover; `neap node show` lists a node's
    #[arg(long, value_name = "CAPABILITY")]
    pub require: Vec<Capability>,

    /// Run a task that fails up to this many times more [default: 0]
    #[arg(long, value_name = "N")]
    pub retries: Option<u32>,
    /// Run a task again when it was interrupted through no fault of its own; this spends no retry. With off, the top of a range of memory is a promise [default: on]
    #[arg(long, value_name = "on|off", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub requeue: Option<bool>,
    /// Make the top of a range of memory a promise, also with --requeue on
    #[arg(long)]
    pub promise_top: bool,
    /// Start a task again whenever it ends, with back-off, until it is cancelled
    #[arg(long)]
    pub service: bool,
    /// keep lets a task run on while its node is cut off; stop kills it then, so that two attempts never overlap [default: keep]
    #[arg(long, value_name = "keep|stop")]
    pub on_node_lost: Option<OnNodeLost>,
    /// Stop an attempt after this long, like 30s or 1h30m
    #[arg(long, value_name = "T")]
    pub time_limit: Option<Millis>,
    /// Send each task's first process this signal so long before a time limit or a preemption, like USR1@30s
    #[arg(long, value_name = "SIGNAL@T")]
    pub warn: Option<Warn>,
    /// The time between SIGTERM and SIGKILL; a node that wants the room back may shorten it [default: 10s]
    #[arg(long, value_name = "T")]
    pub stop_timeout: Option<Millis>,

    /// Set a variable, or pass yours on; PATH, TZ and the locale always are
    #[arg(long, value_name = "K[=V]")]
    pub env: Vec<String>,
    /// Pass your whole environment on
    #[arg(long)]
    pub env_all: bool,
    /// The folder to run in [default: this one]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, conflicts_with = "ship")]
    pub cwd: Option<PathBuf>,
    #[command(flatten)]
    pub image: ImageArgs,
    /// Send a file or folder along; each task runs in a private folder that holds a copy
    #[arg(long, value_name = "PATH")]
    pub ship: Vec<PathBuf>,
    /// Give each task an empty /dev/shm of its own, which goes when the task ends
    #[arg(long)]
    pub private_shm: bool,
    /// Give each task an empty folder, named by TMPDIR and NEAP_SCRATCH, which goes when the task ends
    #[arg(long)]
    pub scratch: bool,
    /// Write standard output to this file instead of the capped log; {job}, {index} and {attempt} expand
    #[arg(long, value_name = "PATH")]
    pub stdout: Option<PathBuf>,
    /// The same for standard error
    #[arg(long, value_name = "PATH")]
    pub stderr: Option<PathBuf>,

    /// CMD is the job's master, which asks for further tasks; it gets NEAP_URL and NEAP_CREDS
    #[arg(long)]
    pub master: bool,
    /// End the job if its master has attached, and then stays away for this long [default: 1m]
    #[arg(long, value_name = "T")]
    pub master_timeout: Option<Millis>,
}

impl JobOptions {
    /// Returns these flags, with a job file's options where a flag is not given. Tables are merged key by key. A flag also
    /// overrides an option in the file that conflicts with it.
    pub fn over(self, mut file: Self) -> Self {
        if self.array.is_some() || self.each_line.is_some() {
            file.array = None;
            file.each_line = None;
        }
        if self.cwd.is_some() || !self.ship.is_empty() {
            file.cwd = None;
            file.ship.clear();
        }
        Self {
            size: self.size.over(file.size),
            profile: self.profile.or(file.profile),
            kind: self.kind.or(file.kind),
            cpu_cap: self.cpu_cap || file.cpu_cap,
            on_resize: self.on_resize.or(file.on_resize),
            array: self.array.or(file.array),
            each_line: self.each_line.or(file.each_line),
            max_parallel: self.max_parallel.or(file.max_parallel),
            gang: self.gang.over(file.gang),
            name: self.name.or(file.name),
            queue: self.queue.or(file.queue),
            priority: self.priority.or(file.priority),
            after: unless_empty(self.after, file.after),
            after_any: unless_empty(self.after_any, file.after_any),
            after_failure: unless_empty(self.after_failure, file.after_failure),
            after_each: unless_empty(self.after_each, file.after_each),
            not_before: self.not_before.or(file.not_before),
            suspended: self.suspended || file.suspended,
            warn: self.warn.or(file.warn),
            node: self.node.or(file.node),
            node_label: [file.node_label, self.node_label].concat(),
            require: [file.require, self.require].concat(),
            retries: self.retries.or(file.retries),
            requeue: self.requeue.or(file.requeue),
            promise_top: self.promise_top || file.promise_top,
            service: self.service || file.service,
            on_node_lost: self.on_node_lost.or(file.on_node_lost),
            time_limit: self.time_limit.or(file.time_limit),
            stop_timeout: self.stop_timeout.or(file.stop_timeout),
            env: [file.env, self.env].concat(),
            env_all: self.env_all || file.env_all,
            cwd: self.cwd.or(file.cwd),
            image: self.image.over(file.image),
            ship: [file.ship, self.ship].concat(),
            private_shm: self.private_shm || file.private_shm,
            scratch: self.scratch || file.scratch,
            stdout: self.stdout.or(file.stdout),
            stderr: self.stderr.or(file.stderr),
            master: self.master || file.master,
            master_timeout: self.master_timeout.or(file.master_timeout),
        }
    }
}

fn unless_empty<T>(flags: Vec<T>, file: Vec<T>) -> Vec<T> {
    if flags.is_empty() { file } else { flags }
}
