//! Numbering what is written, so that `install.sh` can refuse a folder that is older than what its host has.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use super::{
    folders::{DeployedFile, Kind},
    nats,
};
use crate::{
    error::Error,
    private::{make_private, write_private},
};

/// The deployment's folder has such a file with the latest revision, and each host's folder has one with its own.
const FILE: &str = "revision";
/// The accounts are also installed without their folder, so their first line has the revision too.
const HEADER: &str = "# Revision ";

/// Writes files below a deployment's folder, all as one revision.
pub struct Revision<'a> {
    dir: &'a Path,
    number: u64,
    stamped: BTreeSet<PathBuf>,
}

impl<'a> Revision<'a> {
    /// The number is the time in UTC, like 20270131235959, so that a deployment which was made anew is later than the one
    /// that it replaces. It rises even if the clock does not.
    pub fn next(dir: &'a Path) -> Self {
        let last = fs::read_to_string(dir.join(FILE)).ok().and_then(|text| text.trim().parse::<u64>().ok());
        let now = jiff::Timestamp::now().strftime("%Y%m%d%H%M%S").to_string().parse().unwrap_or(0);
        Self { dir, number: last.map_or(now, |last| now.max(last.saturating_add(1))), stamped: BTreeSet::new() }
    }

    /// The folder is stamped first. If the file then cannot be written, the next try still finds it out of date.
    pub fn write(&mut self, file: &DeployedFile) -> Result<(), Error> {
        self.stamp(Path::new(""))?;
        if let Some(folder) = file.path.parent().filter(|folder| folder.starts_with("hosts")) {
            self.stamp(folder)?;
        }
        if file.kind == Kind::Accounts && file.path.ends_with(nats::ACCOUNTS) {
            return file.write(self.dir, &format!("{HEADER}{}\n", self.number));
        }
        file.write(self.dir, "")
    }

    fn stamp(&mut self, folder: &Path) -> Result<(), Error> {
        if self.stamped.insert(folder.into()) {
            make_private(&self.dir.join(folder))?;
            write_private(&self.dir.join(folder).join(FILE), &format!("{}\n", self.number))?;
        }
        Ok(())
    }
}

/// Whether the file is there with this text, whatever its revision.
pub fn is_current(dir: &Path, file: &DeployedFile) -> bool {
    let Ok(present) = fs::read_to_string(dir.join(&file.path)) else { return false };
    match present.strip_prefix(HEADER).and_then(|rest| rest.split_once('\n')) {
        Some((_, text)) => text == file.text,
        None => present == file.text,
    }
}

/// Whether any copy of the accounts is out of date. Then all are written, so that they have one revision.
pub fn accounts_have_changed(dir: &Path, files: &[DeployedFile]) -> bool {
    files.iter().any(|file| file.kind == Kind::Accounts && !is_current(dir, file))
}
