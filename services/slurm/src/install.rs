//! `neap slurm install`: the links that stand in for Slurm's commands.

use std::{
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use neap_messages::{Code, Refusal};

use crate::COMMANDS;

/// Links each of [`COMMANDS`] in `folder` to `program`, and returns the links. It replaces only links that it could have
/// made itself, so a real Slurm is never harmed.
pub fn install(folder: &Path, program: &Path) -> Result<Vec<PathBuf>, Refusal> {
    let cannot = |path: &Path, error: io::Error| Code::Invalid.because(format!("cannot create {path:?}: {error}"));
    let links: Vec<PathBuf> = COMMANDS.iter().map(|command| folder.join(command)).collect();
    for link in &links {
        let is_neaps = fs::read_link(link).is_ok_and(|target| target.file_name() == program.file_name());
        if link.symlink_metadata().is_ok() && !is_neaps {
            let problem = format!("{link:?} exists, and is no link to neap: remove it, or choose another folder");
            return Err(Code::Conflict.because(problem));
        }
    }
    fs::create_dir_all(folder).map_err(|error| cannot(folder, error))?;
    for link in &links {
        // A pipeline that is running never finds the command missing.
        let new = tempfile::Builder::new().make_in(folder, |path| symlink(program, path));
        new.and_then(|new| Ok(new.persist(link)?)).map_err(|error| cannot(link, error))?;
    }
    Ok(links)
}
