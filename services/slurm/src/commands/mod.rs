//! Slurm's commands.

pub mod sacct;
pub mod sacctmgr;
pub mod sbatch;
pub mod scancel;
pub mod scontrol;
pub mod sinfo;
pub mod squeue;
pub mod srun;

/// What Slurm prints for a text that is not set.
const NULL: &str = "(null)";

fn or_null(text: Option<&String>) -> String {
    text.map_or(NULL, String::as_str).into()
}
