//! Collecting every child that ends: first processes, and the orphans that pass to the keeper as their subreaper.

use std::{
    cell::RefCell, mem::MaybeUninit, os::unix::process::ExitStatusExt, process::ExitStatus, rc::Rc, sync::Arc,
    time::Duration,
};

use neap_messages::Memory;
use nix::sys::resource::{UsageWho, getrusage};
use rustix::process::{Pid, getpid, set_child_subreaper};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::oneshot,
};

use crate::{
    fault::{Doing, Fault},
    isolation::First,
};

#[derive(Clone, Default)]
pub struct Reaper(Rc<RefCell<Vec<Watch>>>);

struct Watch {
    first: Arc<First>,
    watcher: oneshot::Sender<Remains>,
}

/// The figures cover the process, and those of its descendants that were waited for.
pub struct Remains {
    pub status: ExitStatus,
    pub cpu_time: Duration,
    /// At least the keeper's own size, since the first process began in its memory.
    pub largest_process: Memory,
    /// Whether that figure is the task's own.
    pub outgrew_keeper: bool,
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
                    let mut watched = watched.borrow_mut();
                    if let Some(position) = watched.iter().position(|watch| watch.first.pid() == Some(pid)) {
                        let Watch { first, watcher } = watched.swap_remove(position);
                        first.bury();
                        _ = watcher.send(remains);
                    }
                }
            }
        });
        Ok(reaper)
    }

    /// Call it before the process is started, or that may have been reaped already.
    pub fn watch(&self, first: Arc<First>) -> impl Future<Output = Remains> + use<> {
        let ((watcher, remains), mut watched) = (oneshot::channel(), self.0.borrow_mut());
        watched.retain(|watch| !watch.watcher.is_closed());
        watched.push(Watch { first, watcher });
        async { remains.await.expect("a watched child is reaped before the reaper goes") }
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
        outgrew_keeper: getrusage(UsageWho::RUSAGE_SELF).is_ok_and(|own| usage.ru_maxrss > own.max_rss()),
    };
    Some((Pid::from_raw(pid.max(0))?, remains))
}
