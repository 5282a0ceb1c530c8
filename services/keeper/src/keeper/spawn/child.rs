//! What a new process does until its exec.
//!
//! It runs in the keeper's memory, and can be killed at any moment. So it only makes system calls, on values that were
//! prepared for it: it must not allocate, take a lock or panic. The OOM killer would take the keeper with it, but passes over
//! the child of a vfork.

use std::{
    ffi::{CStr, CString, c_int, c_void},
    io,
    mem::MaybeUninit,
    os::fd::{AsRawFd, IntoRawFd, OwnedFd, RawFd},
    ptr,
};

use rustix::{
    fs::{Mode, OFlags, open},
    io::Errno,
    process::{
        Resource, Rlimit, Signal, chdir, getpid, set_child_subreaper, set_parent_process_death_signal, setrlimit,
        setsid,
    },
};

use super::{Failure, account::Account, program::Program};
use crate::{
    fault::{Doing, Fault},
    isolation::First,
    keeper::standing::set_policy,
};

const STACK_BYTES: usize = 64 << 10;

/// For `ioprio_set`. The idle class is not used, because it can starve a task that holds a file system's lock.
const THIS_PROCESS: c_int = 1;
const LOWEST_BEST_EFFORT: c_int = 2 << 13 | 7;

pub enum Step {
    StartSession,
    /// A kernel that refuses one of these three leaves the task as it is.
    LowerIoPriority,
    SetOomScore(&'static str),
    SetPolicy(c_int),
    BecomeSubreaper,
    EnterGroup(CString),
    LimitOpenFiles(Rlimit),
    Become(Account),
    /// To the thread that made it, in fact, so that must never end.
    TieToKeeper,
    /// In place of one that may be missing, it enters the root.
    EnterFolder {
        path: CString,
        may_be_missing: bool,
    },
    Connect {
        pipe: OwnedFd,
        stream: RawFd,
    },
    Open {
        path: CString,
        flags: OFlags,
        stream: RawFd,
    },
    Run(Program),
}

struct Errand<'a> {
    steps: &'a [Step],
    failed: Option<(&'a Step, Errno)>,
}

/// Blocks until the child has become its program, or has died.
pub fn run(steps: &[Step], first: &First) -> Result<(), Failure> {
    let more = steps.iter().map(|step| if let Step::Run(program) = step { program.stack_bytes() } else { 0 });
    let mut stack = Vec::<u128>::with_capacity((STACK_BYTES + more.sum::<usize>()) / size_of::<u128>());
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
    let mut errand = Errand { steps, failed: None };
    // One of the keeper's handlers would otherwise run in the child, and swallow a signal that is meant for it.
    mask_signals(libc::SIG_BLOCK);
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_PARENT_SETTID | libc::SIGCHLD;
    // SAFETY: this thread stands still for as long as the child uses the stack, the errand and the thread's `errno`.
    let pid = unsafe { libc::clone(begin, top.cast(), flags, (&raw mut errand).cast(), first.slot()) };
    if pid < 0 {
        return Err(last_error()).doing("start a process").map_err(Failure::Node);
    }
    errand.failed.map_or(Ok(()), |(step, error)| Err(step.failure(error)))
}

extern "C" fn begin(errand: *mut c_void) -> c_int {
    // SAFETY: it comes from `run`, which does not touch it meanwhile.
    let errand = unsafe { &mut *errand.cast::<Errand>() };
    default_signals();
    mask_signals(libc::SIG_UNBLOCK);
    errand.failed = errand.steps.iter().find_map(|step| Some((step, step.take().err()?)));
    127
}

impl Step {
    fn take(&self) -> Result<(), Errno> {
        match self {
            Self::StartSession => _ = setsid()?,
            Self::LowerIoPriority => {
                // SAFETY: it takes only numbers.
                _ = unsafe { libc::syscall(libc::SYS_ioprio_set, THIS_PROCESS, 0, LOWEST_BEST_EFFORT) }
            }
            // The kernel knows a child that has only borrowed memory, and leaves the keeper's score alone.
            Self::SetOomScore(score) => _ = write(c"/proc/self/oom_score_adj", score),
            Self::SetPolicy(policy) => set_policy(0, *policy),
            Self::BecomeSubreaper => set_child_subreaper(Some(getpid()))?,
            Self::EnterGroup(file) => write(file, "0")?,
            Self::LimitOpenFiles(limit) => setrlimit(Resource::Nofile, *limit)?,
            Self::Become(account) => account.assume()?,
            Self::TieToKeeper => set_parent_process_death_signal(Some(Signal::KILL))?,
            Self::EnterFolder { path, may_be_missing } => match chdir(path.as_c_str()) {
                Err(Errno::NOENT | Errno::NOTDIR) if *may_be_missing => chdir(c"/")?,
                entered => entered?,
            },
            Self::Connect { pipe, stream } => redirect(pipe.as_raw_fd(), *stream)?,
            Self::Open { path, flags, stream } => {
                let file = open(path.as_c_str(), *flags | OFlags::CLOEXEC, Mode::from_raw_mode(0o666))?;
                redirect(file.into_raw_fd(), *stream)?;
            }
            Self::Run(program) => return Err(program.exec()),
        }
        Ok(())
    }

    /// Runs in the keeper.
    fn failure(&self, error: Errno) -> Failure {
        let fault = |action: &str| Fault { action: action.into(), cause: error.into() };
        let at = |verb: &str, path: &CStr| fault(&format!("{verb} {}", path.to_string_lossy()));
        match self {
            Self::StartSession => Failure::Node(fault("start a session")),
            Self::LowerIoPriority | Self::SetOomScore(_) | Self::SetPolicy(_) => Failure::Node(fault("set a priority")),
            Self::BecomeSubreaper => Failure::Node(fault("become a subreaper")),
            Self::EnterGroup(file) => Failure::Node(at("enter a cgroup through", file)),
            Self::LimitOpenFiles(_) => Failure::Node(fault("restore the limit on open files")),
            Self::Become(account) => Failure::of_task(fault(&format!("become {}", account.user.name))),
            Self::TieToKeeper => Failure::of_task(fault("tie the task to its keeper")),
            Self::EnterFolder { path, .. } => Failure::of_task(at("enter the folder", path)),
            Self::Connect { .. } => Failure::of_task(fault("redirect the output")),
            Self::Open { path, stream: libc::STDIN_FILENO, .. } => Failure::of_task(at("open", path)),
            Self::Open { path, .. } => Failure::of_task(at("write to", path)),
            Self::Run(program) => program.failure(error),
        }
    }
}

pub fn last_error() -> Errno {
    Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)
}

fn write(file: &CStr, text: &str) -> Result<(), Errno> {
    rustix::io::write(open(file, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?, text.as_bytes()).map(drop)
}

fn redirect(file: RawFd, stream: RawFd) -> Result<(), Errno> {
    // SAFETY: the child has a table of open files of its own, and nothing in it owns a standard stream.
    if unsafe { libc::dup2(file, stream) } < 0 { Err(last_error()) } else { Ok(()) }
}

fn mask_signals(how: c_int) {
    let mut all = MaybeUninit::uninit();
    // SAFETY: `sigfillset` initialises the set before `pthread_sigmask` reads it.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(how, all.as_ptr(), ptr::null_mut());
    }
}

/// A signal that the keeper was started ignoring, by `nohup` say, would stay ignored across exec.
fn default_signals() {
    let (default, mask_bytes) = ([0u64; 4], size_of::<u64>());
    for signal in 1..=libc::SIGSYS {
        // SAFETY: all zeroes are the default action. The C library's own call may take a lock.
        unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, &raw const default, ptr::null::<c_void>(), mask_bytes) };
    }
}
