//! The files that a job names for a task's output.

use std::{
    ffi::CStr,
    path::{Path, PathBuf},
};

use neap_messages::{Attempt, logs::folders_to_make};
use rustix::{
    fs::{FileType, Mode, OFlags, fchmod, lstat, open, unlink},
    io::Errno,
};

use super::{c_path, child::Step};
use crate::{fault::Fault, protocol::StartOrder};

/// The steps that connect the task's output to its files, if it has any.
///
/// A first attempt replaces both files, and a retry adds to them. After an interruption the `stdout` file is replaced
/// too, so that it holds no part of a result twice. Appending also lets both streams share one file.
pub fn output_steps(order: &StartOrder, working_folder: &Path) -> Result<Vec<Step>, Fault> {
    let StartOrder { attempt, launch, is_rerun, .. } = order;
    let mut steps = Vec::new();
    for (pattern, stream) in [(&launch.stdout, libc::STDOUT_FILENO), (&launch.stderr, libc::STDERR_FILENO)] {
        let Some(pattern) = pattern else { continue };
        for folder in folders_to_make(pattern, Some(working_folder)) {
            steps.push(Step::MakeFolder(c_path(&expand(&folder.to_string_lossy(), *attempt))?));
        }
        let path = c_path(&expand(pattern, *attempt))?;
        let mut flags = OFlags::WRONLY | OFlags::CREATE | OFlags::APPEND;
        if attempt.number == 1 || pattern.contains("{attempt}") {
            flags |= OFlags::TRUNC;
        } else if *is_rerun && stream == libc::STDOUT_FILENO {
            // On a node that is lost, the interrupted attempt may still be writing to the old file.
            steps.push(Step::RenewFile(path.clone()));
            flags |= OFlags::TRUNC;
        }
        steps.push(Step::Open { path, flags, stream });
    }
    Ok(steps)
}

/// Puts an empty file with the same permissions in the place of a regular one. Runs in the child.
pub fn renew(path: &CStr) -> Result<(), Errno> {
    let old = lstat(path)?;
    if FileType::from_raw_mode(old.st_mode).is_file() {
        unlink(path)?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mode = Mode::from_raw_mode(old.st_mode);
        fchmod(open(path, flags, mode)?, mode)?;
    }
    Ok(())
}

fn expand(pattern: &str, attempt: Attempt) -> PathBuf {
    pattern
        .replace("{job}", &attempt.job.to_string())
        .replace("{index}", &attempt.index.to_string())
        .replace("{attempt}", &attempt.number.to_string())
        .into()
}
