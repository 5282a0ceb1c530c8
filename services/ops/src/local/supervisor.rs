//! The supervisor, which starts the local cluster's processes and watches over them until it is told to stop.

use std::{convert::Infallible, path::Path, time::Duration};

use neap_keeper::isolation;
use neap_messages::{Code, Memory, NodeName, admin::Ping, text::Typed};
use rustix::{
    fs::statvfs,
    process::{Signal, kill_process},
};
use tokio::{select, sync::mpsc, task::JoinSet, time::sleep};

use super::{
    child::Child,
    family::Family,
    lock::FolderLock,
    nats::Nats,
    port_file::PortFile,
    ready::{Ready, Started, wait_until_ready},
    shape::{Shape, split_machine},
    stop,
    store::{self, OnDamage},
};
use crate::{
    config::{Config, ControlConfig, Exact, Listen, NodeConfig, Whom},
    error::Error,
    local_dir::LocalDir,
    private::{make_private, write_private},
    program::this_program,
    serve::GpuShare,
    signals::Signals,
    target::Target,
    text_file::Switch,
};

const START_WITHIN: Duration = Duration::from_secs(120);
/// How often the supervisor checks that its folder is still there.
const CHECK_FOLDER_EVERY: Duration = Duration::from_millis(500);
/// How often the supervisor checks the store.
const CHECK_EVERY: Duration = Duration::from_secs(2);
/// A failing store is restarted only if its disk has more room than this.
const ROOM_TO_RESTART_STORE: Memory = Memory::mib(16);
/// How long a restarted store is left to recover before it is checked again.
const STORE_RECOVERY: Duration = Duration::from_secs(20);

/// Why [`supervise`] has returned.
pub enum Ended {
    /// It ran the cluster, and has stopped it.
    Stopped,
    /// Another supervisor has the folder, so it started nothing.
    AlreadyRunning,
}

/// Runs the local cluster until a signal comes, and then stops it. It calls `announce` once the cluster is ready or has
/// turned out to be running already, and `warn` whenever it has to restart a process.
pub async fn supervise(
    dir: &LocalDir,
    shape: &Shape,
    on_damage: OnDamage,
    announce: impl FnOnce(Started),
    warn: fn(&str),
) -> Result<Ended, Error> {
    dir.create()?;
    let mut signals = Signals::new()?;
    let Some(mut lock) = FolderLock::take(dir).await? else {
        announce(Started::AlreadyRunning);
        return Ok(Ended::AlreadyRunning);
    };
    shape.save(dir)?;
    isolation::move_to_leaf_cgroup();
    stop::services(dir).await;

    let (report_death, mut deaths) = mpsc::channel(1);
    let mut supervisor = Supervisor { dir, children: JoinSet::new(), report_death, warn };
    let mut family = Family::new();
    let started = select! {
        started = supervisor.start(shape, on_damage) => started,
        Some(death) = deaths.recv() => Err(death),
        () = sleep(START_WITHIN) => Err(stalled_start(dir)),
        () = watch_folder(dir, &mut lock, &mut family, None) => Err(Error::broken(format!("{dir} was removed during the start"))),
        _ = signals.next() => Err(Error::broken("the cluster was stopped while it started")),
    };
    let ended = match started {
        Ok((ready, nats)) => {
            family.note_keepers(dir);
            announce(Started::Ready(ready));
            select! {
                _ = signals.next() => {}
                never = restart_failing_store(dir, warn) => match never {},
                () = watch_folder(dir, &mut lock, &mut family, Some(&nats)) => warn("the cluster stops, since its folder is gone"),
            }
            Ok(Ended::Stopped)
        }
        Err(error) => Err(error),
    };
    // If the folder has been replaced, its pid files are those of another cluster.
    let has_folder = lock.is_held();
    if has_folder {
        lock.announce_stop();
    }
    supervisor.children.shutdown().await;
    if has_folder {
        stop::everything(dir).await;
    }
    family.stop().await;
    ended
}

fn stalled_start(dir: &LocalDir) -> Error {
    let last_line = dir.last_log_line("control").or_else(|| dir.last_log_line("nats")).unwrap_or_default();
    Error::broken(format!("the cluster did not start: see {dir}/logs. The last that was logged: {last_line}"))
}

/// A nats-server that has met a full disk stores nothing more until it is started again.
async fn restart_failing_store(dir: &LocalDir, warn: fn(&str)) -> Infallible {
    let client = loop {
        sleep(CHECK_EVERY).await;
        if let Ok(client) = Target::default().connect().await {
            break client;
        }
    };
    loop {
        let free_bytes = statvfs(dir.root().join("store")).map_or(0, |disk| disk.f_bavail * disk.f_frsize);
        let has_room = Memory(free_bytes) > ROOM_TO_RESTART_STORE;
        if has_room && client.ask_once(Ping {}).await.is_err_and(|refusal| refusal.code == Code::StoreFailing) {
            warn("the store is failing although its disk has room, so nats is started again");
            if let Some(nats) = dir.supervised("nats") {
                _ = kill_process(nats, Signal::TERM);
            }
            sleep(STORE_RECOVERY).await;
        }
        sleep(CHECK_EVERY).await;
    }
}

/// Returns once the folder has been deleted, moved or replaced, since no command could then find this cluster to stop it.
/// Until then it notes new keepers, and mends the credentials of `nats`.
async fn watch_folder(dir: &LocalDir, lock: &mut FolderLock, family: &mut Family, nats: Option<&Nats>) {
    loop {
        if lock.is_held() {
            family.note_keepers(dir);
            if let Some(nats) = nats {
                // This fails on a full disk, and is tried again.
                _ = nats.mend_credentials();
            }
        } else {
            // A folder that is being deleted must not get a new file.
            sleep(CHECK_FOLDER_EVERY).await;
            if !lock.take_again().await {
                return;
            }
        }
        sleep(CHECK_FOLDER_EVERY).await;
    }
}

struct Supervisor<'a> {
    dir: &'a LocalDir,
    children: JoinSet<()>,
    /// Deaths are read only during the start, when one is more likely a mistake than an accident.
    report_death: mpsc::Sender<Error>,
    warn: fn(&str),
}

impl Supervisor<'_> {
    async fn start(&mut self, shape: &Shape, on_damage: OnDamage) -> Result<(Ready, Nats), Error> {
        let shape = &split_machine(shape)?;
        let has_run_before = self.dir.root().join("store/jetstream").exists();
        let mut nats = self.start_nats().await?;
        let mut repairs = Vec::new();
        if has_run_before {
            repairs = store::check_and_repair(self.dir, &nats.access(), on_damage).await?;
        }
        for repair in &repairs {
            (self.warn)(repair);
        }
        // NATS 2.9 fences the writes to a rewritten journal by the wrong sequence number, until it is started again.
        if !repairs.is_empty() {
            self.children.shutdown().await;
            stop::services(self.dir).await;
            nats = self.start_nats().await?;
            store::finish_repair(self.dir)?;
        }
        nats.publish()?;

        self.start_control(shape)?;
        for (position, name) in shape.node_names().enumerate() {
            self.start_node(&name, shape, GpuShare { position, nodes: shape.node_names().len() })?;
        }
        let client = Target::default().connect().await?;
        Ok((Ready { repairs, ..wait_until_ready(&client, shape).await? }, nats))
    }

    async fn start_nats(&mut self) -> Result<Nats, Error> {
        let mut nats = Nats::configure(self.dir)?;
        let configured = nats.clone();
        let args = nats.args(&self.dir.root().join("store"));
        self.spawn(Child::new(self.dir, "nats", nats.program.clone(), args), move || _ = configured.mend_config());
        nats.wait_for_port().await?;
        Ok(nats)
    }

    fn start_control(&mut self, shape: &Shape) -> Result<(), Error> {
        let dashboard = shape.dashboard.or(Some(Typed(Listen::ANY_LOCAL_PORT)));
        let store_dir = Some(self.dir.root().join("store"));
        let control = Some(ControlConfig { dashboard, store_dir, ..ControlConfig::default() });
        let config = Config { control, ..Config::default() };
        let child = self.configure("control", "control", &self.dir.run_file("control.toml"), config)?;
        self.spawn(child.with_variable(PortFile::DASHBOARD_VARIABLE, self.dir.run_file("dashboard.port")), || ());
        Ok(())
    }

    /// The options of `neap up` overwrite their keys in the node's file. The user's other edits of that file are kept.
    fn start_node(&mut self, name: &NodeName, shape: &Shape, gpus: GpuShare) -> Result<(), Error> {
        let folder = self.dir.node(name).0;
        let file = folder.join("node.toml");
        let edited = if file.exists() { Config::load(&file)?.node } else { None };
        let edited = edited.unwrap_or(NodeConfig { follow: Some(Switch(false)), ..NodeConfig::default() });
        let node = NodeConfig {
            dir: Some(".".into()),
            cpu: shape.cpu.map(Typed),
            mem: shape.mem.map(|mem| Typed(Exact(mem))),
            heartbeat: shape.heartbeat.map(Typed),
            cgroups: if shape.no_cgroups { Some(false) } else { None },
            yields: shape.yields.map(Switch).or(edited.yields),
            // Only this account has the password, and only it can get into the folder.
            run_as: Some(Whom::Agent),
            ..edited
        };
        make_private(&folder)?;
        let child = self.configure("node", name.as_str(), &file, Config { node: Some(node), ..Config::default() })?;
        self.spawn(child.with_variable(GpuShare::VARIABLE, gpus.to_string()), || ());
        Ok(())
    }

    /// Writes a service's settings into `file`, and returns the process that will read them.
    fn configure(&self, service: &str, name: &str, file: &Path, config: Config) -> Result<Child, Error> {
        let config = Config { creds: Some(self.dir.credentials()), name: name.parse().ok(), ..config };
        write_private(file, &toml::to_string(&config).map_err(Error::broken)?)?;
        let args = vec!["serve".into(), service.into(), "--config".into(), file.into()];
        Ok(Child::new(self.dir, name, this_program()?, args))
    }

    fn spawn(&mut self, child: Child, before_restart: impl Fn() + Send + 'static) {
        let report_death = self.report_death.clone();
        let warn = self.warn;
        self.children.spawn(child.keep_running(move |death| {
            warn(&death.to_string());
            _ = report_death.try_send(death);
            before_restart();
        }));
    }
}
