//! The keeper: the parent of every container. It knows nothing of the cluster, and works whether or not an agent is
//! connected.
//!
//! This is the shell around [`neap_keeper_core::Keeper`], which makes every decision. The main thread runs that core,
//! sends signals, and uses `/proc` and cgroup files. Whatever may wait for a disk runs elsewhere, so that it cannot delay
//! a lease or an eviction: logs, records and size files on the disk thread, and each start and each reclaim on a worker.

mod container;
mod cpu_demand;
mod disk;
mod effects;
mod handover;
mod meter;
mod orphans;
mod output;
mod priority;
mod reaper;
pub mod records;
mod scratch;
mod sessions;
mod signals;
mod size_file;
mod spares;
mod spawn;
mod stdio;

use std::{
    collections::{BTreeMap, VecDeque},
    fs::File,
    future::pending,
    os::fd::RawFd,
    sync::Arc,
    time::Duration,
};

use neap_keeper_core::{Input, Keeper, StartFailure};
use neap_messages::{ContainerId, Cpu, Moment, Token};
use nix::sys::signal::Signal;
use rustix::process::geteuid;
use tokio::{
    net::{UnixListener, UnixStream},
    select,
    sync::mpsc,
    task::{JoinHandle, LocalSet, spawn_blocking, spawn_local},
    time::{sleep, timeout},
};
use tracing::info;

use self::{
    container::Container,
    disk::{Disk, Suspension},
    handover::{Handover, Invocation, Successor, Trigger},
    sessions::{Answerer, SessionKey, Sessions},
    signals::Signals,
    spares::Spares,
    spawn::Spawner,
};
pub use self::{handover::check_handover, orphans::clear_up};
use crate::{
    Settings,
    calls::Call,
    clock::{now, time_suspended},
    dir,
    fault::{Doing, Fault},
    frames,
    gauge::Gauge,
    isolation::{self, Isolator},
    protocol::{FromKeeper, ToKeeper},
    stderr,
};

/// How long a keeper that its agent started stays without agent or containers.
const IDLE_EXIT_AFTER: Duration = Duration::from_secs(10);
/// Tokio's clock stands still while the machine is suspended and a lease's does not, so no sleep is longer than this.
const LONGEST_SLEEP: Duration = Duration::from_millis(250);
/// A smaller difference between the clocks is only noise.
const SHORTEST_SUSPEND: Duration = Duration::from_secs(1);
/// How many starts may hang at the same time before they hold up others.
const MAX_WORKERS: usize = 1024;
/// How many of the agent's messages are read ahead.
const READ_AHEAD: usize = 64;
/// How long a keeper that is exiting waits for its agent to read the last messages, and for its disk thread.
const EXIT_WITHIN: Duration = Duration::from_secs(1);

struct Shell {
    core: Keeper,
    /// Answers to effects, which the core gets before any other input.
    answers: VecDeque<Input>,
    settings: Arc<Settings>,
    invocation: Invocation,
    containers: BTreeMap<ContainerId, Container>,
    /// These groups lie inside the isolator's, and so are dropped before it.
    spares: Spares,
    isolator: Box<dyn Isolator>,
    /// The quota that the kernel last refused, so that each refusal is logged once.
    refused_quota: Option<Option<Cpu>>,
    gauge: Gauge,
    spawner: Arc<Spawner>,
    disk: Disk,
    events: mpsc::UnboundedSender<Event>,
    busy_workers: usize,
    agent: Option<Connection>,
    handover: Handover,
    sockets: Sockets,
    sessions: Sessions,
    /// The locked pid file.
    lock: File,
}

struct Sockets {
    /// For the agent's one lasting connection.
    agent: UnixListener,
    /// For its [calls](crate::calls).
    calls: UnixListener,
}

/// What the other threads tell the main one. Each container has at most a few of these under way.
enum Event {
    Input(Input),
    OomAlarm(ContainerId),
    WorkerDone(Outcome),
    DiskSuspended(Suspension),
    Call(Box<Call>, Answerer),
}

/// What a worker thread has come to.
#[allow(clippy::large_enum_variant, reason = "an outcome is moved once, to the main thread")]
enum Outcome {
    Input(Input),
    /// The init process has become its program, or has died.
    Spawned(ContainerId, Result<(), StartFailure>),
    CommandSpawned(SessionKey, Result<(), StartFailure>),
    Examined(Option<Successor>),
}

struct Connection {
    outgoing: mpsc::UnboundedSender<FromKeeper>,
    incoming: mpsc::Receiver<ToKeeper>,
    reader: JoinHandle<()>,
}

enum Ending {
    Exit,
    /// The node is empty, and a program that cannot take over its state is to be the keeper.
    GiveWay(Invocation),
}

/// Runs until SIGTERM or SIGINT, which stop every container, or with `until_idle` until nothing needs it.
pub fn run(settings: Settings, until_idle: bool) -> Result<(), Fault> {
    signals::block()?;
    let lock = settings.dir.lock("keeper", settings.run_as)?;
    let cpu_times = isolation::earlier_cpu_times(&settings.dir);
    orphans::kill(&settings.dir);
    scratch::clear(&settings.dir, false);
    let invocation = Invocation::of_this_process(until_idle)?;
    serve(|events| {
        let isolator = isolation::choose(&settings)?;
        let core = Keeper::new(Token::random(), isolator.kind(), records::recover(&settings.dir, &cpu_times)?);
        // An agent that can connect to the first socket expects the second to be there.
        let calls = dir::listen(&settings.dir.calls_socket())?;
        let sockets = Sockets { agent: dir::listen(&settings.dir.keeper_socket())?, calls };
        info!("keeping tasks with isolation {}", isolator.kind());
        Shell::new(core, settings, invocation, isolator, sockets, lock, events)
    })
}

/// Carries on from the state that the keeper, which was this process before its exec, left in the file `state`.
///
/// # Safety
/// Nothing in this process may own `state`, or the descriptors that it lists.
pub unsafe fn take_over(state: RawFd) -> Result<(), Fault> {
    signals::block()?;
    // SAFETY: the caller's promise is passed on.
    serve(|events| unsafe { handover::restore(state, events) })
}

fn serve(make_shell: impl FnOnce(mpsc::UnboundedSender<Event>) -> Result<Shell, Fault>) -> Result<(), Fault> {
    stderr::start_thread().doing("start a thread")?;
    reaper::become_subreaper()?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(MAX_WORKERS)
        .thread_keep_alive(Duration::MAX)
        .build()
        .doing("start a runtime")?;
    let ending = LocalSet::new().block_on(&runtime, async {
        // Where no more threads can be made, tokio waits for a worker that it has. With none it would panic.
        drop(spawn_blocking(|| ()));
        let signals = Signals::new()?;
        let (sender, events) = mpsc::unbounded_channel();
        Ok::<_, Fault>(make_shell(sender)?.run(signals, events).await)
    });
    // A worker may be stuck looking up an account.
    runtime.shutdown_background();
    stderr::flush();
    match ending? {
        Ending::Exit => Ok(()),
        // The agent that started this keeper starts the next as soon as the socket closes.
        Ending::GiveWay(invocation) if invocation.until_idle => Ok(()),
        Ending::GiveWay(invocation) => Err(invocation.exec_afresh()),
    }
}

impl Shell {
    fn new(
        core: Keeper,
        settings: Settings,
        invocation: Invocation,
        isolator: Box<dyn Isolator>,
        sockets: Sockets,
        lock: File,
        events: mpsc::UnboundedSender<Event>,
    ) -> Result<Self, Fault> {
        let settings = Arc::new(settings);
        Ok(Self {
            core,
            answers: VecDeque::new(),
            containers: BTreeMap::new(),
            spares: Spares::default(),
            isolator,
            refused_quota: None,
            gauge: Gauge::default(),
            spawner: Arc::new(Spawner::new(settings.clone(), invocation.open_files())),
            disk: Disk::start(settings.clone(), events.clone()).doing("start a thread")?,
            events,
            busy_workers: 0,
            agent: None,
            handover: Handover::default(),
            sockets,
            sessions: Sessions::default(),
            lock,
            settings,
            invocation,
        })
    }

    async fn run(mut self, signals: Signals, mut events: mpsc::UnboundedReceiver<Event>) -> Ending {
        // Setting the action of SIGCHLD has discarded any that was pending from before a handover.
        self.reap_children();
        let mut last_needed = now().mono;
        let mut suspended_before = time_suspended();
        loop {
            let time = now().mono;
            let slept = time_suspended().saturating_sub(suspended_before);
            if slept >= SHORTEST_SUSPEND {
                suspended_before += slept;
                self.handle(Input::Resumed(slept));
            }
            if self.core.next_tick().is_some_and(|due| due <= time) {
                self.handle(Input::Tick);
            }
            self.sweep_sessions(time);
            if self.agent.is_some() || !self.core.is_empty() {
                last_needed = time;
            }
            let is_unneeded = self.invocation.until_idle && time.since(last_needed) >= IDLE_EXIT_AFTER;
            if is_unneeded || (self.core.is_closing() && self.core.is_empty()) {
                break;
            }
            self.prepare_handover(time);

            let pause = self.time_to_sleep(time);
            let agent = if self.handover.holds_agent_back(time) { None } else { self.agent.as_mut() };
            select! {
                () = sleep(pause) => {}
                signal = signals.next() => self.on_signal(signal),
                Ok((socket, _)) = self.sockets.agent.accept(), if !self.core.is_closing() => self.connect(socket),
                Ok((socket, _)) = self.sockets.calls.accept() => {
                    if is_trusted(&socket) {
                        self.accept_call(socket);
                    }
                }
                message = next_message(agent) => self.hear_agent(message),
                Some(event) = events.recv() => match event {
                    Event::Input(input) => self.handle(input),
                    Event::OomAlarm(id) => self.on_oom_alarm(id),
                    Event::WorkerDone(outcome) => self.worker_done(outcome),
                    Event::Call(call, answerer) => self.serve_call(*call, answerer),
                    Event::DiskSuspended(suspension) => {
                        if let Some(ending) = self.complete_handover(suspension) {
                            return ending;
                        }
                    }
                },
            }
        }
        self.exit(events).await;
        Ending::Exit
    }

    fn time_to_sleep(&self, time: Moment) -> Duration {
        self.core.next_tick().map_or(LONGEST_SLEEP, |due| due.since(time).min(LONGEST_SLEEP))
    }

    /// Gives the core an input, and then the answers to its effects, until none is left.
    fn handle(&mut self, input: Input) {
        self.answers.push_back(input);
        while let Some(input) = self.answers.pop_front() {
            for effect in self.core.handle(input, now()) {
                self.perform(effect);
            }
        }
    }

    fn on_signal(&mut self, signal: Signal) {
        match signal {
            Signal::SIGCHLD => self.reap_children(),
            Signal::SIGHUP => self.look_for_successor(Trigger::Reload),
            _ => self.handle(Input::Close),
        }
    }

    /// A new agent takes the place of the one that is connected.
    fn connect(&mut self, socket: UnixStream) {
        if !is_trusted(&socket) {
            return;
        }
        let (outgoing, mut frames) = frames::open(socket);
        let (forward, incoming) = mpsc::channel(READ_AHEAD);
        let reader = spawn_local(async move {
            while let Some(message) = frames.next().await {
                if forward.send(message).await.is_err() {
                    break;
                }
            }
        });
        if let Some(earlier) = self.agent.replace(Connection { outgoing, incoming, reader }) {
            earlier.reader.abort();
        }
        self.handle(Input::AgentConnected { program: self.invocation.program().to_str().map(String::from) });
        self.look_for_successor(Trigger::NewAgent);
    }

    fn hear_agent(&mut self, message: Option<ToKeeper>) {
        let Some(message) = message else {
            self.agent = None;
            self.handle(Input::AgentGone);
            return;
        };
        if matches!(message, ToKeeper::Measure { .. }) {
            self.disk.remove_groups(self.spares.take_expired());
        }
        self.handle(Input::FromAgent(message));
    }

    /// Runs `work` on a thread of its own.
    fn on_worker(&mut self, work: impl FnOnce() -> Outcome + Send + 'static) {
        self.busy_workers += 1;
        let events = self.events.clone();
        spawn_blocking(move || _ = events.send(Event::WorkerDone(work())));
    }

    fn worker_done(&mut self, outcome: Outcome) {
        self.busy_workers -= 1;
        match outcome {
            Outcome::Input(input) => self.handle(input),
            Outcome::Spawned(id, result) => self.spawned(id, result),
            Outcome::CommandSpawned(key, result) => self.command_spawned(key, result),
            Outcome::Examined(successor) => self.examined(successor),
        }
    }

    /// Lets the disk thread finish its work, and the agent read all that was sent.
    async fn exit(mut self, mut events: mpsc::UnboundedReceiver<Event>) {
        self.disk.suspend(self.invocation.program());
        let disk_is_done = async { while !matches!(events.recv().await, Some(Event::DiskSuspended(_))) {} };
        _ = timeout(EXIT_WITHIN, disk_is_done).await;
        if let Some(Connection { outgoing, mut incoming, .. }) = self.agent.take() {
            drop(outgoing);
            let agent_has_hung_up = async { while incoming.recv().await.is_some() {} };
            _ = timeout(EXIT_WITHIN, agent_has_hung_up).await;
        }
    }
}

fn is_trusted(socket: &UnixStream) -> bool {
    socket.peer_cred().is_ok_and(|peer| peer.uid() == 0 || peer.uid() == geteuid().as_raw())
}

/// `None` when the agent has gone. Without an agent, it never returns.
async fn next_message(agent: Option<&mut Connection>) -> Option<ToKeeper> {
    match agent {
        Some(agent) => agent.incoming.recv().await,
        None => pending().await,
    }
}
