//! A job as its own processes see it.
//!
//! neap starts a job's first process as `neap slurm COMMAND`, and so are the processes that `srun` and `scancel` start in it.
//! Jobs outlive upgrades, so the names of those commands, and their arguments, must stay as they are.

pub mod first_process;
pub mod folder;
mod launchers;
pub mod signal;
mod status;

use std::{env, ffi::OsString, str::FromStr};

use neap_client::{Client, Patience, RemoteProcess, console::Wanted};
use neap_messages::{Attempt, Code, Indices, JobId, State, TaskIndex, admin::TaskFilter, view::TaskView};

use self::folder::Folder;
pub use self::status::Status;
use crate::{
    cluster,
    failure::Failure,
    pause::Pause,
    request::{self, Request},
    syntax::{file_pattern::Values, hostlist, job_id::Selection},
};

/// The first process of a job of `sbatch`.
pub const BATCH: &str = "run-script";
/// The first process of a job of `srun`.
pub const HOLD: &str = "hold";
/// The step for which `srun` has made the job.
pub const ONLY_STEP: &str = "only-step";
/// A step of `srun --jobid`.
pub const EXTRA_STEP: &str = "extra-step";
/// Runs a step's tasks on a node other than that of its `srun`.
pub const TASKS: &str = "run-tasks";
/// Delivers a signal of `scancel`.
pub const SIGNAL: &str = "signal";

pub const THREADS: &str = "OMP_NUM_THREADS";
/// Holds the value of [`THREADS`], if that was not set by the user.
pub const DEFAULT_THREADS: &str = "NEAP_SLURM_THREADS";

/// The command line for one of the commands above. As with Slurm, the program must be at the same path on every node.
pub fn own_command(name: &str, arguments: &[String]) -> Result<Vec<String>, Failure> {
    let program = env::current_exe().map_err(|error| Failure::cannot("find neap's own program", error))?;
    // The kernel adds this to the path of a program that has been upgraded since it started.
    let program = program.to_string_lossy().trim_end_matches(" (deleted)").to_owned();
    Ok([&[program, "slurm".into(), name.into()], arguments].concat())
}

/// Starts a command in a running task. It waits while the task is paused, or its node runs too many commands.
pub async fn exec(
    client: &Client,
    attempt: Attempt,
    command: Vec<String>,
    wanted: Wanted,
) -> Result<RemoteProcess, Failure> {
    let mut pause = Pause::default();
    loop {
        let refusal = match client.exec(attempt, command.clone(), wanted.live_input(), wanted.term()).await {
            Ok(process) => return Ok(process),
            Err(refusal) => refusal,
        };
        let filter = TaskFilter { tasks: Some(Indices::single(attempt.index)), ..TaskFilter::default() };
        let task = client.tasks(attempt.job, filter).await?.tasks.pop();
        let will_go_on =
            task.is_some_and(|task| task.state == State::Running && task.attempt == attempt.number && !task.suspended);
        if !will_go_on || !matches!(refusal.code, Code::OverLimit | Code::Conflict) {
            return Err(refusal.into());
        }
        pause.take().await;
    }
}

/// One of a job's nodes, and the task that holds its room there.
pub struct Member {
    pub node: String,
    pub attempt: Attempt,
}

pub struct Job {
    pub request: Request,
    pub members: Vec<Member>,
    /// The position of the member that this process is in.
    pub here: usize,
    pub folder: Folder,
    /// Only a job of several nodes needs the cluster.
    pub client: Option<Client>,
}

impl Job {
    /// The job that this process is in, if that was submitted through Slurm's commands.
    pub async fn current() -> Result<Option<Self>, Failure> {
        let (Ok(json), Some(folder)) = (env::var(request::VARIABLE), Folder::of_this_task()) else { return Ok(None) };
        let request: Request = serde_json::from_str(&json)
            .map_err(|error| Failure::cannot(format!("read {}", request::VARIABLE), error))?;
        let attempt = Attempt {
            job: JobId(variable("NEAP_JOB")?),
            index: TaskIndex(variable("NEAP_INDEX")?),
            number: variable("NEAP_ATTEMPT")?,
        };
        let mut job = Self {
            members: vec![Member { node: variable("NEAP_NODE")?, attempt }],
            here: 0,
            request,
            folder,
            client: None,
        };
        if job.request.layout.nodes > 1 {
            let client = cluster::connect().await?.with_patience(Patience::OUTAGE);
            job.members = running_members(&client, attempt.job).await?;
            job.here = variable("NEAP_RANK")?;
            job.client = Some(client);
        }
        Ok(Some(job))
    }

    /// For the commands that neap starts inside a job.
    pub async fn expected() -> Result<Self, Failure> {
        let job = Self::current()
            .await?
            .ok_or_else(|| Failure::new("this command is only for the jobs of sbatch and srun"))?;
        job.folder.note_parent_as_keeper()?;
        Ok(job)
    }

    fn id(&self) -> JobId {
        self.members[0].attempt.job
    }

    fn array_index(&self) -> Option<TaskIndex> {
        if self.request.is_array { Some(self.members[0].attempt.index) } else { None }
    }

    pub fn plain_id(&self) -> u64 {
        self.request.plain_id(self.id(), self.array_index())
    }

    pub fn is(&self, named: &Selection) -> bool {
        let names_this_task = |tasks: &Indices| tasks.contains(self.members[0].attempt.index);
        named.job == self.id() && named.tasks.as_ref().is_none_or(names_this_task)
    }

    /// What the batch script's file names are made from.
    pub fn pattern_values(&self) -> Values<'_> {
        Values {
            job: self.id(),
            array_index: self.array_index(),
            plain_id: self.plain_id(),
            name: &self.request.name,
            user: &self.request.user,
            node: &self.members[self.here].node,
            ..Values::default()
        }
    }

    /// This process's environment, with the variables that could not be known at the job's submission.
    pub fn environment(&self) -> Vec<(OsString, OsString)> {
        let id = self.plain_id().to_string();
        let nodes = hostlist::compress(&self.members.iter().map(|member| &member.node).collect::<Vec<_>>());
        let mut variables = vec![
            ("SLURM_JOB_ID", id.clone()),
            ("SLURM_JOBID", id),
            ("SLURM_JOB_NODELIST", nodes.clone()),
            ("SLURM_NODELIST", nodes),
            ("SLURM_JOB_USER", cluster::own_account()),
            ("SLURM_JOB_UID", rustix::process::geteuid().as_raw().to_string()),
            ("SLURM_JOB_GID", rustix::process::getegid().as_raw().to_string()),
            ("SLURMD_NODENAME", self.members[self.here].node.clone()),
        ];
        if let Some(index) = self.array_index() {
            variables
                .extend([("SLURM_ARRAY_JOB_ID", self.id().to_string()), ("SLURM_ARRAY_TASK_ID", index.to_string())]);
        }
        let restarts = self.members[0].attempt.number.saturating_sub(1);
        if restarts > 0 {
            variables.push(("SLURM_RESTART_COUNT", restarts.to_string()));
        }
        if self.request.layout.gpus_per_node > 0 {
            variables.extend(env::var("CUDA_VISIBLE_DEVICES").ok().map(|devices| ("SLURM_JOB_GPUS", devices)));
        }
        for (name, default) in launchers::defaults() {
            variables.push((name, env::var(name).unwrap_or(default.into())));
        }
        let inherited = env::vars_os().filter(|(name, value)| !launchers::is_for_gang(name, value));
        inherited.chain(variables.into_iter().map(|(name, value)| (name.into(), value.into()))).collect()
    }
}

fn variable<T: FromStr>(name: &str) -> Result<T, Failure> {
    let value = env::var(name).ok().and_then(|value| value.parse().ok());
    value.ok_or_else(|| Failure::new(format!("{name} is not set, and Slurm's commands need it inside a job")))
}

/// A gang's members are told to start together, so one that is not running yet mostly is a moment later.
async fn running_members(client: &Client, job: JobId) -> Result<Vec<Member>, Failure> {
    let mut pause = Pause::default();
    loop {
        let tasks = client.tasks(job, TaskFilter::default()).await?.tasks;
        if tasks.iter().any(|task| task.endpoint.is_none()) {
            return Err(Failure::new(format!("job {job} is being stopped")));
        }
        if tasks.iter().all(|task| task.state == State::Running) {
            let member = |task: &TaskView| Member {
                node: task.node.as_ref().map(ToString::to_string).unwrap_or_default(),
                attempt: Attempt { job, index: task.index, number: task.attempt },
            };
            return Ok(tasks.iter().map(member).collect());
        }
        pause.take().await;
    }
}
