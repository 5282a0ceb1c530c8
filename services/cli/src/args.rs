//! The commands. Each command's arguments are defined beside its code.

use std::path::PathBuf;

use clap::{Parser, Subcommand};

use crate::{capacity, global::Global, jobs, operate, sharing, show, slurm};

/// Runs jobs in what is really free on your machines.
#[derive(Parser)]
#[command(name = "neap", version, after_help = "Start with:  neap up  &&  neap run -- echo hello")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

#[derive(Subcommand)]
pub enum Command {
    /// Start a private cluster on this machine
    Up(operate::UpArgs),
    /// Stop the local cluster and its tasks; its history and queue are kept
    Down,
    /// Run a command, stream its output, and exit as it did
    Run(jobs::RunArgs),
    /// Submit a job, and print its id
    Submit(jobs::JobArgs),
    /// Wait for jobs to end; succeed if they all did
    Wait(jobs::WaitArgs),
    /// List jobs, and why they wait
    Ps(show::PsArgs),
    /// Show a job and its tasks
    Status(show::StatusArgs),
    /// Print a task's output
    Logs(jobs::LogsArgs),
    /// Run a command, or a shell, inside a running task
    Exec(jobs::ExecArgs),
    /// Run a shell command in a member of this task's gang; MPI launchers call this in place of ssh
    #[command(hide = true)]
    RemoteShell(jobs::RemoteShellArgs),
    /// Cancel jobs or single tasks
    Cancel(jobs::CancelArgs),
    /// Run a job's failed tasks again, and bring back what was cancelled because of them
    Retry(jobs::RetryArgs),
    /// Send a signal to running tasks
    Signal(jobs::SignalArgs),
    /// Freeze running tasks, and keep waiting ones back
    Suspend(jobs::TasksArgs),
    /// Let suspended tasks go on
    #[command(alias = "resume")]
    Continue(jobs::TasksArgs),
    /// Stop running tasks, and run them again from the start
    Requeue(jobs::TasksArgs),
    /// Change a job's priority, time limit, queue or parallelism
    Update(jobs::UpdateArgs),
    /// Change the size of tasks, running or not
    Resize(jobs::ResizeArgs),
    /// List the memory that each kind of job has needed, or forget a kind
    Sizes(jobs::SizesArgs),
    /// Explain why a job waits, or why it ended
    Why(show::WhyArgs),
    /// List the nodes, with what they offer and use
    Nodes,
    /// Show or change one node
    #[command(subcommand)]
    Node(capacity::NodeCommand),
    /// Make room on this machine for another program
    Hold(capacity::HoldArgs),
    /// End a hold
    Release(capacity::ReleaseArgs),
    /// List the queues, with their share, use and demand
    Queues,
    /// Create, change or remove a queue
    #[command(subcommand)]
    Queue(sharing::QueueCommand),
    /// Show who has used how much CPU, memory and GPU time
    Usage(show::UsageArgs),
    /// List the named sizes
    Profiles,
    /// Name a size, or forget one
    #[command(subcommand)]
    Profile(sharing::ProfileCommand),
    /// Print what has happened in the cluster
    Events(show::EventsArgs),
    /// Watch the cluster, its busiest nodes and its jobs
    Top(show::TopArgs),
    /// Write the files for a cluster of several machines, and add or remove nodes and users
    #[command(subcommand)]
    Deploy(operate::DeployCommand),
    /// See how far an upgrade has got, or finish it
    #[command(subcommand)]
    Upgrade(operate::UpgradeCommand),
    /// Copy a running cluster's jobs, queues, events, inputs, sizes and usage into a file
    Backup(operate::BackupArgs),
    /// Bring a backup into an empty cluster
    Restore(operate::RestoreArgs),
    /// Check the connection, permissions, NATS, cgroups and clock, and say how to mend each
    Doctor(operate::DoctorArgs),
    /// Let Slurm's commands, and the tools that call them, run jobs here
    #[command(subcommand)]
    Slurm(slurm::SlurmCommand),
    /// Print shell variables that lead the `nats` command to this cluster
    NatsEnv,
    /// Print a script that completes neap's commands in a shell
    Completions { shell: clap_complete::Shell },
    /// Write a man page for each command into a folder
    #[command(hide = true)]
    ManPages { folder: PathBuf },
    /// Replay a workflow to see what sizing would gain, or a trace of use to see what opportunistic work would
    Simulate(operate::SimulateArgs),
    /// Load an empty cluster with simulated nodes and jobs, and measure how fast it places tasks
    Bench(operate::BenchArgs),
    /// Run one service against any NATS
    Serve(operate::ServeArgs),
}

impl Command {
    /// Whether the process lives on after the program that started it. It must then close the files that it inherited,
    /// or it would hold its caller's locks and pipes for good, and pass them on to every task.
    pub fn outlives_its_caller(&self) -> bool {
        match self {
            Self::Up(args) => args.supervise,
            Self::Serve(args) => args.is_new_keeper(),
            _ => false,
        }
    }

    /// Whether a task's own login, which has a user's rights, is enough for it.
    pub fn is_for_any_user(&self) -> bool {
        use Command::*;
        let is_about_jobs = matches!(self, Run(_) | Submit(_) | Wait(_) | Cancel(_) | Retry(_) | Resize(_));
        let steers_jobs = matches!(self, Exec(_) | Signal(_) | Suspend(_) | Continue(_) | Requeue(_) | Update(_));
        let shows_jobs = matches!(self, Ps(_) | Status(_) | Logs(_) | Why(_) | Events(_) | Top(_) | Sizes(_));
        let shows_cluster =
            matches!(self, Nodes | Node(capacity::NodeCommand::Show { .. }) | Queues | Usage(_) | Profiles | NatsEnv);
        matches!(self, RemoteShell(_)) || is_about_jobs || steers_jobs || shows_jobs || shows_cluster
    }

    /// Whether neap exits as the user's command did. Its own failures then all have one code, to tell them apart.
    pub fn passes_exit_code_on(&self) -> bool {
        match self {
            Self::Run(_) | Self::Exec(_) | Self::RemoteShell(_) => true,
            Self::Hold(args) => !args.command.is_empty(),
            _ => false,
        }
    }
}
