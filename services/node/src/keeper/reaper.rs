//! Collecting every child that ends: first processes, and the orphans that pass to the keeper as their subreaper.

use std::{
    cell::RefCell, collections::HashMap, mem::MaybeUninit, os::unix::process::ExitStatusExt, process::ExitStatus,
    rc::Rc, time::Duration,
};

use neap_messages::Memory;
use rustix::process::{Pid, getpid, set_child_subreaper};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::oneshot,
};

use crate::fault::{Doing, Fault};

#[derive(Clone, Default)]
pub struct Reaper(Rc<RefCell<HashMap<Pid, oneshot::Sender<Remains>>>>);

/// The figures cover the process, and those of its descendants that were waited for.
pub struct Remains {
    pub status: ExitStatus,
    pub cpu_time: Duration,
    pub largest_process: Memory,
}

impl Reaper {
    pub fn start() -> Result<Self, Fault> {
        set_child_subreaper(Some(getpid())).doing("become a subreaper")?;
        let mut deaths = signal(SignalKind::child()).doing("handle signals")?;
        let reaper = Self::default();
        let watched = reaper.0.clone();
        tokio::task::spawn_local(async move {
            while deaths.recv().await.is_some() {
                while let Some((pid, remains)) = reap() {
                    watched.borrow_mut().remove(&pid).map(|watcher| watcher.send(remains));
                }
            }
        });
        Ok(reaper)
    }

    /// Call it before the next `await` after the fork, or the child may have been reaped already.
    pub fn watch(&self, pid: Pid) -> impl Future<Output = Remains> + use<> {
        let (sender, receiver) = oneshot::channel();
        self.0.borrow_mut().insert(pid, sender);
        async { receiver.await.expect("a watched child is reaped before the reaper goes") }
    }
}

fn reap() -> Option<(Pid, Remains)> {
    let (mut status, mut usage) = (0, MaybeUninit::<libc::rusage>::zeroed());
    // SAFETY: both pointers are to live locals, and all zeroes are a valid `rusage`.
    let (pid, usage) =
        unsafe { (libc::wait4(-1, &mut status, libc::WNOHANG, usage.as_mut_ptr()), usage.assume_init()) };
    let span = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    let remains = Remains {
        status: ExitStatus::from_raw(status),
        cpu_time: span(usage.ru_utime) + span(usage.ru_stime),
        largest_process: Memory(usage.ru_maxrss as u64 * 1024),
    };
    Some((Pid::from_raw(pid.max(0))?, remains))
}
