//! `neap serve`: the services, each with a connection of its own, also when they share a process.

mod config;
mod signals;

use std::{
    env,
    io::{self, IsTerminal},
    path::PathBuf,
    sync::LazyLock,
    time::Duration,
};

use clap::{Args, ValueEnum};
use neap_admin::AdminActor;
use neap_bus::{Access, Bus, Store};
use neap_master::MasterActor;
use neap_messages::{
    PeerName,
    subject::{Role, Sender},
};
use neap_node::{
    agent::{self, KeeperCommand},
    isolation, keeper,
};
use neap_planner::PlannerActor;
use neap_scheduler::{Resign, SchedulerActor};
use tokio::{
    net::TcpListener,
    select,
    sync::oneshot,
    time::{sleep, timeout},
};
use tracing::{info, warn};
use tracing_subscriber::{filter::Targets, prelude::*};

pub use self::{
    config::{Config, ControlConfig, Exact, Listen, NodeConfig, Whom, heartbeat},
    signals::Signals,
};
use crate::{
    args::Global,
    block_on,
    failure::{Failure, Outcome, exit},
};

#[derive(Args)]
pub struct ServeArgs {
    service: Service,
    /// A TOML file of settings
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// This node's or service's name [default: the host's]
    #[arg(long)]
    name: Option<PeerName>,
    /// For a keeper: exit when there has been no agent and no container for a while
    #[arg(long, hide = true)]
    until_idle: bool,
}

impl ServeArgs {
    pub fn is_keeper(&self) -> bool {
        self.service == Service::Keeper
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Service {
    /// Scheduler, planner, master and admin together
    Control,
    Scheduler,
    Planner,
    Master,
    Admin,
    /// A node's agent, which starts a keeper if there is none
    Node,
    /// The parent of a node's containers
    Keeper,
}

pub fn serve(global: &Global, args: &ServeArgs) -> Outcome {
    let config = args.config.as_deref().map(Config::load).transpose()?.unwrap_or_default();
    let name = args.name.clone().or(config.name).map_or_else(host_name, Ok)?;
    let cluster = Global {
        json: false,
        url: global.url.clone().or(config.url),
        creds: global.creds.clone().or(config.creds),
        cluster: global.cluster.clone().or(config.cluster),
    };
    start_logging(global.json)?;
    let node = config.node.unwrap_or_default();
    match args.service {
        Service::Keeper => Ok(keeper::run(node.settings(name.into())?, args.until_idle).map(|()| exit::DONE)?),
        Service::Node => block_on(run_agent(&cluster.access()?, args, &node, name)),
        service => block_on(run_control(&cluster.access()?, service, &config.control.unwrap_or_default(), name)),
    }
}

/// Remembered from the start, because the answer changes once an upgrade has replaced the file.
pub fn this_program() -> Result<PathBuf, Failure> {
    static PROGRAM: LazyLock<io::Result<PathBuf>> = LazyLock::new(env::current_exe);
    PROGRAM.as_ref().cloned().map_err(|error| Failure::broken(format!("cannot find neap's own program: {error}")))
}

fn host_name() -> Result<PeerName, Failure> {
    let name = rustix::system::uname().nodename().to_string_lossy().parse();
    name.map_err(|bad| Failure::usage(format!("give --name, since the host's will not do: {bad}")))
}

fn start_logging(json: bool) -> Result<(), Failure> {
    let filter = env::var("NEAP_LOG").unwrap_or("neap=info".into());
    let filter: Targets = filter.parse().map_err(|error| Failure::usage(format!("NEAP_LOG is {filter:?}: {error}")))?;
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_ansi(io::stderr().is_terminal());
    tracing_subscriber::registry().with(if json { lines.json().boxed() } else { lines.boxed() }).with(filter).init();
    Ok(())
}

/// A service may well be started before its NATS server.
async fn connect(access: &Access, role: Role, name: &PeerName) -> Result<Bus, Failure> {
    loop {
        match Bus::connect(access, Sender { role, name: name.clone() }).await {
            Err(error) if error.is_transient() => warn!("{error}; trying again"),
            connected => return Ok(connected?),
        }
        sleep(Duration::from_millis(250)).await;
    }
}

async fn run_agent(access: &Access, args: &ServeArgs, config: &NodeConfig, name: PeerName) -> Outcome {
    let settings = config.settings(name.clone().into())?;
    let mut keeper_args = ["serve", "keeper", "--until-idle", "--name", name.as_str()].map(Into::into).to_vec();
    keeper_args.extend(args.config.iter().flat_map(|file| ["--config".into(), file.into()]));
    let keeper = Some(KeeperCommand { program: this_program()?, args: keeper_args })
        .filter(|_| config.start_keeper != Some(false));
    if keeper.is_some() {
        isolation::make_way();
    }
    // Holds and local changes must work while the bus is down, so the agent does not wait for it.
    let me = Sender { role: Role::Node, name };
    let bus = match Bus::connect(access, me.clone()).await {
        Err(error) if error.is_transient() => {
            warn!("{error}; trying again");
            Bus::connect_later(access, me).await
        }
        connected => connected,
    };
    let (file, first) = (args.config.clone().filter(|file| file.is_file()), settings.clone());
    let had_settings = *config != NodeConfig::default();
    let reload = move || match &file {
        Some(file) => match Config::load(file)?.node {
            // A file that was emptied by accident must not lend the whole machine.
            None if had_settings => Err(Failure::broken(format!("{} has lost its [node] section", file.display()))),
            node => node.unwrap_or_default().settings(first.name.clone()),
        },
        None => Ok(first.clone()),
    };
    let reload = Box::new(move || reload().map_err(|failure| failure.message));
    let (mut signals, keeper_pid) = (Signals::new()?, settings.dir.pid_file("keeper"));
    select! {
        ran = agent::run(bus?, settings, reload, keeper) => ran?,
        _ = signals.next() => info!("containers run on; to stop them, terminate the keeper ({})", keeper_pid.display()),
    }
    Ok(exit::DONE)
}

/// The usual port may be another admin's, which is no reason to stay down. One that was asked for must be had.
async fn dashboard(config: &ControlConfig) -> Result<Option<TcpListener>, Failure> {
    let Some(address) = config.dashboard.map_or(Some(Listen::USUAL), |chosen| chosen.0.0) else { return Ok(None) };
    match TcpListener::bind(address).await {
        Ok(listener) => Ok(Some(listener)),
        Err(error) if config.dashboard.is_some() => {
            Err(Failure::broken(format!("the dashboard cannot listen on {address}: {error}")))
        }
        Err(error) => {
            warn!("there is no dashboard, since it cannot listen on {address}: {error}; set control.dashboard");
            Ok(None)
        }
    }
}

/// So that a snapshot, or a long round of planning, holds up no other service.
async fn on_own_thread<T: Send + 'static>(
    access: &Access,
    role: Role,
    name: &PeerName,
    replicas: usize,
    launch: impl AsyncFnOnce(Bus, Store) -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    let (access, name, (done, launched)) = (access.clone(), name.clone(), oneshot::channel());
    actix::Arbiter::new().spawn_fn(move || {
        let start = async move {
            let bus = connect(&access, role, &name).await?;
            launch(bus.clone(), Store::open(&bus, replicas).await).await
        };
        actix::spawn(async { done.send(start.await).is_ok() });
    });
    launched.await.expect("the thread runs for as long as the process")
}

async fn run_control(access: &Access, service: Service, config: &ControlConfig, name: PeerName) -> Outcome {
    let runs = |wanted| service == wanted || service == Service::Control;
    let (replicas, mut scheduler) = (config.replicas.map_or(1, Into::into), None);
    let start = async {
        if runs(Service::Master) {
            MasterActor::launch(connect(access, Role::Master, &PeerName::builtin()).await?).await;
        }
        if runs(Service::Scheduler) {
            let settings = config.scheduler();
            let launch = async move |bus, store: Store| Ok(SchedulerActor::launch(bus, store.journal, settings).await);
            scheduler = Some(on_own_thread(access, Role::Scheduler, &name, replicas, launch).await?);
        }
        if runs(Service::Planner) {
            let launch = async |bus, store: Store| Ok(PlannerActor::launch(bus, &store.journal).await);
            on_own_thread(access, Role::Planner, &name, replicas, launch).await?;
        }
        if runs(Service::Admin) {
            let config = config.clone();
            let launch = async move |bus, store| {
                Ok(AdminActor::launch(bus, store, config.admin(), dashboard(&config).await?).await)
            };
            on_own_thread(access, Role::Admin, &name, replicas, launch).await?;
        }
        std::future::pending::<Result<(), Failure>>().await
    };
    let mut signals = Signals::new()?;
    select! {
        failed = start => failed?,
        _ = signals.next() => {}
    }
    if let Some(scheduler) = scheduler {
        let (retired, resignation) = oneshot::channel();
        scheduler.do_send(Resign(retired));
        _ = timeout(Duration::from_secs(1), resignation).await;
    }
    Ok(exit::DONE)
}
