//! Standard input of `run` and `submit`, which a job gets only with `-i`.

use std::{
    fs::{self, File},
    io::{self, IsTerminal, Read},
    os::unix::process::parent_id,
};

use neap_messages::{Code, Memory, limits, upgrade::JobOptions};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{FileType, fstat, tell},
};
use tempfile::TempDir;

use crate::{failure::Failure, print};

/// Reads standard input to its end, into the file [`JobOptions::STDIN_FILE`] in a new folder.
pub fn save() -> Result<TempDir, Failure> {
    if io::stdin().is_terminal() {
        print::note("the job is submitted once its input has ended: type it, and then Ctrl-D");
    }
    let cannot_save = |error: io::Error| Failure::broken(format!("cannot keep a copy of standard input: {error}"));
    let folder = tempfile::tempdir().map_err(cannot_save)?;
    let mut file = File::create(folder.path().join(JobOptions::STDIN_FILE)).map_err(cannot_save)?;
    let limit = limits::SHIPMENT_BYTES as u64;
    if io::copy(&mut io::stdin().take(limit), &mut file).map_err(cannot_save)? == limit {
        return Err(Code::TooLarge
            .because(format!("standard input must be less than {}: pass a file's path", Memory(limit)))
            .into());
    }
    Ok(folder)
}

/// Warns if standard input was plainly meant for `reader`, such as "the job". It reads none of it, since it may be that of a `while read` loop.
pub fn warn_if_ignored(reader: &str) {
    if is_meant_for_job() {
        print::warning(&format!(
            "{reader} does not get standard input: add -i to pass it on, or </dev/null if it is not for {reader}"
        ));
    }
}

/// Whether something else reads standard input too: a part of the file has been read, or the pipe is the parent's input.
pub fn is_shared() -> bool {
    if let Ok(offset) = tell(io::stdin()) {
        return offset > 0;
    }
    let Ok(parents) = fs::read_link(format!("/proc/{}/fd/0", parent_id())) else { return true };
    fs::read_link("/proc/self/fd/0").is_ok_and(|own| own == parents)
}

fn is_meant_for_job() -> bool {
    let Ok(input) = fstat(io::stdin()) else { return false };
    let has_unread_bytes = || rustix::io::ioctl_fionread(io::stdin()).is_ok_and(|bytes| bytes > 0);
    match FileType::from_raw_mode(input.st_mode) {
        FileType::RegularFile | FileType::Socket => has_unread_bytes(),
        FileType::Fifo => has_unread_bytes() || is_piped_from_sibling(),
        _ => false,
    }
}

/// A shell keeps neither end of a pipe between two commands. The empty pipes that ssh, cron and test runners give to
/// everything they start are open in the parent too.
fn is_piped_from_sibling() -> bool {
    let Ok(pipe) = fs::read_link("/proc/self/fd/0") else { return false };
    let Ok(parents_files) = fs::read_dir(format!("/proc/{}/fd", parent_id())) else { return false };
    let is_in_parent = parents_files.flatten().any(|file| fs::read_link(file.path()).is_ok_and(|open| open == pipe));
    !is_in_parent && !has_ended()
}

/// Whether the pipe has no writer left.
fn has_ended() -> bool {
    let stdin = io::stdin();
    let mut watched = [PollFd::new(&stdin, PollFlags::IN)];
    let at_once = Timespec::default();
    poll(&mut watched, Some(&at_once)).is_ok() && watched[0].revents() == PollFlags::HUP
}
