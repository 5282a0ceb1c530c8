//! Making a child of the keeper's *main* thread from a worker thread.
//!
//! The kernel sends the signal of `PR_SET_PDEATHSIG` when the *thread* that made a process ends, and the exec of a
//! handover ends every thread but the main one. neap ties each task to its keeper with that signal, and programs such as
//! `bwrap --die-with-parent` set it themselves. So a task's parent must be the main thread. But that thread cannot wait
//! for a `vfork`, and so the child is made in three steps:
//!
//! 1. The worker makes a first process, which only makes the *launcher* and exits.
//! 2. The launcher is then an orphan, and the kernel gives it to its subreaper's first thread: the keeper's main thread.
//! 3. The launcher makes the child with `CLONE_PARENT`, which gives the child the launcher's own parent.
//!
//! All three run in the keeper's memory, with the worker's `errno`. So they must not allocate, take a lock or panic.

use std::{
    cell::RefCell,
    ffi::{c_int, c_void},
    io, ptr,
    sync::atomic::{AtomicI32, AtomicU32, Ordering::SeqCst},
};

use rustix::{
    io::Errno,
    process::{Pid, Signal, getpid, getppid, set_parent_process_death_signal},
    thread::{futex, sched_yield},
};

use super::stack::Stack;
use crate::isolation::Init;

/// The stack that each of the three processes has for itself.
const STACK_BYTES: usize = 64 << 10;

thread_local! {
    /// A worker keeps its three stacks, since mapping them for each start would slow short tasks down.
    static STACKS: RefCell<Option<[Stack; 3]>> = const { RefCell::new(None) };
}

/// What the worker shares with the three processes.
struct Launch<'a> {
    /// What the child runs. It returns only if the child has not become its program.
    child: &'a dyn Fn() -> c_int,
    init: &'a Init,
    keeper: Pid,
    launcher_stack: *mut c_void,
    child_stack: *mut c_void,
    first_pid: AtomicI32,
    launcher_pid: AtomicI32,
    /// With `CLONE_CHILD_CLEARTID`, the kernel sets these to zero when the process leaves the keeper's memory.
    launcher_is_in_memory: AtomicU32,
    child_is_in_memory: AtomicU32,
    /// The `errno` of a `clone` that failed.
    error: AtomicI32,
}

/// Runs `child` in a new process, and blocks until that has called exec, or has died. `init` gets its pid.
///
/// # Safety
/// `child` must not allocate, take a lock or panic, and must not need more than `extra_stack_bytes` beyond a small stack.
/// The calling thread must have all signals blocked.
pub unsafe fn vfork(child: &dyn Fn() -> c_int, extra_stack_bytes: usize, init: &Init) -> Result<(), Errno> {
    let [first_stack, launcher_stack, child_stack] = stack_tops(STACK_BYTES + extra_stack_bytes)?;
    let launch = Launch {
        child,
        init,
        keeper: getpid(),
        launcher_stack,
        child_stack,
        first_pid: AtomicI32::new(0),
        launcher_pid: AtomicI32::new(0),
        launcher_is_in_memory: AtomicU32::new(1),
        child_is_in_memory: AtomicU32::new(1),
        error: AtomicI32::new(0),
    };
    let flags = libc::CLONE_VM | libc::CLONE_FILES | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: the stacks and `launch` outlive their use, since this thread waits below for each process that was made.
    if unsafe { libc::clone(make_launcher, first_stack, flags, ptr::from_ref(&launch).cast_mut().cast()) } < 0 {
        return Err(last_error());
    }
    if launch.launcher_pid.load(SeqCst) != 0 {
        wait_until_zero(&launch.launcher_is_in_memory);
    }
    if init.pid().is_some() {
        // The launcher has waited for the child, unless somebody killed it.
        wait_until_zero(&launch.child_is_in_memory);
        return Ok(());
    }
    match launch.error.load(SeqCst) {
        0 => Err(Errno::CANCELED),
        error => Err(Errno::from_raw_os_error(error)),
    }
}

extern "C" fn make_launcher(argument: *mut c_void) -> c_int {
    // SAFETY: the pointer comes from `vfork`, which outlasts this process.
    let launch = unsafe { &*argument.cast::<Launch>() };
    launch.first_pid.store(getpid().as_raw_pid(), SeqCst);
    let flags = libc::CLONE_VM | libc::CLONE_FILES | libc::SIGCHLD;
    launch.make_process(
        make_child,
        launch.launcher_stack,
        flags,
        launch.launcher_pid.as_ptr(),
        &launch.launcher_is_in_memory,
    );
    0
}

extern "C" fn make_child(argument: *mut c_void) -> c_int {
    // SAFETY: the pointer comes from `vfork`, which outlasts this process.
    let launch = unsafe { &*argument.cast::<Launch>() };
    // This is short, since the process that made this one has nothing left to do but exit.
    while getppid() == Pid::from_raw(launch.first_pid.load(SeqCst)) {
        sched_yield();
    }
    if let Err(error) = die_with(launch.keeper) {
        launch.error.store(error.raw_os_error(), SeqCst);
        return 0;
    }
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_PARENT | libc::SIGCHLD;
    launch.make_process(run_child, launch.child_stack, flags, launch.init.pid_slot(), &launch.child_is_in_memory);
    0
}

extern "C" fn run_child(argument: *mut c_void) -> c_int {
    // SAFETY: the pointer comes from `vfork`, which waits until this process has left the keeper's memory.
    let launch = unsafe { &*argument.cast::<Launch>() };
    (launch.child)()
}

impl Launch<'_> {
    /// Has the kernel write the new process's id to `pid`, and clear `is_in_memory` at its exec or exit.
    fn make_process(
        &self,
        main: extern "C" fn(*mut c_void) -> c_int,
        stack: *mut c_void,
        flags: c_int,
        pid: *mut i32,
        is_in_memory: &AtomicU32,
    ) {
        let flags = flags | libc::CLONE_PARENT_SETTID | libc::CLONE_CHILD_CLEARTID;
        let argument = ptr::from_ref(self).cast_mut().cast();
        let no_tls = ptr::null_mut::<c_void>();
        // SAFETY: `vfork` keeps the stack, `self` and both numbers alive until `is_in_memory` is cleared.
        if unsafe { libc::clone(main, stack, flags, argument, pid, no_tls, is_in_memory.as_ptr()) } < 0 {
            self.error.store(last_error().raw_os_error(), SeqCst);
        }
    }
}

/// Has the kernel kill this process when the keeper dies, since nothing would then enforce its task's lease.
pub fn die_with(keeper: Pid) -> Result<(), Errno> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    // No signal comes if the keeper has died already.
    if getppid() == Some(keeper) { Ok(()) } else { Err(Errno::SRCH) }
}

pub fn last_error() -> Errno {
    Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)
}

fn wait_until_zero(flag: &AtomicU32) {
    while flag.load(SeqCst) != 0 {
        _ = futex::wait(flag, futex::Flags::empty(), 1, None);
    }
}

/// The stacks of the first process, the launcher and the child. They last until this thread calls this again.
fn stack_tops(child_bytes: usize) -> Result<[*mut c_void; 3], Errno> {
    STACKS.with_borrow_mut(|kept| {
        let stacks = match kept.take().filter(|[.., child]| child.bytes() >= child_bytes) {
            Some(stacks) => stacks,
            None => [Stack::new(STACK_BYTES)?, Stack::new(STACK_BYTES)?, Stack::new(child_bytes)?],
        };
        Ok(kept.insert(stacks).each_ref().map(Stack::top))
    })
}
