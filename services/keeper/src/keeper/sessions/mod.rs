//! Serving the agent's [calls](crate::calls): live input, terminals, further commands in a container, and waiting for output.
//!
//! This runs on the main thread. It uses only pipes and terminals that never block, so it cannot delay a lease.

mod exec;
mod input;
mod output;
mod session;

use std::{collections::BTreeMap, io, os::fd::OwnedFd, rc::Rc, sync::Arc, time::Duration};

use futures_util::future::select_all;
use neap_keeper_core::{Input, protocol::StartOrder};
use neap_messages::{
    Attempt, Code, ContainerId, Moment, Refusal, Reply, Token,
    admin::LONGEST_WAIT,
    streams::{CLIENT_TIMEOUT, NodeStreamRequest, StreamAction, StreamReply, StreamRequest},
};
use serde::{Deserialize, Serialize};
use tokio::{net::UnixStream, sync::mpsc, task::spawn_local, time::timeout};

use self::input::{LiveStdin, Progress};
pub use self::session::{SavedSession, Session};
use super::{Event, Shell};
use crate::{calls::Call, frames, isolation::Init};

/// A command that has been hung up on is remembered for this long, so that a late copy of its start is known as one.
const REMEMBER_FOR: Duration = Duration::from_secs(60);
const SWEEP_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SessionKey {
    pub attempt: Attempt,
    /// The id of a command. `None` stands for the init process.
    pub exec: Option<Token>,
}

impl SessionKey {
    fn of_task(attempt: Attempt) -> Self {
        Self { attempt, exec: None }
    }
}

pub type Answerer = mpsc::UnboundedSender<Reply<StreamReply>>;

#[derive(Default)]
pub struct Sessions {
    pub all: BTreeMap<SessionKey, Rc<Session>>,
    last_sweep: Moment,
}

impl Sessions {
    /// For a task whose input comes from a client.
    pub fn add_task(
        &mut self,
        order: &StartOrder,
        init: Arc<Init>,
        pipe: OwnedFd,
        is_terminal: bool,
    ) -> io::Result<()> {
        let input = LiveStdin::new(Some(pipe), Progress::at_start(is_terminal))?;
        let session = Session::new(order.id, order.owner.clone(), init, input, None)?;
        self.all.insert(SessionKey::of_task(order.attempt), Rc::new(session));
        Ok(())
    }

    /// The container has ended. Its commands stay until their clients have read how they ended.
    pub fn remove_task(&mut self, attempt: Attempt, container: ContainerId) {
        let key = SessionKey::of_task(attempt);
        if self.all.get(&key).is_some_and(|session| session.container == container) {
            self.all.remove(&key);
        }
    }

    /// Gives up on the clients that have been silent for too long. Returns the containers that wait for input from those.
    fn sweep(&mut self, now: Moment) -> Vec<ContainerId> {
        let mut abandoned = Vec::new();
        if now.since(self.last_sweep) < SWEEP_EVERY {
            return abandoned;
        }
        self.last_sweep = now;
        self.all.retain(|key, session| {
            let silence = now.since(session.last_heard.get());
            if key.exec.is_none() {
                if silence >= CLIENT_TIMEOUT && session.input.descriptor().is_some() {
                    abandoned.push(session.container);
                }
                return true;
            }
            if silence >= CLIENT_TIMEOUT {
                session.hang_up();
            }
            session.is_open() || silence < REMEMBER_FOR
        });
        abandoned
    }

    /// An interactive shell ignores SIGTERM, and ends at SIGHUP. That would end other programs before they could save their work.
    pub fn send_sighup_to_shells(&self, container: ContainerId) {
        for session in self.all.values() {
            if session.container == container && session.is_interactive_shell() {
                session.send_sighup();
            }
        }
    }
}

impl Shell {
    /// Reads the connection's one call, and passes it to the main loop.
    pub(super) fn accept_call(&self, socket: UnixStream) {
        let events = self.events.clone();
        spawn_local(async move {
            let (answerer, mut incoming) = frames::open(socket);
            if let Some(call) = incoming.next().await {
                _ = events.send(Event::Call(Box::new(call), answerer));
            }
        });
    }

    pub(super) fn serve_call(&mut self, call: Call, answerer: Answerer) {
        match call {
            Call::AwaitOutput(read) => self.await_output(&read, answerer),
            Call::Stream(request) => match self.find_or_start(&request) {
                Ok(session) => {
                    spawn_local(async move { answerer.send(session.serve(request.request.action).await.into()).ok() });
                }
                Err(refusal) => _ = answerer.send(Reply::Error(refusal)),
            },
        }
    }

    fn find_or_start(
        &mut self,
        NodeStreamRequest { owner, request, .. }: &NodeStreamRequest,
    ) -> Result<Rc<Session>, Refusal> {
        request.validate()?;
        let StreamRequest { attempt, exec, action, .. } = request;
        let key = SessionKey { attempt: *attempt, exec: *exec };
        if let StreamAction::Start { command, input, term } = action
            && !self.sessions.all.contains_key(&key)
        {
            self.start_command(key, owner, command, *input, term.as_deref())?;
        }
        let session = self.sessions.all.get(&key).filter(|session| session.owner == *owner);
        session.cloned().ok_or_else(|| {
            let what = if exec.is_some() { "no such command" } else { "no input that is open" };
            Code::NotFound.because(format!("task {}/{} has {what} on its node", attempt.job, attempt.index))
        })
    }

    fn await_output(&self, read: &[(Attempt, u64)], answerer: Answerer) {
        let mut waits = Vec::new();
        for (id, container) in &self.containers {
            let attempt = self.core.kept()[id].attempt;
            if let Some(&(_, bytes_read)) = read.iter().find(|(named, _)| *named == attempt) {
                let mut written = container.written.clone();
                // The wait fails when the container's logs are complete.
                waits.push(Box::pin(async move { _ = written.wait_for(|written| *written > bytes_read).await }));
            }
        }
        let all_are_running = !waits.is_empty() && waits.len() >= read.len();
        spawn_local(async move {
            if all_are_running {
                _ = timeout(LONGEST_WAIT.duration(), select_all(waits)).await;
            }
            _ = answerer.send(Reply::Ok(StreamReply::default()));
        });
    }

    pub(super) fn sweep_sessions(&mut self, now: Moment) {
        for container in self.sessions.sweep(now) {
            self.handle(Input::ClientGone(container));
        }
    }
}

#[cfg(test)]
mod tests {
    use neap_messages::{JobId, TaskIndex};

    use super::*;
    use crate::clock::now;

    fn session(container: u64) -> Rc<Session> {
        let (_, writer) = io::pipe().unwrap();
        let input = LiveStdin::new(Some(writer.into()), Progress::default()).unwrap();
        Rc::new(Session::new(ContainerId(container), "ada".parse().unwrap(), Arc::default(), input, None).unwrap())
    }

    #[tokio::test]
    async fn a_silent_client_loses_its_command_and_its_task_unless_that_has_all_its_input() {
        let attempt = |job| Attempt { job: JobId(job), index: TaskIndex(0), number: 1 };
        let [waiting, complete, command] = [1, 2, 2].map(session);
        complete.input.close();
        let mut sessions = Sessions::default();
        sessions.all.insert(SessionKey::of_task(attempt(1)), waiting.clone());
        sessions.all.insert(SessionKey::of_task(attempt(2)), complete);
        sessions.all.insert(SessionKey { attempt: attempt(2), exec: Some(Token::default()) }, command.clone());

        assert_eq!(sessions.sweep(now().mono + CLIENT_TIMEOUT / 2), []);
        assert!(!command.is_hung_up.get());

        assert_eq!(sessions.sweep(now().mono + CLIENT_TIMEOUT), [ContainerId(1)]);
        assert!(waiting.input.descriptor().is_some(), "the task would take that for the end of its input");
        assert!(command.is_hung_up.get());
        assert_eq!(sessions.all.len(), 2);
    }
}
