//! Bringing an existing deployment's units, installers and NATS permissions up to this version of neap.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use super::{
    folders::{self, Kind},
    plan::Plan,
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

/// Writes the files that are missing from a host's folder, and the templates and accounts that differ.
pub fn rewrite(dir: &Path, plan: &Plan) -> Result<Changes, Error> {
    let copies = unused_folder_for_copies(dir);
    let mut changes = Changes::default();
    for file in folders::for_machines(plan)? {
        let path = dir.join(&file.path);
        match fs::read(&path) {
            Ok(_) if matches!(file.kind, Kind::Setting | Kind::Credentials) => continue,
            Ok(present) if present == file.text.as_bytes() => continue,
            Ok(_) => {
                keep_copy(&path, &copies.join(&file.path))?;
                changes.replaced_in = Some(copies.clone());
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(Error::io("read", &path)(error)),
        }
        file.write(dir)?;
        changes.changed.push(file.path);
    }
    Ok(changes)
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
