//! The agent on the bus, and at the keeper's socket.

use std::{
    collections::{BTreeSet, VecDeque},
    rc::Rc,
    time::{Duration, SystemTime},
};

use actix::prelude::*;
use neap_bus::{ANSWER_WITHIN, Bus, now};
use neap_keeper::{
    Fault,
    dir::remove_tree,
    fault::Doing,
    frames::{self, Incoming},
    logs, neighbours,
};
use neap_keeper_core::protocol::{FromKeeper, StartOrder, ToKeeper};
use neap_messages::{
    Attempt, ClusterName, Code, ContainerId, Refusal, Token, UserName,
    admin::{Resize, ResizeSelf},
    capacity::Via,
    inbox::{Envelope, NodeInbox, ReplyTo, SchedulerInbox, ToNode},
    journal::Mark,
    node::{Isolation, Lives, Profile},
    protection::{Protect, ProtectionChange},
};
use rustix::process::{WaitOptions, getpid, wait};
use tokio::{
    sync::{mpsc, oneshot, watch},
    task::spawn_blocking,
};
use tracing::{info, warn};

use super::{
    Agent, Effect, KeeperCommand, Peer, Saved, TICK,
    config_watcher::ConfigWatcher,
    disk::Disk,
    health_check::{self, Checked, HealthCheck},
    inputs::{self, Fetcher},
    link, network,
    relay::{self, Logins, OwnerOf},
    replacement::Replacement,
    socket::{self, Asked},
    state,
    streams::StreamServer,
    unsaved::Unsaved,
};
use crate::{
    Settings,
    local::{Addressed, Answer, Request},
};

const READ_CONFIG_EVERY: Duration = Duration::from_millis(300);
const SWEEP_EVERY: Duration = Duration::from_secs(600);
/// How long to go on reporting after the keeper has shut down. What is left is on disk for the next start.
const REPORT_AFTER_CLOSING: Duration = Duration::from_secs(2);

/// Reads the node's file again.
pub type Reload = Box<dyn Fn() -> Result<Settings, String> + Send>;

/// Runs until the keeper shuts down.
pub async fn run(
    bus: Bus,
    cluster: ClusterName,
    settings: Settings,
    reload: Reload,
    keeper_command: Option<KeeperCommand>,
) -> Result<(), Fault> {
    let _lock = settings.dir.lock("agent", settings.run_as)?;
    let profile = Profile {
        identity: settings.dir.identity()?,
        version: env!("CARGO_PKG_VERSION").into(),
        isolation: Isolation::Unknown,
        heartbeat: settings.heartbeat,
        lives: Lives::default(),
    };
    let saved = state::load(&settings.dir)?;
    let listener = socket::open(&settings)?;
    let (logins, relay_listener) = Logins::open(&settings.dir, cluster).await?;
    let logins = Rc::new(logins);
    link::raise_open_files_limit();
    let config_watcher = ConfigWatcher::new(settings.clone())?;
    let disk = Disk::start(settings.dir.clone(), reload).doing("start a thread")?;
    let mut core = Agent::new(profile, saved, config_watcher.facts(), Token::random(), now())
        .with_gpu_devices(settings.gpu_devices.clone());
    core.recall(state::load_mark(&settings.dir));
    if settings.health_check.is_some() {
        core.await_health_check();
    }
    let (health_check, configured_check) = watch::channel(settings.health_check.clone());
    let inbox = bus.listen::<NodeInbox>(Some(&bus.me().name)).await;
    let replacement = Replacement::new(keeper_command.as_ref());
    let (done, stopped) = oneshot::channel();
    let actor = AgentActor::create(|ctx| {
        ctx.add_stream(inbox);
        let fetcher = Rc::new(Fetcher::new(bus.clone(), &settings));
        AgentActor {
            core,
            bus: bus.clone(),
            logins: logins.clone(),
            settings: settings.clone(),
            config_watcher,
            health_check,
            disk,
            unsaved: Unsaved::default(),
            streams: StreamServer::new(bus.clone(), settings.name.clone(), settings.dir.clone()),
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
        () = socket::serve(listener, settings, actor.clone().recipient()) => {}
        () = health_check::keep_checking(configured_check, actor.clone().recipient()) => {}
        () = relay::serve(relay_listener, logins, bus, actor.recipient()) => {}
    }
    Ok(())
}

struct AgentActor {
    core: Agent,
    bus: Bus,
    logins: Rc<Logins>,
    /// The settings as they were when the agent started.
    settings: Settings,
    config_watcher: ConfigWatcher,
    health_check: watch::Sender<Option<HealthCheck>>,
    disk: Disk,
    unsaved: Unsaved,
    streams: StreamServer,
    keeper_command: Option<KeeperCommand>,
    keeper: Option<mpsc::UnboundedSender<ToKeeper>>,
    replacement: Replacement,
    closing: bool,
    fetcher: Rc<Fetcher>,
    /// The containers whose inputs are being fetched. A second fetch beside the first could still be writing when
    /// the task's account has been given the folder.
    fetching: BTreeSet<ContainerId>,
    done: Option<oneshot::Sender<()>>,
}

impl AgentActor {
    fn perform(&mut self, effects: Vec<Effect>, ctx: &mut Context<Self>) {
        let mut effects = VecDeque::from(effects);
        while let Some(effect) = effects.pop_front() {
            match effect {
                Effect::Save(saved) => {
                    if let Some(saved) = self.unsaved.add(saved) {
                        self.save(saved, ctx);
                    }
                }
                Effect::ToScheduler(message) => {
                    if let Some(message) = self.unsaved.pass(message) {
                        self.bus.send(None, &message);
                    }
                }
                Effect::Announce(announce) => self.bus.send(None, &SchedulerInbox::from(announce)),
                Effect::ReportProtection(report) => self.bus.send(None, &SchedulerInbox::from(report)),
                Effect::ReportMeters(readings) => self.bus.send(None, &SchedulerInbox::from(readings)),
                Effect::ReportUnfit(unfit) => self.bus.send(None, &SchedulerInbox::from(unfit)),
                Effect::ReportImages(report) => self.bus.send(None, &SchedulerInbox::from(report)),
                Effect::Accept(accept) => self.bus.send(None, &SchedulerInbox::from(accept)),
                Effect::FindPorts { id, names } => {
                    let found = network::find_ports(names, &self.core.ports_in_use());
                    effects.extend(self.core.ports_found(id, found, now()));
                }
                Effect::ToKeeper(mut message) => {
                    if let ToKeeper::Start(order) = &mut message {
                        self.logins.add_variables(order);
                    }
                    if let Some(keeper) = &self.keeper {
                        _ = keeper.send(message);
                    }
                }
                Effect::TerminateKeeper => {
                    if !self.replacement.terminate() {
                        // Hanging up leads to a new connection, and so to a new session with the same keeper.
                        self.keeper = None;
                    }
                }
                Effect::Fetch(order) => self.fetch(order, ctx),
                Effect::Discard(id) => {
                    let folder = self.settings.dir.inputs(id);
                    spawn_blocking(move || remove_tree(&folder));
                }
                Effect::Welcomed(Ok(())) => info!("joined the cluster as {}", self.settings.name),
                Effect::Welcomed(Err(refusal)) => warn!("cannot join the cluster: {refusal}"),
                Effect::Done => self.done = None,
            }
        }
    }

    fn save(&self, saved: Box<Saved>, ctx: &mut Context<Self>) {
        ctx.spawn(self.disk.clone().save(saved).into_actor(self).map(|(), this, ctx| {
            let (released, next) = this.unsaved.written();
            for message in &released.messages {
                this.bus.send(None, message);
            }
            if let Some(next) = next {
                this.save(next, ctx);
            }
        }));
    }

    /// Writes the mark whenever it differs from `saved`, but at most once a tick.
    fn keep_mark_saved(saved: Option<Mark>, ctx: &mut Context<Self>) {
        ctx.run_later(TICK, move |this, ctx| match this.core.mark() {
            Some(mark) if saved != Some(mark) => {
                let written = this.disk.clone().save_mark(mark).into_actor(this);
                ctx.spawn(written.map(move |(), _, ctx| Self::keep_mark_saved(Some(mark), ctx)));
            }
            _ => Self::keep_mark_saved(saved, ctx),
        });
    }

    fn keep_reading_config(ctx: &mut Context<Self>) {
        ctx.run_later(READ_CONFIG_EVERY, |this, ctx| {
            ctx.spawn(this.disk.clone().read_config().into_actor(this).map(|read, this, ctx| {
                let effects = this.core.observe(this.config_watcher.update(read), now());
                this.perform(effects, ctx);
                let configured_check = &this.config_watcher.settings().health_check;
                if *this.health_check.borrow() != *configured_check {
                    this.health_check.send_replace(configured_check.clone());
                }
                Self::keep_reading_config(ctx);
            }));
        });
    }

    fn fetch(&mut self, mut order: StartOrder, ctx: &mut Context<Self>) {
        self.logins.fill_in_credentials(&mut order);
        let id = order.id;
        if !self.fetching.insert(id) {
            return;
        }
        let fetcher = self.fetcher.clone();
        let fetched = async move { fetcher.fetch(&order).await };
        ctx.spawn(fetched.into_actor(self).map(move |inputs, this, ctx| {
            this.fetching.remove(&id);
            let effects = this.core.fetched(id, inputs, now());
            this.perform(effects, ctx);
        }));
    }

    fn connect(&self, ctx: &mut Context<Self>) {
        let dir = self.settings.dir.clone();
        let command = self.keeper_command.clone();
        let connected = async move { link::connect(&dir, command.as_ref()).await };
        ctx.spawn(connected.into_actor(self).map(|socket, this, ctx| {
            this.replacement.connected(&socket);
            let (keeper, incoming) = frames::open(socket);
            this.keeper = Some(keeper);
            let next = |mut incoming: Incoming| async { Some((incoming.next::<FromKeeper>().await?, incoming)) };
            ctx.add_stream(futures_util::stream::unfold(incoming, next));
        }));
    }

    fn find_address(&mut self, ctx: &mut Context<Self>) {
        let configured = self.settings.address.clone();
        let servers = self.bus.servers();
        let found = async move {
            match configured {
                Some(address) => address,
                None => network::own_address(servers).await,
            }
        };
        ctx.spawn(found.into_actor(self).map(|address, this, ctx| {
            let effects = this.core.set_address(address, now());
            this.perform(effects, ctx);
        }));
    }

    /// A name that is mistyped would otherwise protect nothing, without a word.
    fn check_neighbours(&self, change: &ProtectionChange) -> Result<(), Refusal> {
        for name in change.set.neighbours() {
            neighbours::check(name, &self.settings.dir).map_err(|problem| Code::NotFound.because(problem))?;
        }
        Ok(())
    }

    fn protect(&mut self, Protect { by, change, .. }: Protect, to: ReplyTo, ctx: &mut Context<Self>) {
        let answer = self.check_neighbours(&change).and_then(|()| {
            let (answer, effects) = self.core.protect(&change, Via::Scheduler, by, now());
            self.perform(effects, ctx);
            answer
        });
        ctx.spawn(self.unsaved.all_written().into_actor(self).map(move |(), this, _| this.bus.reply(&to, answer)));
    }

    fn obey_peer(&mut self, request: &Request, peer: &Peer, ctx: &mut Context<Self>) -> Result<Answer, Refusal> {
        if let Request::Protect(change) = request {
            self.check_neighbours(change)?;
        }
        let (answer, effects) = self.core.request(request, peer, now());
        self.perform(effects, ctx);
        answer
    }

    fn tend_images(&mut self) -> Vec<Effect> {
        let images = &self.fetcher.images;
        // Without its keeper, the core does not know which containers there are.
        if self.core.containers().is_some() {
            images.tend(&self.config_watcher.settings().images, |id| self.core.owner_of(id).is_ok());
        }
        match images.news() {
            Some(images) => self.core.images_changed(images, now()),
            None => Vec::new(),
        }
    }

    fn sweep(&self) {
        let dir = self.settings.dir.clone();
        let total = self.settings.log_total;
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
        self.find_address(ctx);
        self.connect(ctx);
        ctx.run_interval(SWEEP_EVERY, |this, _| this.sweep());
        Self::keep_reading_config(ctx);
        Self::keep_mark_saved(self.core.mark(), ctx);
        ctx.run_interval(TICK, |this, ctx| {
            // As pid 1, in Docker say, the agent must reap the processes that a killed keeper leaves.
            while getpid().is_init() && matches!(wait(WaitOptions::NOHANG), Ok(Some(_))) {}
            let mut effects = Vec::new();
            for holder in this.core.holders() {
                if socket::identify(holder.pid) != Some(holder) {
                    effects.extend(this.core.holder_gone(holder, now()));
                }
            }
            effects.extend(this.tend_images());
            effects.extend(this.core.tick(now()));
            this.perform(effects, ctx);
        });
    }
}

impl StreamHandler<Envelope<NodeInbox>> for AgentActor {
    fn handle(&mut self, Envelope { reply, message, .. }: Envelope<NodeInbox>, ctx: &mut Context<Self>) {
        match (&message, reply) {
            (NodeInbox::Base(ToNode::Logs(read)), Some(to)) => self.streams.read_log(read.clone(), to),
            (NodeInbox::ReadLogs(read), Some(to)) => self.streams.read_logs(read.clone(), to),
            (NodeInbox::Stream(request), Some(to)) => return self.streams.pass_on(request.clone(), to),
            (NodeInbox::Signal(signal), Some(to)) => {
                let (answer, effects) = self.core.signal(signal.clone(), now());
                self.perform(effects, ctx);
                self.bus.reply(&to, answer);
            }
            (NodeInbox::Protect(protect), Some(to)) => self.protect(protect.clone(), to, ctx),
            (NodeInbox::Kill(kill), Some(to)) => {
                let (answer, effects) = self.core.kill(&kill.containers, now());
                self.perform(effects, ctx);
                self.bus.reply(&to, answer);
            }
            _ => {}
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
            ctx.run_later(REPORT_AFTER_CLOSING, |this, _| this.done = None);
        } else {
            info!("the connection to the keeper has ended");
            self.connect(ctx);
        }
    }
}

impl Handler<Checked> for AgentActor {
    type Result = ();

    fn handle(&mut self, Checked(result): Checked, ctx: &mut Context<Self>) {
        let effects = self.core.health_checked(result, now());
        self.perform(effects, ctx);
    }
}

impl Handler<OwnerOf> for AgentActor {
    type Result = Result<UserName, Refusal>;

    fn handle(&mut self, OwnerOf(container): OwnerOf, _: &mut Context<Self>) -> Self::Result {
        self.core.owner_of(container)
    }
}

impl Handler<Asked> for AgentActor {
    type Result = ResponseActFuture<Self, Result<Answer, Refusal>>;

    fn handle(&mut self, Asked { credentials, request, place }: Asked, _: &mut Context<Self>) -> Self::Result {
        let Addressed { node, request } = request;
        if let Some(meant) = node.filter(|node| *node != self.settings.name) {
            let mistake = format!("that is the socket of {}, not of {meant}", self.settings.name);
            return Box::pin(fut::ready(Err(Code::NotFound.because(mistake))));
        }
        if let Request::Resize { request, resizing, wait } = request {
            let attempt = self.core.attempt_of(&socket::lineage(credentials));
            let bus = self.bus.clone();
            return Box::pin(fut::wrap_future(async move {
                let _place = place;
                let Attempt { job, index, .. } = attempt?;
                let resize = Resize { request: Some(request), job: job.into(), index: Some(index), resizing, wait };
                Ok(Answer::Resized(bus.request(None, ResizeSelf(resize), ANSWER_WITHIN).await?.into()))
            }));
        }
        let settings = self.config_watcher.settings().clone();
        let admitted = spawn_blocking(move || (socket::admit(credentials, &settings), place));
        Box::pin(admitted.into_actor(self).then(move |admitted, this, ctx| {
            let (peer, place) = admitted.expect("looking up an account does not panic");
            let answer = peer.and_then(|peer| this.obey_peer(&request, &peer, ctx));
            let written = this.unsaved.all_written();
            fut::wrap_future(async move {
                written.await;
                drop(place);
                answer
            })
        }))
    }
}
