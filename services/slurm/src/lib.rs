//! Slurm's commands, for a neap cluster. They are a client like any other, and the rest of neap knows nothing of them.
//!
//! | module | its job |
//! |---|---|
//! | `commands` | One module for each of Slurm's commands: its arguments, and what it prints |
//! | `options` | The options that `sbatch` and `srun` share, and `#SBATCH` lines |
//! | `submit` | From those options to a neap job, which keeps a [`request`] for all that neap has no field for |
//! | `records` | From neap's jobs and tasks back to Slurm's jobs and states |
//! | `job` | What runs inside a job: its first process, and its `SLURM_*` variables |
//! | `step` | `srun` inside a job: placing tasks on its nodes, running them, and PMI |
//! | `syntax` | Slurm's spellings of times, sizes, ids, lists of hosts, file names and output formats |

mod cluster;
mod commands;
mod failure;
mod install;
mod job;
mod options;
mod pause;
mod print;
mod records;
mod request;
mod signals;
mod step;
mod submit;
mod syntax;

use std::ffi::OsString;

use tokio::{runtime, task::LocalSet};

use crate::failure::{Failure, Outcome};
pub use crate::install::install;

/// The names under which neap's program behaves as one of Slurm's.
pub const COMMANDS: [&str; 8] = ["sacct", "sacctmgr", "sbatch", "scancel", "scontrol", "sinfo", "squeue", "srun"];

/// Runs one of [`COMMANDS`], or one of the commands that those start inside a job. Returns its exit code.
pub fn run(command: &str, arguments: Vec<OsString>) -> u8 {
    print::speak_as(match command {
        job::ONLY_STEP | job::EXTRA_STEP | job::TASKS => "srun",
        _ if COMMANDS.contains(&command) => command,
        _ => "neap slurm",
    });
    block_on(command, arguments).unwrap_or_else(|failure| {
        print::error(&failure.message);
        failure.exit
    })
}

fn block_on(command: &str, arguments: Vec<OsString>) -> Outcome {
    let mut words = Vec::new();
    for argument in arguments {
        words.push(argument.into_string().map_err(|word| Failure::new(format!("{word:?} is not UTF-8 text")))?);
    }
    let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = LocalSet::new().block_on(&runtime, dispatch(command, &words));
    // Dropping the runtime would wait for a thread that is blocked on standard input.
    runtime.shutdown_background();
    outcome
}

async fn dispatch(command: &str, arguments: &[String]) -> Outcome {
    match command {
        "sacct" => commands::sacct::run(arguments).await,
        "sacctmgr" => commands::sacctmgr::run(arguments).await,
        "sbatch" => commands::sbatch::run(arguments).await,
        "scancel" => commands::scancel::run(arguments).await,
        "scontrol" => commands::scontrol::run(arguments).await,
        "sinfo" => commands::sinfo::run(arguments).await,
        "squeue" => commands::squeue::run(arguments).await,
        "srun" => commands::srun::run(arguments).await,
        job::BATCH => job::first_process::run_script(arguments).await,
        job::HOLD => job::first_process::hold_for_step().await,
        job::SIGNAL => job::signal::deliver(arguments),
        job::ONLY_STEP => step::run_as_only_step(arguments).await,
        job::EXTRA_STEP => step::run_as_extra_step(arguments).await,
        job::TASKS => step::agent::serve_standard_streams().await,
        _ => Err(Failure::new(format!("{command:?} is not `install`, nor one of {}", COMMANDS.join(", ")))),
    }
}
