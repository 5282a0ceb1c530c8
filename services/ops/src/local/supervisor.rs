//! The supervisor, which starts the local cluster's processes and watches over them until it is told to stop.

use std::{
    convert::Infallible,
    ffi::OsString,
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    time::Duration,
};

use neap_keeper::{isolation, machine};
use neap_messages::{Code, Cpu, Memory, NodeName, admin::Ping, capacity::Lending, text::Typed};
use procfs::process::Process;
use rustix::{
    fs::statvfs,
    process::{Pid, Signal, kill_process},
};
use tokio::{select, sync::mpsc, task::JoinSet, time::sleep};

use super::{
    child::Child,
    nats::Nats,
    ready::{Ready, Started, wait_until_ready},
    shape::Shape,
    stop,
};
use crate::{
    config::{Config, ControlConfig, Exact, Listen, NodeConfig, Whom},
    error::Error,
    local_dir::LocalDir,
    pid_file,
    private::{make_private, write_private},
    program::this_program,
    signals::Signals,
    target::Target,
    text_file::Switch,
};

/// This file exists from when a supervisor begins to stop until the next one starts.
const STOPPING: &str = "stopping";
const START_WITHIN: Duration = Duration::from_secs(120);
/// How often the supervisor checks the store, and that its folder is still there.
const CHECK_EVERY: Duration = Duration::from_secs(2);
/// A failing store is restarted only if its disk has more room than this.
const ROOM_TO_RESTART_STORE: Memory = Memory::mib(16);
/// How long a restarted store is left to recover before it is checked again.
const STORE_RECOVERY: Duration = Duration::from_secs(20);
const LOCK_TRIES: u32 = 10;
const LOCK_AGAIN_AFTER: Duration = Duration::from_millis(5);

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
    announce: impl FnOnce(Started),
    warn: fn(&str),
) -> Result<Ended, Error> {
    dir.create()?;
    let mut signals = Signals::new()?;
    let Some(_lock) = lock(dir).await? else {
        announce(Started::AlreadyRunning);
        return Ok(Ended::AlreadyRunning);
    };
    isolation::move_to_leaf_cgroup();
    stop::services(dir).await;

    let (report_death, mut deaths) = mpsc::channel(1);
    let mut supervisor = Supervisor { dir, children: JoinSet::new(), report_death, warn };
    let started = select! {
        ready = supervisor.start(shape) => ready,
        Some(death) = deaths.recv() => Err(death),
        () = sleep(START_WITHIN) => Err(Error::broken(format!("the cluster did not start: see {dir}/logs"))),
        _ = signals.next() => Err(Error::broken("the cluster was stopped while it started")),
    };
    let ended = match started {
        Ok(ready) => {
            announce(Started::Ready(ready));
            select! {
                _ = signals.next() => {}
                never = restart_failing_store(dir, warn) => match never {},
                () = until_folder_is_gone(dir) => kill_children(),
            }
            Ok(Ended::Stopped)
        }
        Err(error) => Err(error),
    };
    _ = fs::write(dir.run_file(STOPPING), "");
    supervisor.children.shutdown().await;
    stop::everything(dir).await;
    ended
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
            if let Some(nats) = pid_file::read(&dir.pid_file("nats")) {
                _ = kill_process(nats, Signal::TERM);
            }
            sleep(STORE_RECOVERY).await;
        }
        sleep(CHECK_EVERY).await;
    }
}

/// Once the folder has been deleted or moved, no command could find this cluster to stop it.
async fn until_folder_is_gone(dir: &LocalDir) {
    while dir.pid_file("up").try_exists().unwrap_or(true) {
        sleep(CHECK_EVERY).await;
    }
}

/// Finds the children in `/proc`, for when their pid files are gone. A keeper exits by itself once its tasks have ended.
fn kill_children() {
    let children = Process::myself().and_then(|me| me.task_main_thread()?.children()).unwrap_or_default();
    for child in children {
        if let Some(pid) = Pid::from_raw(child as i32) {
            _ = kill_process(pid, Signal::KILL);
        }
    }
}

/// Locks the supervisor's pid file, or returns `None` if another supervisor has it. It tries several times, because a
/// command that checks for a supervisor holds the lock for an instant. It waits for a supervisor that is stopping.
async fn lock(dir: &LocalDir) -> Result<Option<File>, Error> {
    let path = &dir.pid_file("up");
    let stopping = dir.run_file(STOPPING);
    let mut file = File::options().create(true).append(true).open(path).map_err(Error::io("open", path))?;
    let mut tries = 0;
    while tries < LOCK_TRIES {
        if !stopping.exists() {
            tries += 1;
        }
        if file.try_lock().is_ok() {
            _ = fs::remove_file(stopping);
            file.set_len(0).map_err(Error::io("write", path))?;
            writeln!(file, "{}", std::process::id()).map_err(Error::io("write", path))?;
            return Ok(Some(file));
        }
        sleep(LOCK_AGAIN_AFTER).await;
    }
    Ok(None)
}

struct Supervisor<'a> {
    dir: &'a LocalDir,
    children: JoinSet<()>,
    /// Deaths are read only during the start, when one is more likely a mistake than an accident.
    report_death: mpsc::Sender<Error>,
    warn: fn(&str),
}

impl Supervisor<'_> {
    async fn start(&mut self, shape: &Shape) -> Result<Ready, Error> {
        shape.save(self.dir)?;
        let nats = Nats::configure(self.dir)?;
        self.spawn("nats", nats.program.clone(), nats.args());
        nats.publish().await?;

        self.start_control(shape)?;
        let shape = &split_machine(shape)?;
        for name in shape.node_names() {
            self.start_node(&name, shape)?;
        }
        let client = Target::default().connect().await?;
        wait_until_ready(&client, shape).await
    }

    fn start_control(&mut self, shape: &Shape) -> Result<(), Error> {
        let dashboard = Some(Typed(shape.dashboard.unwrap_or(Listen::ANY_LOCAL_PORT)));
        let control = Some(ControlConfig { dashboard, ..ControlConfig::default() });
        self.serve("control", "control", &self.dir.run_file("control.toml"), Config { control, ..Config::default() })
    }

    /// The options of `neap up` overwrite their keys in the node's file. The user's other edits of that file are kept.
    fn start_node(&mut self, name: &NodeName, shape: &Shape) -> Result<(), Error> {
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
        self.serve("node", name.as_str(), &file, Config { node: Some(node), ..Config::default() })
    }

    fn serve(&mut self, service: &str, name: &str, file: &Path, config: Config) -> Result<(), Error> {
        let config = Config { creds: Some(self.dir.credentials()), name: name.parse().ok(), ..config };
        write_private(file, &toml::to_string(&config).map_err(Error::broken)?)?;
        self.spawn(name, this_program()?, vec!["serve".into(), service.into(), "--config".into(), file.into()]);
        Ok(())
    }

    fn spawn(&mut self, name: &str, program: PathBuf, args: Vec<OsString>) {
        let child = Child { dir: self.dir.clone(), name: name.into(), program, args };
        let report_death = self.report_death.clone();
        let warn = self.warn;
        self.children.spawn(child.keep_running(move |death| {
            warn(&death.to_string());
            _ = report_death.try_send(death);
        }));
    }
}

/// Gives each of several nodes an equal part of the machine, unless their size is named. A lone node gets no size, so its
/// offer follows the machine's size while it runs.
fn split_machine(shape: &Shape) -> Result<Shape, Error> {
    let nodes = shape.node_names().len() as u64;
    let machine = Lending::default().offered(&machine::physical()?);
    let mut shape = shape.clone();
    if nodes > 1 {
        let whole_mibs = machine.mem.0 / nodes / Memory::mib(1).0;
        shape.cpu.get_or_insert(Cpu(machine.cpu.0 / nodes));
        shape.mem.get_or_insert(Memory::mib(whole_mibs));
    }
    Ok(shape)
}
