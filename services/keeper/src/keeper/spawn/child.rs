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
    sync::Arc,
};

use neap_keeper_core::StartFailure;
use rustix::{
    fs::{Mode, OFlags, open},
    io::Errno,
    process::{
        Resource, Rlimit, Signal, chdir, getpid, set_child_subreaper, set_parent_process_death_signal, setrlimit,
        setsid,
    },
};

use super::{KillSwitch, account::Account, node_failure, program::Program, task_failure};
use crate::{
    fault::{Doing, Fault},
    isolation::Init,
    keeper::priority::set_policy,
};

const STACK_BYTES: usize = 64 << 10;
/// The exit code of a child that has not become its program.
const FAILED: c_int = 127;

/// For `ioprio_set`. The idle class is not used, because it can starve a task that holds a file system's lock.
const THIS_PROCESS: c_int = 1;
const LOWEST_BEST_EFFORT: c_int = 2 << 13 | 7;

pub enum Step {
    StartSession,
    ArmKillSwitch(Arc<KillSwitch>),
    /// A kernel that refuses one of these three leaves the task as it is.
    LowerIoPriority,
    SetOomScore(&'static str),
    SetPolicy(c_int),
    BecomeSubreaper,
    EnterGroup(CString),
    LimitOpenFiles(Rlimit),
    Become(Account),
    /// Sets or clears `PR_SET_PDEATHSIG`. It covers a child that hangs before its exec on a kernel without `close_range`,
    /// where the child's copies of the kill switches would keep them from closing. It is cleared before the exec, because
    /// the kernel sends that signal when the spawning *thread* ends, as it does in a handover.
    DieWithParent(bool),
    /// Closes all but the standard streams, before any path that a user has chosen can make the child hang.
    CloseKeepersFiles,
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

/// What the child is given, and what it leaves for the keeper.
struct ChildArguments<'a> {
    steps: &'a [Step],
    init: &'a Init,
    was_cancelled: bool,
    failed: Option<(&'a Step, Errno)>,
}

/// Blocks until the child has become its program, or has died.
pub fn run(steps: &[Step], init: &Init) -> Result<(), StartFailure> {
    let mut stack_bytes = STACK_BYTES;
    if let Some(Step::Run(program)) = steps.last() {
        stack_bytes += program.stack_bytes();
    }
    let mut stack = Vec::<u128>::with_capacity(stack_bytes / size_of::<u128>());
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
    let mut arguments = ChildArguments { steps, init, was_cancelled: false, failed: None };
    // One of the keeper's handlers would otherwise run in the child, and swallow a signal that is meant for the child.
    mask_signals(libc::SIG_BLOCK);
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_PARENT_SETTID | libc::SIGCHLD;
    // SAFETY: this thread stands still for as long as the child uses the stack, the arguments and the thread's `errno`.
    let pid = unsafe { libc::clone(child_main, top.cast(), flags, (&raw mut arguments).cast(), init.pid_slot()) };
    if pid < 0 {
        return Err(last_error()).doing("start a process").map_err(node_failure);
    }
    if arguments.was_cancelled {
        return Err(StartFailure::GivenUp);
    }
    match arguments.failed {
        Some((step, error)) => Err(step.failure(error)),
        None => Ok(()),
    }
}

extern "C" fn child_main(arguments: *mut c_void) -> c_int {
    // SAFETY: the pointer comes from `run`, which does not use it meanwhile.
    let arguments = unsafe { &mut *arguments.cast::<ChildArguments>() };
    if arguments.init.is_cancelled() {
        arguments.was_cancelled = true;
        return FAILED;
    }
    default_signals();
    mask_signals(libc::SIG_UNBLOCK);
    for step in arguments.steps {
        if let Err(error) = step.take() {
            arguments.failed = Some((step, error));
            break;
        }
    }
    FAILED
}

impl Step {
    fn take(&self) -> Result<(), Errno> {
        match self {
            Self::StartSession => _ = setsid()?,
            Self::ArmKillSwitch(kill_switch) => kill_switch.arm()?,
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
            Self::DieWithParent(dies) => set_parent_process_death_signal(dies.then_some(Signal::KILL))?,
            Self::CloseKeepersFiles => {
                // SAFETY: the child has a table of open files of its own, and no later step uses one of these.
                _ = unsafe { libc::syscall(libc::SYS_close_range, libc::STDERR_FILENO + 1, libc::c_uint::MAX, 0) }
            }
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
    fn failure(&self, error: Errno) -> StartFailure {
        let fault = |action: &str| Fault { action: action.into(), cause: error.into() };
        let at = |verb: &str, path: &CStr| fault(&format!("{verb} {}", path.to_string_lossy()));
        match self {
            Self::StartSession => node_failure(fault("start a session")),
            Self::LowerIoPriority | Self::SetOomScore(_) | Self::SetPolicy(_) => node_failure(fault("set a priority")),
            Self::BecomeSubreaper => node_failure(fault("become a subreaper")),
            Self::EnterGroup(file) => node_failure(at("enter a cgroup through", file)),
            Self::LimitOpenFiles(_) => node_failure(fault("restore the limit on open files")),
            Self::Become(account) => task_failure(fault(&format!("become {}", account.user.name))),
            Self::ArmKillSwitch(_) | Self::DieWithParent(_) | Self::CloseKeepersFiles => {
                node_failure(fault("tie the task to its keeper"))
            }
            Self::EnterFolder { path, .. } => task_failure(at("enter the folder", path)),
            Self::Connect { .. } => task_failure(fault("redirect the output")),
            Self::Open { path, stream: libc::STDIN_FILENO, .. } => task_failure(at("open", path)),
            Self::Open { path, .. } => task_failure(at("write to", path)),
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
    let default = [0u64; 4];
    let mask_bytes = size_of::<u64>();
    for signal in 1..=libc::SIGSYS {
        // SAFETY: all zeroes are the default action. The C library's own call may take a lock.
        unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, &raw const default, ptr::null::<c_void>(), mask_bytes) };
    }
}
