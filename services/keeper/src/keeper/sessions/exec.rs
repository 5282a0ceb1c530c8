//! Starting a further command in a running container, and learning how it ends.

use std::{rc::Rc, sync::Arc};

use neap_keeper_core::StartFailure;
use neap_messages::{
    Code, ContainerId, Refusal, UserName,
    streams::{ExecExit, LiveInput},
};
use rustix::process::Pid;

use super::{
    Session, SessionKey,
    input::{LiveStdin, Progress},
};
use crate::{
    clock::now,
    isolation::Init,
    keeper::{
        Outcome, Shell, priority,
        reaper::WaitStatus,
        spawn::{Request, Role},
        stdio::{Stdio, make_room_for_a_chunk},
    },
};

/// Each takes a few descriptors, and can have a chunk of output in the keeper's memory.
const COMMANDS_PER_USER: usize = 128;

impl Shell {
    pub(super) fn start_command(
        &mut self,
        key: SessionKey,
        owner: &UserName,
        command: &[String],
        input: Option<LiveInput>,
        term: Option<&str>,
    ) -> Result<(), Refusal> {
        let attempt = key.attempt;
        let refuse = |why: &str| Code::Conflict.because(format!("task {}/{} {why}", attempt.job, attempt.index));
        let is_named =
            |id: &ContainerId| self.core.kept()[id].attempt == attempt && self.core.kept()[id].owner == *owner;
        let id = self.containers.keys().copied().find(is_named).ok_or_else(|| refuse("has ended"))?;
        let priority = self.core.admit_process(id).map_err(refuse)?;
        if self.core.is_paused(id) {
            // Most pauses are over by the time that the client asks again.
            let task = format!("task {}/{}", attempt.job, attempt.index);
            return Err(Code::Unavailable.because(format!("{task} is paused until it can have more memory")));
        }
        let container = self.containers.get_mut(&id).expect("it has just been found");
        let setup = container.setup.as_ref().ok_or_else(|| refuse("was started by an older keeper"))?;
        let init = container.init.unreaped_pid().ok_or_else(|| refuse("has ended"))?;
        let commands = self.sessions.all.iter().filter(|(key, _)| key.exec.is_some());
        let open = commands.filter(|(_, session)| session.owner == *owner && session.is_open());
        if open.count() >= COMMANDS_PER_USER {
            return Err(
                Code::OverLimit.because(format!("a user is limited to {COMMANDS_PER_USER} commands on one node"))
            );
        }

        let cannot = |cause: String| Code::Conflict.because(format!("the node cannot start the command: {cause}"));
        let Stdio { keeper: ends, process: stdio } = Stdio::open(input).map_err(|fault| cannot(fault.to_string()))?;
        make_room_for_a_chunk(&ends.output.stdout);
        let process = Arc::new(Init::default());
        let session = LiveStdin::new(ends.input, Progress::at_start(ends.is_terminal))
            .and_then(|input| Session::new(id, owner.clone(), process.clone(), input, Some(ends.output)))
            .map_err(|error| cannot(error.to_string()))?;
        session.life.send_modify(|life| life.is_starting = true);
        self.sessions.all.insert(key, Rc::new(session));

        let request = Request {
            setup: Arc::new(setup.for_command(command, term)),
            role: Role::Command { init },
            entrance: container.group.entrance(),
            priority,
            stdio,
            process: process.clone(),
        };
        container.starting_commands.push(process);
        let spawner = self.spawner.clone();
        self.on_worker(move || Outcome::CommandSpawned(key, spawner.spawn(request)));
        Ok(())
    }

    pub(in crate::keeper) fn command_spawned(&mut self, key: SessionKey, result: Result<(), StartFailure>) {
        let Some(session) = self.sessions.all.get(&key) else { return };
        if let Some(container) = self.containers.get_mut(&session.container) {
            container.starting_commands.retain(|process| !Arc::ptr_eq(process, &session.process));
            if let (Ok(()), Some(pid)) = (&result, session.process.pid()) {
                container.group.add_session(pid);
                if self.core.admit_process(session.container).is_ok_and(|priority| priority.idle == Some(true)) {
                    priority::set_for_session(pid, true);
                }
            }
        }
        let failure = match result {
            Ok(()) => None,
            Err(StartFailure::Task { code, note }) => Some(ExecExit::new(code, None, Some(note))),
            Err(StartFailure::Node { note }) => Some(ExecExit::new(None, None, Some(note))),
            Err(StartFailure::GivenUp) => Some(ExecExit::new(None, None, Some("the task has ended".into()))),
        };
        session.life.send_modify(|life| {
            life.is_starting = false;
            if let Some(exit) = failure {
                life.exit = Some((exit, now().mono));
            }
        });
    }

    /// Any child that is neither an init process nor a command is an orphan of some task, or has helped to start one.
    pub(in crate::keeper) fn note_if_command(&self, pid: Pid, WaitStatus { code, signal, .. }: WaitStatus) {
        let is_it = |session: &&Rc<Session>| session.process.unreaped_pid() == Some(pid);
        if let Some(session) = self.sessions.all.values().find(is_it) {
            session.process.note_reaped();
            session
                .life
                .send_modify(|life| _ = life.exit.get_or_insert((ExecExit::new(code, signal, None), now().mono)));
        }
    }
}
