//! What a keeper passes to its successor.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, Read},
    os::{
        fd::{AsRawFd, FromRawFd, OwnedFd, RawFd},
        unix::net,
    },
    sync::Arc,
};

use neap_keeper_core::{Input, Keeper};
use neap_messages::{ContainerId, Memory, NodeName, logs::Streams, stored::Format, upgrade::Build};
use rustix::io::{FdFlags, fcntl_setfd};
use serde::{Deserialize, Serialize};
use tokio::{
    net::UnixListener,
    sync::{mpsc, watch},
};
use tracing::info;

use super::Invocation;
use crate::{
    NodeDir, RunAs, Settings,
    fault::{Doing, Fault},
    isolation::{self, Init, Location},
    keeper::{
        Event, Shell, Sockets,
        container::{Container, Progress},
        disk::Suspension,
        meter::Meter,
        output::{Output, Reader, SavedOutput},
        reaper::WaitStatus,
        sessions::{SavedSession, Session, SessionKey},
        spawn::Setup,
    },
};

/// Raise this when an earlier keeper would misread the state, or drop a part of it that matters.
const FORMAT: Format = Format(1);

#[derive(Serialize, Deserialize)]
pub(super) struct State {
    version: String,
    /// The core, as MessagePack.
    #[serde(with = "serde_bytes")]
    core: Vec<u8>,
    invocation: Invocation,
    settings: SavedSettings,
    location: Location,
    lock: RawFd,
    listener: RawFd,
    /// The second socket, if that keeper had one.
    #[serde(default)]
    calls: Option<RawFd>,
    containers: Vec<SavedContainer>,
    #[serde(default)]
    sessions: Vec<(SessionKey, SavedSession)>,
}

/// The successor keeps these, and does not read the node's file. So a mistake in that file cannot end the tasks.
#[derive(Serialize, Deserialize)]
struct SavedSettings {
    name: NodeName,
    dir: OsString,
    run_as: RunAs,
    cgroups: bool,
    log_cap: Memory,
}

#[derive(Serialize, Deserialize)]
struct SavedContainer {
    id: ContainerId,
    group: String,
    init: Init,
    meter: Meter,
    reader: Option<Reader>,
    wait_status: Option<WaitStatus>,
    output: Option<SavedOutput>,
    #[serde(default)]
    setup: Option<Arc<Setup>>,
}

impl State {
    pub fn encode(&self) -> Vec<u8> {
        FORMAT.encode(self)
    }

    pub fn read(mut source: impl Read) -> io::Result<(Self, Keeper)> {
        let mut bytes = Vec::new();
        source.read_to_end(&mut bytes)?;
        let state: Self = FORMAT.decode(&bytes).map_err(io::Error::other)?;
        let core = neap_messages::codec::decode(&state.core).map_err(io::Error::other)?;
        Ok((state, core))
    }

    /// The descriptors that must stay open across the exec.
    pub fn descriptors(&self) -> Vec<RawFd> {
        let mut descriptors = vec![self.lock, self.listener];
        descriptors.extend(self.calls);
        for container in &self.containers {
            if let Some(output) = &container.output {
                descriptors.extend([output.pipes.stdout, output.pipes.stderr]);
            }
        }
        for (_, session) in &self.sessions {
            descriptors.extend(session.descriptors());
        }
        descriptors
    }
}

impl Shell {
    /// Without a suspension of the disk thread, the state is only good for trying a successor.
    pub(super) fn save(&self, suspension: Option<&Suspension>) -> State {
        let save_container = |(&id, container): (&ContainerId, &Container)| SavedContainer {
            id,
            group: container.group.name(),
            init: container.init.copy(),
            setup: container.setup.clone(),
            meter: container.meter.clone(),
            reader: container.reader.as_ref().map(|reader| *reader.borrow()),
            wait_status: container.wait_status,
            output: match suspension {
                Some(suspension) => suspension.outputs.get(&id).cloned(),
                None => Some(SavedOutput::default()),
            },
        };
        let Settings { name, dir, run_as, cgroups, log_cap } = (*self.settings).clone();
        State {
            version: Build::current().version,
            core: neap_messages::codec::encode(&self.core),
            invocation: self.invocation.clone(),
            settings: SavedSettings { name, dir: dir.0.into(), run_as, cgroups, log_cap },
            location: self.isolator.location(),
            lock: self.lock.as_raw_fd(),
            listener: self.sockets.agent.as_raw_fd(),
            calls: Some(self.sockets.calls.as_raw_fd()),
            containers: self.containers.iter().map(save_container).collect(),
            sessions: self.sessions.all.iter().map(|(key, session)| (*key, session.save())).collect(),
        }
    }

    /// # Safety
    /// As for [`inherit`].
    unsafe fn restore_container(&mut self, saved: SavedContainer) {
        let id = saved.id;
        let limit = self.core.limit(id).expect("the core knows every container of the shell");
        let group = self.isolator.reopen(&saved.group, limit);
        let init = Arc::new(saved.init);
        group.admit(&init);
        let reader = saved.reader.map(watch::Sender::new);
        let mut written = watch::Sender::default().subscribe();
        if let Some(SavedOutput { pipes, positions }) = saved.output {
            // SAFETY: the caller's promise is passed on.
            let pipes = unsafe { Streams { stdout: inherit(pipes.stdout), stderr: inherit(pipes.stderr) } };
            let output = Output::new(pipes, positions, reader.as_ref());
            written = output.written.subscribe();
            self.disk.capture(id, self.core.kept()[&id].attempt, output);
        }
        let mut container = Container {
            group,
            init,
            setup: saved.setup,
            starting_commands: Vec::new(),
            written,
            meter: saved.meter,
            reader,
            wait_status: saved.wait_status,
            progress: Progress::Told,
            oom_watch: None,
            session_is_to_yield: None,
        };
        // Until it has its alarm again, a kill for the whole machine's memory would pass for the task's own fault.
        container.start_oom_watch(id, &self.events);
        self.containers.insert(id, container);
    }

    /// # Safety
    /// As for [`inherit`].
    unsafe fn restore_session(&mut self, key: SessionKey, saved: SavedSession) -> io::Result<()> {
        let container = self.containers.get(&saved.container);
        let init = if key.exec.is_none() { container.map(|container| container.init.clone()) } else { None };
        // SAFETY: the caller's promise is passed on.
        let session = Session::restore(saved, init, |descriptor| unsafe { inherit(descriptor) })?;
        if let (Some(container), Some(_), Some(leader)) = (container, key.exec, session.process.unreaped_pid()) {
            container.group.add_session(leader);
        }
        self.sessions.all.insert(key, session.into());
        Ok(())
    }
}

/// # Safety
/// As for [`inherit`], of `file` and of each descriptor that it lists.
pub unsafe fn restore(file: RawFd, events: mpsc::UnboundedSender<Event>) -> Result<Shell, Fault> {
    // SAFETY: the caller's promise is passed on.
    let file = File::from(unsafe { inherit(file) });
    let (state, core) = match State::read(&file) {
        Ok(read) => read,
        Err(cause) => {
            // The number may have been typed by hand, and be no descriptor that can be closed.
            std::mem::forget(file);
            return Err(Fault { action: "read the earlier keeper's state".into(), cause });
        }
    };
    // SAFETY: the caller's promise is passed on.
    let (lock, listener, calls) =
        unsafe { (inherit(state.lock), inherit(state.listener), state.calls.map(|calls| inherit(calls))) };
    let SavedSettings { name, dir, run_as, cgroups, log_cap } = state.settings;
    let settings = Settings { name, dir: NodeDir(dir.into()), run_as, cgroups, log_cap };
    let calls = match calls {
        Some(calls) => listen_on(calls)?,
        None => crate::dir::listen(&settings.dir.calls_socket())?,
    };
    let sockets = Sockets { agent: listen_on(listener)?, calls };
    let isolator = isolation::reopen(state.location);
    let mut shell = Shell::new(core, settings, state.invocation, isolator, sockets, lock.into(), events)?;
    for container in state.containers {
        // SAFETY: the caller's promise is passed on.
        unsafe { shell.restore_container(container) };
    }
    for (key, session) in state.sessions {
        // SAFETY: the caller's promise is passed on.
        unsafe { shell.restore_session(key, session) }.doing("take over a stream")?;
    }
    info!("took over {} tasks from a keeper of {}", shell.containers.len(), state.version);
    // The exec has closed the agent's connection. The agent connects again, and is told everything.
    shell.handle(Input::AgentGone);
    Ok(shell)
}

fn listen_on(socket: OwnedFd) -> Result<UnixListener, Fault> {
    UnixListener::from_std(net::UnixListener::from(socket)).doing("take over the keeper's socket")
}

/// # Safety
/// The descriptor must have been left open across the exec, and nothing else may own it.
unsafe fn inherit(descriptor: RawFd) -> OwnedFd {
    // SAFETY: the caller promises that.
    let owned = unsafe { OwnedFd::from_raw_fd(descriptor) };
    _ = fcntl_setfd(&owned, FdFlags::CLOEXEC);
    owned
}
