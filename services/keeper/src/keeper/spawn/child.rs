//! What a new process does until its exec.
//!
//! It runs in the keeper's memory, and can be killed at any moment. So it only makes system calls, on values that were
//! prepared for it: it must not allocate, take a lock or panic. The OOM killer would take the keeper with it, but passes over
//! the child of a vfork.

use std::{
    cell::Cell,
    ffi::{CStr, CString, c_int, c_void},
    mem::MaybeUninit,
    os::fd::{AsRawFd, IntoRawFd, OwnedFd, RawFd},
    ptr,
};

use neap_keeper_core::StartFailure;
use rustix::{
    fs::{Mode, OFlags, mkdir, open},
    io::Errno,
    process::{Pid, Resource, Rlimit, chdir, getpid, ioctl_tiocsctty, set_child_subreaper, setrlimit, setsid, umask},
    thread::set_no_new_privs,
};

use super::{
    account::Account,
    files,
    image::ImageStep,
    namespace::{self, NewNamespace, TasksNamespace},
    node_failure,
    parent::{self, last_error},
    program::Program,
    task_failure,
};
use crate::{
    fault::{Doing, Fault},
    isolation::Init,
    keeper::priority::{Policy, set_policy},
};

/// The exit code of a child that has not become its program.
const FAILED: c_int = 127;

/// The highest of the real-time signals, which the kernel calls `_NSIG`.
const LAST_SIGNAL: c_int = 64;

/// For `ioprio_set`. The idle class is not used, because it can starve a task that holds a file system's lock.
const THIS_PROCESS: c_int = 1;
const LOWEST_BEST_EFFORT: c_int = 2 << 13 | 7;

pub enum Step {
    StartSession,
    /// A kernel that refuses one of these three leaves the task as it is.
    LowerIoPriority,
    SetOomScore(&'static str),
    SetPolicy(Policy),
    BecomeSubreaper,
    EnterGroup(CString),
    Unshare(NewNamespace),
    MountShm {
        is_jobs_wish: bool,
    },
    Join(TasksNamespace),
    Image(ImageStep),
    /// Sets `no_new_privs`. An image could otherwise fool a setuid program of the node, with an `/etc` of its own.
    DenyNewPrivileges,
    /// Makes the standard input the controlling terminal of the new session.
    TakeTerminal,
    LimitProcesses(Rlimit),
    LimitOpenFiles(Rlimit),
    Become(Account),
    SetUmask(Mode),
    /// A folder that is there already is no error.
    MakeFolder(CString),
    /// If this fails, the old file is used.
    RenewFile(CString),
    /// Sets `PR_SET_PDEATHSIG`. The pid is the keeper's.
    DieWith(Pid),
    /// Closes all but the standard streams, so that a child which hangs on a user's path holds none of the keeper's files.
    CloseKeepersFiles {
        /// Those that a later step uses, in rising order. The exec closes them.
        except: Vec<RawFd>,
    },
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

/// Blocks until the child has become its program, or has died.
pub fn run(steps: &[Step], init: &Init) -> Result<(), StartFailure> {
    let was_cancelled = Cell::new(false);
    let failed = Cell::new(None);
    let child = || {
        if init.is_cancelled() {
            was_cancelled.set(true);
            return FAILED;
        }
        default_signals();
        mask_signals(libc::SIG_UNBLOCK);
        for step in steps {
            if let Err(error) = step.take() {
                failed.set(Some((step, error)));
                break;
            }
        }
        FAILED
    };
    let extra_stack_bytes = match steps.last() {
        Some(Step::Run(program)) => program.stack_bytes(),
        _ => 0,
    };
    // One of the keeper's handlers would otherwise run in the child, and swallow a signal that is meant for the child.
    mask_signals(libc::SIG_BLOCK);
    // SAFETY: the steps only make system calls, and signals are blocked.
    unsafe { parent::vfork(&child, extra_stack_bytes, init) }.doing("start a process").map_err(node_failure)?;
    if was_cancelled.get() {
        return Err(StartFailure::GivenUp);
    }
    match failed.get() {
        Some((step, error)) => Err(step.failure(error)),
        None => Ok(()),
    }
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
            Self::Unshare(namespace) => namespace.enter()?,
            Self::MountShm { .. } => namespace::mount_shm()?,
            Self::Join(namespace) => namespace.enter()?,
            Self::Image(step) => step.take()?,
            Self::DenyNewPrivileges => set_no_new_privs(true)?,
            Self::TakeTerminal => ioctl_tiocsctty(rustix::stdio::stdin())?,
            Self::LimitProcesses(limit) => setrlimit(Resource::Nproc, *limit)?,
            Self::LimitOpenFiles(limit) => setrlimit(Resource::Nofile, *limit)?,
            Self::Become(account) => account.assume()?,
            Self::SetUmask(mask) => _ = umask(*mask),
            Self::MakeFolder(path) => match mkdir(path.as_c_str(), Mode::from_raw_mode(0o777)) {
                Err(Errno::EXIST) => {}
                made => made?,
            },
            Self::RenewFile(path) => _ = files::renew(path),
            Self::DieWith(keeper) => parent::die_with(*keeper)?,
            Self::CloseKeepersFiles { except } => {
                let mut first = libc::STDERR_FILENO + 1;
                for &kept in except {
                    close_range(first, kept - 1);
                    first = kept + 1;
                }
                close_range(first, RawFd::MAX);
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
        let failure = match self {
            Self::StartSession => node_failure(fault("start a session")),
            Self::LowerIoPriority | Self::SetOomScore(_) | Self::SetPolicy(_) => node_failure(fault("set a priority")),
            Self::BecomeSubreaper => node_failure(fault("become a subreaper")),
            Self::EnterGroup(file) => node_failure(at("enter a cgroup through", file)),
            Self::Unshare(namespace) => {
                let fault = fault("mount an image or a private /dev/shm, which needs root or user namespaces");
                if namespace.is_jobs_wish { task_failure(fault) } else { node_failure(fault) }
            }
            Self::MountShm { is_jobs_wish: true } => task_failure(fault("mount a private /dev/shm")),
            Self::MountShm { is_jobs_wish: false } => node_failure(fault("mount a private /dev/shm")),
            Self::Join(_) => node_failure(fault("share the task's mounts")),
            // The node may be of use to every task that has no image, so this does not set it aside.
            Self::Image(step) => task_failure(fault(&step.action())),
            Self::DenyNewPrivileges => node_failure(fault("set no_new_privs")),
            Self::TakeTerminal => node_failure(fault("give the process its terminal")),
            Self::LimitProcesses(_) => node_failure(fault("limit the number of processes")),
            Self::LimitOpenFiles(_) => node_failure(fault("restore the limit on open files")),
            Self::Become(account) => task_failure(fault(&format!("become {}", account.user.name))),
            Self::SetUmask(_) => node_failure(fault("set the umask")),
            Self::MakeFolder(path) => task_failure(at("make the folder", path)),
            Self::DieWith(_) | Self::CloseKeepersFiles { .. } => node_failure(fault("tie the task to its keeper")),
            Self::EnterFolder { path, .. } => task_failure(at("enter the folder", path)),
            Self::Connect { .. } => node_failure(fault("redirect the output")),
            Self::Open { path, stream: libc::STDIN_FILENO, .. } => task_failure(at("open", path)),
            Self::Open { path, .. } | Self::RenewFile(path) => task_failure(at("write to", path)),
            Self::Run(program) => program.failure(error),
        };
        // The machine has run out of memory or of open files. The note leaves the path out, since everyone sees it.
        if matches!(error, Errno::NOMEM | Errno::NFILE) { node_failure(fault("start a task")) } else { failure }
    }
}

pub fn write(file: &CStr, text: &str) -> Result<(), Errno> {
    rustix::io::write(open(file, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?, text.as_bytes()).map(drop)
}

fn redirect(file: RawFd, stream: RawFd) -> Result<(), Errno> {
    // SAFETY: the child has a table of open files of its own, and nothing in it owns a standard stream.
    if unsafe { libc::dup2(file, stream) } < 0 { Err(last_error()) } else { Ok(()) }
}

/// The kernel refuses an empty range, which does no harm.
fn close_range(first: RawFd, last: RawFd) {
    // SAFETY: the child has a table of open files of its own, and no later step uses one of these.
    _ = unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) }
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
    for signal in 1..=LAST_SIGNAL {
        // SAFETY: all zeroes are the default action. The C library's own call may take a lock.
        unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, &raw const default, ptr::null::<c_void>(), mask_bytes) };
    }
}
