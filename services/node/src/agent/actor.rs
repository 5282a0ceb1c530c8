//! The agent on the bus, and at the keeper's socket.

use std::{
    collections::BTreeSet,
    fs,
    rc::Rc,
    time::{Duration, SystemTime},
};

use actix::prelude::*;
use neap_bus::{ANSWER_WITHIN, Bus, now};
use neap_messages::{
    Attempt, Code, ContainerId, Refusal, Token,
    admin::{Resize, ResizeSelf},
    inbox::{Envelope, ReplyTo, SchedulerInbox, ToNode},
    logs::Read,
    node::{Isolation, Lives, Profile},
};
use rustix::process::{WaitOptions, getpid, wait};
use tokio::{
    sync::{mpsc, oneshot},
    task::spawn_blocking,
};
use tracing::{info, warn};

use super::{
    Agent, Effect, KeeperCommand, TICK,
    config_watcher::ConfigWatcher,
    inputs::{self, Fetcher},
    link,
    replacement::Replacement,
    socket::{self, Asked},
    state,
};
use crate::{
    Fault, Settings,
    local::{Addressed, Answer, Request},
    logs,
    protocol::{self, FromKeeper, Incoming, ToKeeper},
};

const LOOK_EVERY: Duration = Duration::from_millis(300);
const SWEEP_EVERY: Duration = Duration::from_secs(600);
/// How long to go on reporting after the keeper has shut down. What is left is on disk for the next start.
const LAST_WORDS: Duration = Duration::from_secs(2);

/// Reads the node's file again.
pub type Reload = Box<dyn Fn() -> Result<Settings, String>>;

/// Runs until the keeper shuts down.
pub async fn run(
    bus: Bus,
    settings: Settings,
    reload: Reload,
    keeper_command: Option<KeeperCommand>,
) -> Result<(), Fault> {
    let _lock = settings.dir.lock("agent", settings.run_as)?;
    let (identity, version) = (settings.dir.identity()?, env!("CARGO_PKG_VERSION").into());
    let profile = Profile {
        identity,
        version,
        isolation: Isolation::Unknown,
        heartbeat: settings.heartbeat,
        lives: Lives::default(),
    };
    let saved = state::load(&settings.dir)?;
    let serve_socket = socket::open(&settings)?;
    let config_watcher = ConfigWatcher::new(settings.clone(), reload)?;
    let mut core = Agent::new(profile, saved, config_watcher.facts(), Token::random(), now());
    core.recall(state::load_mark(&settings.dir));
    let inbox = bus.listen::<ToNode>(Some(&bus.me().name)).await;
    let replacement = Replacement::new(keeper_command.as_ref());
    let (done, stopped) = oneshot::channel();
    let actor = AgentActor::create(|ctx| {
        ctx.add_stream(inbox);
        let fetcher = Rc::new(Fetcher::new(bus.clone(), settings.dir.clone()));
        AgentActor {
            core,
            bus,
            settings,
            config_watcher,
            keeper_command,
            keeper: None,
            replacement,
            closing: false,
            fetcher,
            fetching: BTreeSet::new(),
            done: Some(done),
        }
    });
    tokio::select! {
        _ = stopped => {}
        () = serve_socket(actor.recipient()) => {}
    }
    Ok(())
}

struct AgentActor {
    core: Agent,
    bus: Bus,
    /// As they were at the start.
    settings: Settings,
    config_watcher: ConfigWatcher,
    keeper_command: Option<KeeperCommand>,
    keeper: Option<mpsc::UnboundedSender<ToKeeper>>,
    replacement: Replacement,
    closing: bool,
    fetcher: Rc<Fetcher>,
    /// A second fetch beside the first could still be writing when the task's account has been given the folder.
    fetching: BTreeSet<ContainerId>,
    done: Option<oneshot::Sender<()>>,
}

impl AgentActor {
    fn perform(&mut self, effects: Vec<Effect>, ctx: &mut Context<Self>) {
        for effect in effects {
            match effect {
                Effect::Save(saved) => {
                    if let Err(fault) = state::save(&self.settings.dir, &saved) {
                        warn!("{fault}; the change holds, but would not survive a restart");
                    }
                }
                Effect::ToScheduler(message) => self.bus.send(None, &message),
                Effect::Announce(announce) => self.bus.send(None, &SchedulerInbox::from(announce)),
                Effect::ToKeeper(message) => _ = self.keeper.as_ref().map(|keeper| keeper.send(message).is_ok()),
                Effect::TerminateKeeper => {
                    if !self.replacement.terminate() {
                        // Hanging up leads to a new connection, and so to a new session with the same keeper.
                        self.keeper = None;
                    }
                }
                Effect::Fetch(order) if !self.fetching.insert(order.id) => {}
                Effect::Fetch(order) => {
                    let (id, fetcher) = (order.id, self.fetcher.clone());
                    ctx.spawn(async move { fetcher.fetch(&order).await }.into_actor(self).map(
                        move |inputs, this, ctx| {
                            this.fetching.remove(&id);
                            let effects = this.core.fetched(id, inputs, now());
                            this.perform(effects, ctx);
                        },
                    ));
                }
                Effect::Discard(id) => {
                    let folder = Some(self.settings.dir.inputs(id)).filter(|folder| folder.exists());
                    folder.into_iter().for_each(|folder| _ = spawn_blocking(|| fs::remove_dir_all(folder)));
                }
                Effect::Welcomed(Ok(())) => info!("joined the cluster as {}", self.settings.name),
                Effect::Welcomed(Err(refusal)) => warn!("cannot join the cluster: {refusal}"),
                Effect::Done => self.done = None,
            }
        }
    }

    fn connect(&self, ctx: &mut Context<Self>) {
        let (dir, command) = (self.settings.dir.clone(), self.keeper_command.clone());
        let connected = async move { link::connect(&dir, command.as_ref()).await };
        ctx.spawn(connected.into_actor(self).map(|socket, this, ctx| {
            this.replacement.connected(&socket);
            let (keeper, incoming) = protocol::open(socket);
            this.keeper = Some(keeper);
            let next = |mut incoming: Incoming| async { Some((incoming.next::<FromKeeper>().await?, incoming)) };
            ctx.add_stream(futures_util::stream::unfold(incoming, next));
        }));
    }

    fn serve_logs(&self, Read { attempt, cursor }: Read, to: ReplyTo) {
        let (bus, folder, node) = (self.bus.clone(), self.settings.dir.logs(attempt), self.settings.name.clone());
        spawn_blocking(move || {
            let unreadable = |error| Code::Invalid.because(format!("{node} cannot read {}: {error}", folder.display()));
            bus.reply(&to, logs::read(&folder, cursor).map_err(unreadable));
        });
    }

    fn sweep(&self) {
        let (dir, total) = (self.settings.dir.clone(), self.settings.log_total);
        let Some(containers) = self.core.containers() else { return };
        let (inputs, logs): (_, Vec<_>) = containers.map(|(id, attempt)| (dir.inputs(id), dir.logs(attempt))).unzip();
        spawn_blocking(move || {
            inputs::sweep(&dir, &inputs, SystemTime::now());
            if let Err(error) = logs::sweep(&dir.all_logs(), total, &logs, SystemTime::now()) {
                warn!("cannot delete old logs in {}: {error}", dir.all_logs().display());
            }
        });
    }
}

impl Actor for AgentActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.connect(ctx);
        ctx.run_interval(SWEEP_EVERY, |this, _| this.sweep());
        ctx.run_interval(LOOK_EVERY, |this, ctx| {
            // As a container's first process, the agent inherits what a killed keeper leaves.
            while getpid().is_init() && matches!(wait(WaitOptions::NOHANG), Ok(Some(_))) {}
            let effects = this.core.observe(this.config_watcher.poll(), now());
            this.perform(effects, ctx);
        });
        let mut saved_mark = self.core.mark();
        ctx.run_interval(TICK, move |this, ctx| {
            if let Some(mark) = this.core.mark().filter(|mark| saved_mark.replace(*mark) != Some(*mark)) {
                state::save_mark(&this.settings.dir, mark);
            }
            let gone = this.core.holders().into_iter().filter(|holder| socket::identify(holder.pid) != Some(*holder));
            let mut effects: Vec<Effect> = gone.flat_map(|holder| this.core.holder_gone(holder, now())).collect();
            effects.extend(this.core.tick(now()));
            this.perform(effects, ctx);
        });
    }
}

impl StreamHandler<Envelope<ToNode>> for AgentActor {
    fn handle(&mut self, Envelope { reply, message, .. }: Envelope<ToNode>, ctx: &mut Context<Self>) {
        if let (ToNode::Logs(read), Some(to)) = (&message, reply) {
            self.serve_logs(read.clone(), to);
        }
        let effects = self.core.handle(message, now());
        self.perform(effects, ctx);
    }
}

impl StreamHandler<FromKeeper> for AgentActor {
    fn handle(&mut self, message: FromKeeper, ctx: &mut Context<Self>) {
        if self.replacement.is_under_way() {
            return;
        }
        self.closing |= message == FromKeeper::Closing;
        let is_outdated = match &message {
            FromKeeper::Hello { program, .. } => self.replacement.is_needed(program.as_deref()),
            _ => false,
        };
        let mut effects = self.core.hear_keeper(message, now());
        if is_outdated {
            effects.extend(self.core.replace_keeper(now()));
        }
        self.perform(effects, ctx);
    }

    fn finished(&mut self, ctx: &mut Context<Self>) {
        self.keeper = None;
        let effects = self.core.keeper_gone(now());
        self.perform(effects, ctx);
        if self.closing {
            ctx.run_later(LAST_WORDS, |this, _| this.done = None);
        } else {
            info!("the connection to the keeper has ended");
            self.connect(ctx);
        }
    }
}

impl Handler<Asked> for AgentActor {
    type Result = ResponseFuture<Result<Answer, Refusal>>;

    fn handle(
        &mut self,
        Asked(credentials, Addressed { node, request }): Asked,
        ctx: &mut Context<Self>,
    ) -> Self::Result {
        if let Some(meant) = node.filter(|node| *node != self.settings.name) {
            let mistake = format!("that is the socket of {}, not of {meant}", self.settings.name);
            return Box::pin(std::future::ready(Err(Code::NotFound.because(mistake))));
        }
        if let Request::Resize { request, resizing, wait } = request {
            let (attempt, bus) = (self.core.attempt_of(&socket::lineage(credentials)), self.bus.clone());
            return Box::pin(async move {
                let Attempt { job, index, .. } = attempt?;
                let resize = Resize { request: Some(request), job: job.into(), index: Some(index), resizing, wait };
                Ok(Answer::Resized(bus.request(None, ResizeSelf(resize), ANSWER_WITHIN).await?.into()))
            });
        }
        let answer = socket::admit(credentials, self.config_watcher.settings()).and_then(|peer| {
            let (answer, effects) = self.core.request(&request, &peer, now());
            self.perform(effects, ctx);
            answer
        });
        Box::pin(std::future::ready(answer))
    }
}
