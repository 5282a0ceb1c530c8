//! How the keeper was started, and starting its successor in the same way.

use std::{
    env,
    ffi::{CString, OsString},
    fs::File,
    io::{self, Seek, Write},
    os::{
        fd::{AsRawFd, BorrowedFd, RawFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
    process::Command,
};

use rustix::{
    fs::{MemfdFlags, memfd_create},
    io::{FdFlags, fcntl_setfd},
    process::{Resource, Rlimit, getrlimit, setrlimit},
};
use serde::{Deserialize, Serialize};

use super::state::State;
use crate::{
    fault::{Doing, Fault},
    keeper::signals,
    program,
};

#[derive(Clone, Serialize, Deserialize)]
pub struct Invocation {
    /// The only path that this keeper ever execs.
    program: OsString,
    /// The whole of `argv`, without what a handover adds to it.
    args: Vec<OsString>,
    pub until_idle: bool,
    /// The soft limit on open files, before the keeper raised it.
    open_files: Option<u64>,
}

impl Invocation {
    pub fn of_this_process(until_idle: bool) -> Result<Self, Fault> {
        Ok(Self {
            program: program::path().doing("find the keeper's own program")?.into(),
            args: env::args_os().collect(),
            until_idle,
            open_files: getrlimit(Resource::Nofile).current,
        })
    }

    pub fn program(&self) -> &Path {
        self.program.as_ref()
    }

    pub fn open_files(&self) -> Rlimit {
        Rlimit { current: self.open_files, ..getrlimit(Resource::Nofile) }
    }

    /// The same command line, as a child process.
    pub(super) fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(self.args.iter().skip(1));
        command
    }

    /// Becomes a new keeper that carries on from `state`. Returns only if that fails, and has then changed nothing.
    pub(super) fn exec_with(&self, state: &State) -> Fault {
        let file = match in_memory(&state.encode()) {
            Ok(file) => file,
            Err(cause) => return Fault { action: "pass the keeper's state on".into(), cause },
        };
        let mut descriptors = state.descriptors();
        descriptors.push(file.as_raw_fd());
        set_flags(&descriptors, FdFlags::empty());
        let fault = self.exec(&["--take-over".into(), file.as_raw_fd().to_string().into()]);
        set_flags(&descriptors, FdFlags::CLOEXEC);
        fault
    }

    /// Becomes a new keeper that starts from the node's folder. Returns only if that fails.
    pub fn exec_afresh(&self) -> Fault {
        _ = setrlimit(Resource::Nofile, self.open_files());
        signals::unblock();
        self.exec(&[])
    }

    /// The standard library's exec would leave SIGPIPE fatal if it failed.
    fn exec(&self, more_args: &[OsString]) -> Fault {
        let c_string = |text: &OsString| CString::new(text.as_bytes()).expect("an argument holds no NUL");
        let args: Vec<CString> = self.args.iter().chain(more_args).map(c_string).collect();
        let Err(error) = nix::unistd::execv(&c_string(&self.program), &args);
        Fault { action: format!("run {}", self.program().display()), cause: error.into() }
    }
}

/// A memfd that holds `bytes`, ready to be read.
pub(super) fn in_memory(bytes: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create("neap-keeper-state", MemfdFlags::CLOEXEC)?);
    file.write_all(bytes)?;
    file.rewind()?;
    Ok(file)
}

fn set_flags(descriptors: &[RawFd], flags: FdFlags) {
    for descriptor in descriptors {
        // SAFETY: the main thread owns these, or the disk thread does, and that stands still.
        let descriptor = unsafe { BorrowedFd::borrow_raw(*descriptor) };
        fcntl_setfd(descriptor, flags).expect("the descriptor is open");
    }
}
