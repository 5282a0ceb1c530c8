//! Bringing an existing deployment's units, installers and NATS permissions up to this version of neap.

use std::{
    collections::BTreeSet,
    fs, io,
    path::{Path, PathBuf},
};

use super::{
    folders::{self, DeployedFile, Kind},
    nats, nsc,
    plan::Plan,
    revision::{Revision, accounts_have_changed, is_current},
};
use crate::{error::Error, private::make_private};

/// What a refresh has done.
#[derive(Default)]
pub struct Changes {
    /// The files that were written, relative to the deployment's folder.
    pub changed: Vec<PathBuf>,
    /// The folder that has a copy of each file that was replaced, since an operator may have edited it.
    pub replaced_in: Option<PathBuf>,
}

impl Changes {
    pub(super) fn include_accounts(&self) -> bool {
        self.changed.iter().any(|path| path.ends_with(nats::ACCOUNTS) || path.ends_with(nsc::SCRIPT))
    }

    pub(super) fn hosts_with_new_units(&self) -> BTreeSet<&str> {
        let is_unit = |path: &&PathBuf| path.extension().is_some_and(|kind| kind == "service" || kind == "slice");
        self.changed.iter().filter(is_unit).filter_map(|unit| unit.parent()?.file_name()?.to_str()).collect()
    }
}

/// Writes the files that are missing from a host's folder, and the templates and accounts that differ.
pub fn rewrite(dir: &Path, plan: &Plan) -> Result<Changes, Error> {
    let copies = unused_folder_for_copies(dir);
    let mut changes = Changes::default();
    let mut files = folders::for_machines(dir, plan)?;
    if !accounts_have_changed(dir, &files) {
        files.retain(|file| file.kind != Kind::Accounts);
    }
    let mut revision = Revision::next(dir);
    // The accounts come last, so that after an interrupted refresh the next one still says to reload NATS.
    files.sort_by_key(|file| file.kind == Kind::Accounts);
    for file in files {
        if let Err(error) = rewrite_file(dir, file, &copies, &mut revision, &mut changes) {
            return Err(with_progress(error, &changes));
        }
    }
    Ok(changes)
}

fn rewrite_file(
    dir: &Path,
    file: DeployedFile,
    copies: &Path,
    revision: &mut Revision,
    changes: &mut Changes,
) -> Result<(), Error> {
    let path = dir.join(&file.path);
    match fs::read(&path) {
        Ok(_) if matches!(file.kind, Kind::Setting | Kind::Certificate | Kind::Credentials) => return Ok(()),
        Ok(present) if file.kind == Kind::Template && present == file.text.as_bytes() => return Ok(()),
        // This copy of the accounts only gets the revision of the others.
        Ok(_) if is_current(dir, &file) => {}
        Ok(_) => {
            keep_copy(&path, &copies.join(&file.path))?;
            changes.replaced_in = Some(copies.into());
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        Err(error) => return Err(Error::io("read", &path)(error)),
    }
    revision.write(&file)?;
    changes.changed.push(file.path);
    Ok(())
}

/// The next refresh will not mention the files that this one has replaced, so its error has to.
fn with_progress(error: Error, changes: &Changes) -> Error {
    let Some(copies) = &changes.replaced_in else { return error };
    Error::broken(format!(
        "{error}; the files that were replaced until then are in {}, and their hosts need the new ones too",
        copies.display()
    ))
}

/// Each refresh has a numbered folder of its own, so none overwrites the copies of an earlier one.
fn unused_folder_for_copies(dir: &Path) -> PathBuf {
    let mut folders = (1u64..).map(|number| dir.join(format!("replaced/{number}")));
    folders.find(|folder| !folder.exists()).expect("there are more numbers than folders")
}

fn keep_copy(original: &Path, copy: &Path) -> Result<(), Error> {
    if let Some(folder) = copy.parent() {
        make_private(folder)?;
    }
    fs::copy(original, copy).map_err(Error::io("write", copy))?;
    Ok(())
}
