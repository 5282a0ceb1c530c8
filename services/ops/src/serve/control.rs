//! Hosting scheduler, planner, master and admin.

use std::{fs, io, net::SocketAddr, path::PathBuf, time::Duration};

use neap_admin::AdminActor;
use neap_bus::{Access, Bus, Store};
use neap_master::MasterActor;
use neap_messages::{
    PeerName,
    subject::{Role, Sender},
    text::Typed,
};
use neap_planner::PlannerActor;
use neap_scheduler::{Resign, SchedulerActor};
use tokio::{
    net::TcpListener,
    select,
    sync::oneshot,
    time::{sleep, timeout},
};
use tracing::warn;

use crate::{
    config::{ControlConfig, Listen},
    deploy::DATA_DIR,
    error::Error,
    local::PortFile,
    signals::Signals,
};

const RECONNECT_AFTER: Duration = Duration::from_millis(250);
/// How long the process waits at its end for the scheduler to hand over to a standby.
const RESIGN_WITHIN: Duration = Duration::from_secs(1);

pub async fn run(access: &Access, roles: &[Role], config: &ControlConfig, name: PeerName) -> Result<(), Error> {
    let replicas = config.replicas.map_or(1, usize::from);
    let store_dir = if roles.contains(&Role::Admin) { store_dir(config)? } else { None };
    let mut scheduler = None;
    let start = async {
        if roles.contains(&Role::Master) {
            MasterActor::launch(connect(access, Role::Master, &PeerName::builtin()).await?).await;
        }
        if roles.contains(&Role::Scheduler) {
            let settings = config.scheduler();
            let launch = async move |bus, store: Store| Ok(SchedulerActor::launch(bus, store.journal, settings).await);
            scheduler = Some(on_own_thread(access, Role::Scheduler, &name, replicas, launch).await?);
        }
        if roles.contains(&Role::Planner) {
            let launch = async |bus, store: Store| Ok(PlannerActor::launch(bus, &store.journal).await);
            on_own_thread(access, Role::Planner, &name, replicas, launch).await?;
        }
        if roles.contains(&Role::Admin) {
            let config = config.clone();
            let launch = async move |bus, store| {
                Ok(AdminActor::launch(bus, store, config.admin(), dashboard(&config).await?, store_dir).await)
            };
            on_own_thread(access, Role::Admin, &name, replicas, launch).await?;
        }
        std::future::pending::<Result<(), Error>>().await
    };
    let mut signals = Signals::new()?;
    select! {
        failed = start => failed?,
        _ = signals.next() => {}
    }
    if let Some(scheduler) = scheduler {
        let (resigned, resignation) = oneshot::channel();
        scheduler.do_send(Resign(resigned));
        _ = timeout(RESIGN_WITHIN, resignation).await;
    }
    Ok(())
}

/// Waits for NATS, because a service may well be started before its server.
async fn connect(access: &Access, role: Role, name: &PeerName) -> Result<Bus, Error> {
    loop {
        match Bus::connect(access, Sender { role, name: name.clone() }).await {
            Err(error) if error.is_transient() => warn!("{error}; trying again"),
            connected => return Ok(connected?),
        }
        sleep(RECONNECT_AFTER).await;
    }
}

/// Where NATS keeps its store, if it does so on this host.
fn store_dir(config: &ControlConfig) -> Result<Option<PathBuf>, Error> {
    if let Some(folder) = &config.store_dir {
        folder.metadata().map_err(Error::io("find the store-dir", folder))?;
        return Ok(Some(folder.clone()));
    }
    // Unless it is told otherwise, a deployed NATS server keeps its store in a folder `nats-HOST` in here.
    let Ok(entries) = fs::read_dir(DATA_DIR) else { return Ok(None) };
    for entry in entries.flatten() {
        if entry.file_name().to_string_lossy().starts_with("nats-") {
            return Ok(Some(entry.path()));
        }
    }
    Ok(None)
}

/// Opens the dashboard's port. An address that the operator chose must be available. The default one may belong to
/// another admin, and then this admin runs without a dashboard.
async fn dashboard(config: &ControlConfig) -> Result<Option<TcpListener>, Error> {
    let address = match config.dashboard {
        Some(Typed(Listen(Some(address)))) => address,
        Some(Typed(Listen(None))) => return Ok(None),
        None => Listen::USUAL,
    };
    match listen(address).await {
        Ok(listener) => Ok(Some(listener)),
        Err(error) if config.dashboard.is_some() => {
            Err(Error::broken(format!("the dashboard cannot listen on {address}: {error}")))
        }
        Err(error) => {
            warn!("there is no dashboard, since it cannot listen on {address}: {error}; set control.dashboard");
            Ok(None)
        }
    }
}

/// Port 0 means any port. In the local cluster that is the dashboard's earlier port, if it is still free.
async fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let port_file = match PortFile::of_dashboard() {
        Some(port_file) if address.port() == 0 => port_file,
        _ => return TcpListener::bind(address).await,
    };
    if let Some(port) = port_file.read()
        && let Ok(listener) = TcpListener::bind((address.ip(), port)).await
    {
        return Ok(listener);
    }
    let listener = TcpListener::bind(address).await?;
    if let Err(error) = port_file.write(listener.local_addr()?.port()) {
        warn!("{error}; the dashboard will have another port after a restart");
    }
    Ok(listener)
}

/// Gives a service a thread of its own, so that a snapshot or a long round of planning holds up no other service.
async fn on_own_thread<T: Send + 'static>(
    access: &Access,
    role: Role,
    name: &PeerName,
    replicas: usize,
    launch: impl AsyncFnOnce(Bus, Store) -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let access = access.clone();
    let name = name.clone();
    let (done, launched) = oneshot::channel();
    actix::Arbiter::new().spawn_fn(move || {
        let start = async move {
            let bus = connect(&access, role, &name).await?;
            launch(bus.clone(), Store::open(&bus, replicas).await).await
        };
        actix::spawn(async {
            _ = done.send(start.await);
        });
    });
    launched.await.expect("the thread runs for as long as the process")
}
