//! `neap slurm`, and neap's program under the names of Slurm's commands.

use std::{
    env,
    ffi::OsString,
    path::{Path, PathBuf},
};

use clap::Subcommand;
use serde_json::json;

use crate::{
    failure::{Outcome, exit},
    global::Global,
    print,
};

#[derive(Subcommand)]
pub enum SlurmCommand {
    /// Link sbatch, srun, squeue, sacct, scancel, sinfo, scontrol and sacctmgr into a folder
    Install { folder: PathBuf },
}

/// Runs a command of `neap_slurm`, if this process was started through one of its links, or as `neap slurm COMMAND`.
/// Those commands read their arguments by Slurm's rules.
pub fn run_if_called() -> Option<u8> {
    let words: Vec<OsString> = env::args_os().collect();
    let link = Path::new(words.first()?).file_name()?.to_str()?;
    if neap_slurm::COMMANDS.contains(&link) {
        return Some(neap_slurm::run(link, words[1..].to_vec()));
    }
    let [_, group, command, arguments @ ..] = &words[..] else { return None };
    let command = command.to_str()?;
    let is_own = SlurmCommand::has_subcommand(command) || command == "help" || command.starts_with('-');
    if group == "slurm" && !is_own { Some(neap_slurm::run(command, arguments.to_vec())) } else { None }
}

pub fn slurm(global: &Global, SlurmCommand::Install { folder }: &SlurmCommand) -> Outcome {
    let links = neap_slurm::install(folder, &neap_ops::this_program()?)?;
    if global.json {
        print::json(&json!({ "links": links.iter().map(|link| link.to_string_lossy()).collect::<Vec<_>>() }));
    } else {
        let commands = neap_slurm::COMMANDS.join(", ");
        print::line(&format!(
            "linked {commands} in {}: put that folder on your PATH",
            print::plain(&folder.to_string_lossy())
        ));
    }
    Ok(exit::DONE)
}
