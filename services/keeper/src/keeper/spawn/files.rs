//! The files that a job names for a task's output.

use std::path::{Path, PathBuf};

use neap_messages::Attempt;
use rustix::fs::OFlags;

use super::{c_path, child::Step};
use crate::{fault::Fault, protocol::StartOrder};

const PLACEHOLDERS: [&str; 3] = ["{job}", "{index}", "{attempt}"];

/// The steps that connect the task's output to its files, if it has any.
///
/// A first attempt replaces both files, and a retry adds to them. After an interruption the `stdout` file is replaced
/// too, so that it holds no part of a result twice. Appending also lets both streams share one file.
pub fn output_steps(order: &StartOrder) -> Result<Vec<Step>, Fault> {
    let StartOrder { attempt, launch, is_rerun, .. } = order;
    let mut steps = Vec::new();
    for (pattern, stream) in [(&launch.stdout, libc::STDOUT_FILENO), (&launch.stderr, libc::STDERR_FILENO)] {
        let Some(pattern) = pattern else { continue };
        for folder in folders_to_make(pattern) {
            steps.push(Step::MakeFolder(c_path(&expand(&folder.to_string_lossy(), *attempt))?));
        }
        let mut flags = OFlags::WRONLY | OFlags::CREATE | OFlags::APPEND;
        if attempt.number == 1 || pattern.contains("{attempt}") || (*is_rerun && stream == libc::STDOUT_FILENO) {
            flags |= OFlags::TRUNC;
        }
        steps.push(Step::Open { path: c_path(&expand(pattern, *attempt))?, flags, stream });
    }
    Ok(steps)
}

/// The folders whose path has a placeholder, and which nobody could make beforehand, from the outermost in. The others
/// are not made: one that is missing may be a file system that this node has not mounted.
fn folders_to_make(pattern: &str) -> Vec<&Path> {
    let has_placeholder = |folder: &&Path| PLACEHOLDERS.iter().any(|name| folder.to_string_lossy().contains(name));
    let mut folders: Vec<&Path> = Path::new(pattern).ancestors().skip(1).take_while(has_placeholder).collect();
    folders.reverse();
    folders
}

fn expand(pattern: &str, attempt: Attempt) -> PathBuf {
    pattern
        .replace("{job}", &attempt.job.to_string())
        .replace("{index}", &attempt.index.to_string())
        .replace("{attempt}", &attempt.number.to_string())
        .into()
}
