//! One process whose streams a client holds: a task's init process, or a further command in its container.

use std::{
    cell::Cell,
    io,
    os::fd::{OwnedFd, RawFd},
    sync::Arc,
    time::Duration,
};

use neap_messages::{
    Code, ContainerId, Moment, Refusal, UserName,
    admin::LONGEST_WAIT,
    logs::{Output, Streams},
    streams::{ExecExit, StreamAction, StreamReply},
};
use rustix::process::{Signal, kill_process_group};
use serde::{Deserialize, Serialize};
use tokio::{
    select,
    sync::watch,
    time::{sleep, timeout},
};

use super::{
    input::{LiveStdin, Progress},
    output::{LiveOutput, Unread},
};
use crate::{clock::now, isolation::Init, proc_file::Fields};

/// How long after its exit a command's terminal stays open for processes that it has left running. Pipes are read to their end.
const LINGER: Duration = Duration::from_secs(1);
/// A terminal that was closed and opened again counts as readable for ever. So a read that was woken for nothing pauses.
const PAUSE_AFTER_FALSE_ALARM: Duration = Duration::from_millis(2);

pub struct Session {
    pub container: ContainerId,
    pub owner: UserName,
    pub process: Arc<Init>,
    pub input: LiveStdin,
    /// A task's own output goes to its logs, so these have ended from the start.
    output: Streams<LiveOutput>,
    pub life: watch::Sender<Life>,
    pub last_heard: Cell<Moment>,
    pub is_hung_up: Cell<bool>,
}

/// The result of a command's start and the command's exit can come in either order.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Life {
    pub is_starting: bool,
    pub exit: Option<(ExecExit, Moment)>,
}

/// A session in a handover.
#[derive(Serialize, Deserialize)]
pub struct SavedSession {
    pub container: ContainerId,
    owner: UserName,
    process: Init,
    input: (Option<RawFd>, Progress),
    output: Streams<(Option<RawFd>, Unread)>,
    life: Life,
    last_heard: Moment,
    is_hung_up: bool,
}

impl SavedSession {
    pub fn descriptors(&self) -> impl Iterator<Item = RawFd> + use<> {
        [self.input.0, self.output.stdout.0, self.output.stderr.0].into_iter().flatten()
    }
}

impl Session {
    pub fn new(
        container: ContainerId,
        owner: UserName,
        process: Arc<Init>,
        input: LiveStdin,
        output: Option<Streams<OwnedFd>>,
    ) -> io::Result<Self> {
        let (stdout, stderr) = output.map(|output| (output.stdout, output.stderr)).unzip();
        let open = |pipe| LiveOutput::new(pipe, Unread::default());
        Ok(Self {
            container,
            owner,
            process,
            input,
            output: Streams { stdout: open(stdout)?, stderr: open(stderr)? },
            life: watch::Sender::default(),
            last_heard: now().mono.into(),
            is_hung_up: false.into(),
        })
    }

    pub fn save(&self) -> SavedSession {
        let save = |output: &LiveOutput| (output.descriptor(), output.unread());
        SavedSession {
            container: self.container,
            owner: self.owner.clone(),
            process: self.process.copy(),
            input: (self.input.descriptor(), self.input.progress()),
            output: Streams { stdout: save(&self.output.stdout), stderr: save(&self.output.stderr) },
            life: self.life.borrow().clone(),
            last_heard: self.last_heard.get(),
            is_hung_up: self.is_hung_up.get(),
        }
    }

    /// `init` is the container's, if this is the session of its init process.
    pub fn restore(
        saved: SavedSession,
        init: Option<Arc<Init>>,
        inherit: impl Fn(RawFd) -> OwnedFd,
    ) -> io::Result<Self> {
        let open = |(pipe, unread): (Option<RawFd>, Unread)| LiveOutput::new(pipe.map(&inherit), unread);
        let (pipe, progress) = saved.input;
        Ok(Self {
            container: saved.container,
            owner: saved.owner,
            process: init.unwrap_or(Arc::new(saved.process)),
            input: LiveStdin::new(pipe.map(&inherit), progress)?,
            output: Streams { stdout: open(saved.output.stdout)?, stderr: open(saved.output.stderr)? },
            life: watch::Sender::new(saved.life),
            last_heard: saved.last_heard.into(),
            is_hung_up: saved.is_hung_up.into(),
        })
    }

    pub async fn serve(&self, action: StreamAction) -> Result<StreamReply, Refusal> {
        self.last_heard.set(now().mono);
        let mut reply = StreamReply::default();
        match action {
            StreamAction::HangUp => self.hang_up(),
            _ if self.is_hung_up.get() => return Err(Code::Conflict.because("the node has hung up on that command")),
            StreamAction::Write { offset, bytes, is_last } => {
                timeout(LONGEST_WAIT.duration(), self.input.write(offset, &bytes, is_last)).await.unwrap_or(Ok(()))?;
            }
            StreamAction::Read { from } => {
                if let Ok((output, exit)) = timeout(LONGEST_WAIT.duration(), self.read(from)).await {
                    reply.output = output;
                    reply.exit = exit;
                }
            }
            StreamAction::Resize { serial, size } => self.input.resize(serial, size),
            _ => {}
        }
        reply.written = self.input.progress().written;
        reply.is_input_closed = self.input.descriptor().is_none();
        Ok(reply)
    }

    /// Returns once there is output, or else the exit.
    async fn read(&self, from: Streams<u64>) -> (Output, Option<ExecExit>) {
        let Streams { stdout, stderr } = &self.output;
        let mut life = self.life.subscribe();
        let mut was_woken = false;
        loop {
            let output = Output { stdout: stdout.read(from.stdout), stderr: stderr.read(from.stderr) };
            if !output.is_empty() || self.is_hung_up.get() {
                return (output, None);
            }
            let mut wait = LONGEST_WAIT.duration();
            if let Life { is_starting: false, exit: Some((exit, time)) } = &*life.borrow_and_update() {
                if self.input.progress().is_terminal {
                    wait = (*time + LINGER).since(now().mono);
                }
                if wait.is_zero() || (stdout.descriptor().is_none() && stderr.descriptor().is_none()) {
                    return (output, Some(exit.clone()));
                }
            }
            if was_woken {
                sleep(PAUSE_AFTER_FALSE_ALARM).await;
            }
            was_woken = true;
            select! {
                () = stdout.readable() => {}
                () = stderr.readable() => {}
                _ = life.changed() => {}
                () = sleep(wait) => {}
            }
        }
    }

    pub fn hang_up(&self) {
        if self.is_hung_up.replace(true) {
            return;
        }
        if !self.process.cancel() {
            self.send_sighup();
        }
        self.input.close();
        self.output.stdout.close();
        self.output.stderr.close();
        // This wakes the reads that are waiting.
        self.life.send_modify(|_| ());
    }

    /// Every shell ignores SIGTSTP while it does job control. Whether it ignores or catches SIGTERM varies.
    pub fn is_interactive_shell(&self) -> bool {
        if !self.input.progress().is_terminal {
            return false;
        }
        let Some(pid) = self.process.unreaped_pid() else { return false };
        let ignored = Fields::read(pid, "status").and_then(|status| status.mask("SigIgn")).unwrap_or(0);
        ignored & (1 << (libc::SIGTSTP - 1)) != 0
    }

    /// Whether it takes a thread, or descriptors.
    pub fn is_open(&self) -> bool {
        !self.is_hung_up.get() || self.life.borrow().is_starting
    }

    /// The process leads a session, and so also a process group.
    pub fn send_sighup(&self) {
        if let Some(pid) = self.process.unreaped_pid() {
            _ = kill_process_group(pid, Signal::HUP);
            _ = kill_process_group(pid, Signal::CONT);
        }
    }
}
