//! The agent on the bus, and at the keeper's socket.

use std::{
    rc::Rc,
    time::{Duration, SystemTime},
};

use actix::prelude::*;
use neap_bus::{Bus, now};
use neap_messages::{
    Code, Resources, Token,
    inbox::{Envelope, ReplyTo, ToNode},
    logs::Read,
    node::{Isolation, Profile},
};
use tokio::{
    sync::{Mutex, mpsc, oneshot},
    task::spawn_blocking,
};
use tracing::{info, warn};

use super::{Agent, Effect, KeeperCommand, TICK, lines::LineCache, link};
use crate::{
    Fault, Settings, logs, machine,
    protocol::{self, FromKeeper, Incoming, ToKeeper},
};

const SWEEP_EVERY: Duration = Duration::from_secs(600);
/// How long to go on reporting after the keeper has shut down. What is left is on disk for the next start.
const LAST_WORDS: Duration = Duration::from_secs(2);

/// Runs until the keeper shuts down.
pub async fn run(bus: Bus, settings: Settings, keeper_command: Option<KeeperCommand>) -> Result<(), Fault> {
    let _lock = settings.dir.lock("agent")?;
    let core = Agent::new(profile(&settings)?, Token::random());
    let inbox = bus.listen::<ToNode>(Some(&bus.me().name)).await;
    let (done, stopped) = oneshot::channel();
    let _running = AgentActor::create(|ctx| {
        ctx.add_stream(inbox);
        let lines = Rc::new(Mutex::new(LineCache::new(bus.clone())));
        AgentActor { core, bus, settings, keeper_command, keeper: None, closing: false, lines, done: Some(done) }
    });
    _ = stopped.await;
    Ok(())
}

fn profile(settings: &Settings) -> Result<Profile, Fault> {
    let physical = machine::physical()?;
    let default = machine::default_offer(&physical);
    let offered = Resources::new(settings.cpu.unwrap_or(default.cpu), settings.mem.unwrap_or(default.mem));
    if !offered.fits_in(&physical) {
        warn!("offering {offered} on a machine that has {physical}");
    }
    let (identity, version) = (settings.dir.identity()?, env!("CARGO_PKG_VERSION").into());
    Ok(Profile { identity, version, isolation: Isolation::Unknown, physical, offered, heartbeat: settings.heartbeat })
}

struct AgentActor {
    core: Agent,
    bus: Bus,
    settings: Settings,
    keeper_command: Option<KeeperCommand>,
    keeper: Option<mpsc::UnboundedSender<ToKeeper>>,
    closing: bool,
    /// Taken in turn, so that tasks which need the same page fetch it once.
    lines: Rc<Mutex<LineCache>>,
    done: Option<oneshot::Sender<()>>,
}

impl AgentActor {
    fn perform(&mut self, effects: Vec<Effect>, ctx: &mut Context<Self>) {
        for effect in effects {
            match effect {
                Effect::ToScheduler(message) => self.bus.send(None, &message),
                Effect::ToKeeper(message) => _ = self.keeper.as_ref().map(|keeper| keeper.send(message)),
                Effect::FetchLine(id, attempt, source) => {
                    let lines = self.lines.clone();
                    let fetched = async move { lines.lock().await.get(attempt, &source).await };
                    ctx.spawn(fetched.into_actor(self).map(move |line, this, ctx| {
                        let effects = this.core.line(id, line, now());
                        this.perform(effects, ctx);
                    }));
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

    fn sweep_logs(&self) {
        let (root, total) = (self.settings.dir.all_logs(), self.settings.log_total);
        let spare: Vec<_> = self.core.attempts().map(|attempt| self.settings.dir.logs(attempt)).collect();
        spawn_blocking(move || {
            if let Err(error) = logs::sweep(&root, total, &spare, SystemTime::now()) {
                warn!("cannot delete old logs in {}: {error}", root.display());
            }
        });
    }
}

impl Actor for AgentActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.connect(ctx);
        ctx.run_interval(SWEEP_EVERY, |this, _| this.sweep_logs());
        ctx.run_interval(TICK, |this, ctx| {
            let effects = this.core.tick(now());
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
        self.closing |= message == FromKeeper::Closing;
        let effects = self.core.hear_keeper(message, now());
        self.perform(effects, ctx);
    }

    fn finished(&mut self, ctx: &mut Context<Self>) {
        self.keeper = None;
        let effects = self.core.keeper_gone(now());
        self.perform(effects, ctx);
        if self.closing {
            ctx.run_later(LAST_WORDS, |this, _| this.done = None);
        } else {
            warn!("the keeper has gone");
            self.connect(ctx);
        }
    }
}
