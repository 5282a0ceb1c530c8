//! The keeper: the parent of every container. It starts, limits, stops and reaps them, caps their logs, and writes their
//! exits to disk. It knows nothing of the cluster, and does all this whether or not an agent is connected.

mod body;
mod container;
mod controls;
mod meter;
mod orphans;
mod output;
mod reaper;
pub mod records;
mod restraint;
mod spares;
mod spawn;
mod standing;
mod watch;

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    rc::Rc,
    time::Duration,
};

use neap_messages::{
    Class, ContainerId, Reason, Token,
    capacity::Yielding,
    node::{Isolation, Status},
    resize::Applied,
};
use rustix::process::geteuid;
use tokio::{
    net::UnixStream,
    select,
    signal::unix::{SignalKind, signal},
    sync::{Notify, mpsc::UnboundedSender},
    task::{JoinHandle, LocalSet, spawn_local},
    time::{sleep, timeout},
};
use tracing::info;

pub use self::orphans::clear_up;
use self::{controls::Controls, reaper::Reaper, restraint::Reins, spares::Spares, spawn::Spawner, standing::Standing};
use crate::{
    Settings, dir,
    fault::{Doing, Fault},
    frames,
    isolation::{self, Isolator},
    machine::Gauge,
    protocol::{FromKeeper, Kept, Order, ToKeeper},
    sizing::{Crowd, Sizer},
};

/// How long a keeper that its agent started stays without agent or containers.
const IDLE: Duration = Duration::from_secs(10);
/// However many containers want watching, their samples are on average this far apart.
const SAMPLE_SPACING: Duration = Duration::from_micros(300);
/// Starts that may hang at the same time before they hold up others.
const STARTS_AT_ONCE: usize = 1024;

struct Keeper {
    instance: Token,
    settings: Settings,
    /// They lie inside the isolator's groups, and so are dropped before it.
    spares: RefCell<Spares>,
    isolator: Box<dyn Isolator>,
    spawner: Spawner,
    reaper: Reaper,
    gauge: RefCell<Gauge>,
    reins: RefCell<Reins>,
    crowd: RefCell<Crowd>,
    /// Every container, until the agent says that its end is in the journal.
    kept: RefCell<BTreeMap<ContainerId, Kept>>,
    /// Those of them that have not ended.
    live: RefCell<BTreeMap<ContainerId, Rc<Controls>>>,
    agent: RefCell<Option<UnboundedSender<FromKeeper>>>,
    /// Has the guard look at once.
    alert: Notify,
    closing: Cell<bool>,
}

/// Runs until SIGTERM or SIGINT, which stop every container, or with `until_idle` until nothing needs it.
pub fn run(settings: Settings, until_idle: bool) -> Result<(), Fault> {
    let _lock = settings.dir.lock("keeper", settings.run_as)?;
    orphans::kill(&settings.dir);
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    // A task is killed when the thread that started it ends.
    runtime.enable_all().thread_keep_alive(Duration::MAX).max_blocking_threads(STARTS_AT_ONCE);
    let runtime = runtime.build().doing("start a runtime")?;
    let served = LocalSet::new().block_on(&runtime, async {
        let keeper = Keeper {
            instance: Token::random(),
            isolator: isolation::choose(&settings)?,
            spawner: Spawner::new(&settings),
            reaper: Reaper::start()?,
            kept: RefCell::new(records::recover(&settings.dir)?),
            spares: RefCell::default(),
            gauge: RefCell::default(),
            reins: RefCell::default(),
            crowd: RefCell::default(),
            live: RefCell::default(),
            agent: RefCell::default(),
            alert: Notify::new(),
            closing: false.into(),
            settings,
        };
        Rc::new(keeper).serve(until_idle).await
    });
    // A thread may be stuck looking up an account.
    runtime.shutdown_background();
    served
}

impl Keeper {
    async fn serve(self: Rc<Self>, until_idle: bool) -> Result<(), Fault> {
        let mut terminate = signal(SignalKind::terminate()).doing("handle signals")?;
        let mut interrupt = signal(SignalKind::interrupt()).doing("handle signals")?;
        let listener = dir::listen(&self.settings.dir.keeper_socket())?;
        info!("keeping containers with isolation {}", self.isolator.kind());
        spawn_local(self.clone().watch());
        let mut conversation: Option<JoinHandle<()>> = None;
        loop {
            select! {
                Ok((socket, _)) = listener.accept() => {
                    if socket.peer_cred().is_ok_and(|peer| [0, geteuid().as_raw()].contains(&peer.uid())) {
                        conversation.take().inspect(JoinHandle::abort);
                        conversation = Some(spawn_local(self.clone().converse(socket)));
                    }
                }
                () = sleep(IDLE), if until_idle => {
                    if self.agent.borrow().is_none() && self.live.borrow().is_empty() {
                        break;
                    }
                }
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
            }
        }
        self.close().await;
        // The agent hangs up once it has read all that was sent.
        self.agent.take();
        if let Some(conversation) = conversation {
            _ = timeout(Duration::from_secs(1), conversation).await;
        }
        Ok(())
    }

    async fn close(&self) {
        self.closing.set(true);
        self.tell(FromKeeper::Closing);
        self.live
            .borrow()
            .values()
            .for_each(|controls| controls.stop(Reason::NodeLost, Some("the node was shut down")));
        while !self.live.borrow().is_empty() {
            sleep(Duration::from_millis(5)).await;
        }
    }

    async fn converse(self: Rc<Self>, socket: UnixStream) {
        let (agent, mut incoming) = frames::open(socket);
        self.agent.replace(Some(agent));
        let containers = self.kept.borrow().values().cloned().collect();
        self.tell(FromKeeper::Hello { instance: self.instance, isolation: self.isolator.kind(), containers });
        while let Some(message) = incoming.next().await {
            self.obey(message);
        }
        self.crowd.borrow_mut().restraint.is_cut_off = true;
        self.agent.take();
    }

    fn obey(self: &Rc<Self>, message: ToKeeper) {
        let each_live = |act: &dyn Fn(&Controls)| self.live.borrow().values().for_each(|controls| act(controls));
        match message {
            ToKeeper::Start(order) => self.start(order),
            ToKeeper::Stop { id, reason, note } => {
                self.live.borrow().get(&id).inspect(|controls| controls.stop(reason, note.as_deref()));
            }
            ToKeeper::Resize { id, grant } => {
                self.kept.borrow_mut().entry(id).and_modify(|kept| kept.grant.clone_from(&grant));
                self.live.borrow().get(&id).into_iter().for_each(|controls| controls.resize(grant.clone()));
            }
            ToKeeper::Renew { ids, until } => {
                let live = self.live.borrow();
                ids.iter()
                    .filter_map(|id| live.get(id))
                    .for_each(|controls| controls.lease.update(|lease| lease.map(|lease| lease.max(until))));
            }
            ToKeeper::Forget { id } => {
                if !self.live.borrow().contains_key(&id) && self.kept.borrow_mut().remove(&id).is_some() {
                    records::forget(&self.settings.dir, id);
                }
            }
            ToKeeper::Measure { machine } => {
                self.spares.borrow_mut().expire();
                self.rein_in();
                let containers =
                    self.live.borrow().values().filter_map(|controls| controls.usage.borrow().clone()).collect();
                let machine = machine.then(|| self.read()).flatten();
                self.tell(FromKeeper::Measured { containers, machine, yielding: self.reins.borrow().yielding });
            }
            ToKeeper::Restrain(restraint) => {
                self.crowd.borrow_mut().restraint = restraint.clone();
                self.alert.notify_one();
                self.reins.borrow_mut().set(restraint, &*self.isolator);
                self.rein_in();
            }
            ToKeeper::Consumed { attempt, offsets } => each_live(&|controls| {
                if controls.attempt == attempt {
                    controls.reader.send_modify(|reader| reader.advance(offsets));
                }
            }),
            ToKeeper::Following { job } => each_live(&|controls| {
                if controls.attempt.job == job {
                    controls.reader.send_modify(output::Reader::renew);
                }
            }),
        }
    }

    fn start(self: &Rc<Self>, order: Order) {
        let id = order.id;
        if self.kept.borrow().contains_key(&id) {
            return;
        }
        if self.closing.get() || order.lease.is_some_and(|lease| lease <= crate::clock::now().mono) {
            return self.tell(FromKeeper::Changed { id, status: Status::Declined });
        }
        let sizer = Sizer::new(&order, &mut self.crowd.borrow_mut(), crate::clock::now().mono);
        let controls = Rc::new(Controls::new(&order, sizer));
        self.kept.borrow_mut().insert(id, Kept::new(&order));
        self.live.borrow_mut().insert(id, controls.clone());
        self.rein_in();
        if order.grant.class == Class::Opportunistic {
            self.alert.notify_one();
        }
        let keeper = self.clone();
        spawn_local(async move {
            let ended = container::run(&keeper, &order, &controls).await;
            keeper.live.borrow_mut().remove(&id);
            keeper.update(id, ended);
            keeper.rein_in();
        });
    }

    fn rein_in(&self) {
        self.reins
            .borrow_mut()
            .apply(self.live.borrow().values().map(|controls| controls.share.get()), &*self.isolator);
    }

    fn standing(&self, class: Class) -> Standing {
        let idle = class == Class::Opportunistic || self.reins.borrow().yielding == Yielding::IdleTasks;
        Standing { class, idle: (self.isolator.kind() == Isolation::None).then_some(idle) }
    }

    fn shortest_pace(&self) -> Duration {
        SAMPLE_SPACING.saturating_mul(self.live.borrow().len().try_into().unwrap_or(u32::MAX))
    }

    fn sized(&self, id: ContainerId, applied: &Applied) {
        if let Some(kept) = self.kept.borrow_mut().get_mut(&id).filter(|kept| kept.applied != *applied) {
            kept.applied.clone_from(applied);
            self.tell(FromKeeper::Sized { id, applied: applied.clone() });
        }
    }

    fn update(&self, id: ContainerId, status: Status) {
        if let Some(kept) = self.kept.borrow_mut().get_mut(&id) {
            kept.status = Some(status.clone());
            records::save(&self.settings.dir, kept);
        }
        self.tell(FromKeeper::Changed { id, status });
    }

    /// An agent that is not there learns everything from the next `Hello`.
    fn tell(&self, message: FromKeeper) {
        if let Some(agent) = &*self.agent.borrow() {
            _ = agent.send(message);
        }
    }
}
