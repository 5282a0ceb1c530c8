//! Passing signals on to a step's tasks: those of `scancel`, and those that `srun` itself is sent.

use std::{
    convert::Infallible,
    io, process,
    sync::atomic::{AtomicI32, Ordering::Relaxed},
};

use libc::{SIGINT, SIGQUIT, SIGTERM};
use tokio::{io::AsyncReadExt, select};

use super::{link::Link, protocol::Order};
use crate::{
    job::folder::{Folder, Process, Registration},
    signals::{FOR_JOBS, Signals},
};

/// For each number of a signal, the process that last sent it.
static SENDERS: [AtomicI32; 32] = [const { AtomicI32::new(0) }; 32];

pub struct Forwarder {
    signals: Signals,
    registration: Registration,
    keeper: Option<i32>,
    is_script: bool,
}

impl Forwarder {
    pub fn new(folder: &Folder, registration: Registration) -> io::Result<Self> {
        for signal in FOR_JOBS {
            // SAFETY: the sender's pid is a plain number in the information of every signal.
            let note = move |info: &libc::siginfo_t| SENDERS[signal as usize].store(unsafe { info.si_pid() }, Relaxed);
            // SAFETY: the handler only writes an atomic.
            unsafe { signal_hook_registry::register_sigaction(signal, note) }?;
        }
        Ok(Self {
            signals: Signals::catch(&FOR_JOBS)?,
            registration,
            keeper: folder.pid_of(Process::Keeper),
            is_script: folder.pid_of(Process::Script) == Some(process::id() as i32),
        })
    }

    /// With `shares_terminal`, the task gets the signals of the terminal's keys by itself.
    pub async fn run(&mut self, links: &[Link], shares_terminal: bool) -> Infallible {
        loop {
            let signal = select! {
                Ok(signal) = self.registration.signals.read_u8() => signal.into(),
                signal = self.signals.next() => {
                    let is_from_keys = shares_terminal && [SIGINT, SIGQUIT].contains(&signal);
                    if is_from_keys || self.has_reached_every_process(signal) {
                        continue;
                    }
                    signal
                }
            };
            for link in links {
                link.send(Order::Signal(signal));
            }
        }
    }

    /// The keeper signals either all of a job's processes, as when it stops the job, or only the first. A task must not get
    /// such a signal twice, since the second could cut its clean-up short.
    fn has_reached_every_process(&self, signal: i32) -> bool {
        let is_from_keeper = self.keeper == Some(SENDERS[signal as usize].load(Relaxed));
        is_from_keeper && (signal == SIGTERM || !self.is_script)
    }
}
