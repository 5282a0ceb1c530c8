//! Starting the local cluster's processes, and starting again any that dies.

use std::{
    convert::Infallible,
    ffi::OsString,
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    process::Stdio,
    time::{Duration, Instant},
};

use neap_messages::{
    Code, Cpu, Memory, NodeName,
    admin::{Overview, Ping},
    capacity::Lending,
    text::Typed,
};
use neap_node::{isolation, machine};
use procfs::process::Process;
use rustix::{
    fs::statvfs,
    process::{Pid, Signal, kill_process},
};
use tokio::{process::Command, select, sync::mpsc, task::JoinSet, time::sleep};

use super::{LocalDir, Ready, Shape, Started, nats::Nats, stop};
use crate::{
    args::Global,
    client::Client,
    failure::{Failure, Outcome, exit},
    private::{make_private, write_private},
    serve::{self, Config, ControlConfig, Listen, NodeConfig, Signals, Whom},
    show,
    text_file::Switch,
};

/// This file exists from when a supervisor begins to stop until the next one starts.
const STOPPING: &str = "stopping";
const START_WITHIN: Duration = Duration::from_secs(120);

/// Returns when it is told to stop, and has stopped everything.
pub(super) async fn run(dir: &LocalDir, shape: &Shape, announce: impl Fn(Started)) -> Outcome {
    dir.create()?;
    let mut signals = Signals::new()?;
    let Some(_lock) = lock(dir).await? else {
        announce(Started::AlreadyRunning);
        return Ok(exit::FAILED);
    };
    isolation::make_way();
    stop::services(dir).await;

    let (report_death, mut deaths) = mpsc::channel(1);
    let mut supervisor = Supervisor { dir, children: JoinSet::new(), report_death };
    let started = select! {
        ready = supervisor.start(shape) => ready,
        Some(failure) = deaths.recv() => Err(failure),
        () = sleep(START_WITHIN) => Err(Failure::broken(format!("the cluster did not start: see {dir}/logs"))),
        _ = signals.next() => Err(Failure::broken("the cluster was stopped while it started")),
    };
    let outcome = started.map(|ready| announce(Started::Ready(ready)));
    if outcome.is_ok() {
        select! {
            _ = signals.next() => {}
            never = revive_store(dir) => match never {},
            () = abandoned(dir) => supervisor.kill_children(),
        }
    }
    _ = fs::write(dir.run_file(STOPPING), "");
    supervisor.children.shutdown().await;
    stop::everything(dir).await;
    outcome.map(|()| exit::DONE)
}

/// A nats-server that has met a full disk stores nothing more until it is started again.
async fn revive_store(dir: &LocalDir) -> Infallible {
    let mut client = None;
    loop {
        sleep(Duration::from_secs(2)).await;
        if client.is_none() {
            client = Client::connect(&Global::default()).await.ok();
        }
        let Some(client) = &client else { continue };
        let has_room =
            statvfs(dir.root().join("store")).is_ok_and(|disk| disk.f_bavail * disk.f_frsize > Memory::mib(16).0);
        if has_room && client.ask_once(Ping {}).await.is_err_and(|refusal| refusal.code == Code::StoreFailing) {
            show::note("the store is failing although its disk has room, so nats is started again");
            let pid =
                fs::read_to_string(dir.pid_file("nats")).ok().and_then(|text| Pid::from_raw(text.trim().parse().ok()?));
            pid.into_iter().for_each(|pid| _ = kill_process(pid, Signal::TERM));
            sleep(Duration::from_secs(20)).await;
        }
    }
}

/// Returns when the folder has been deleted or moved, after which no command could find this cluster to stop it.
async fn abandoned(dir: &LocalDir) {
    while dir.pid_file("up").try_exists().unwrap_or(true) {
        sleep(Duration::from_secs(2)).await;
    }
}

/// `None` if another supervisor has it. A command that only checks for one holds it for an instant, hence the retries.
/// One that is on its way down is waited for.
async fn lock(dir: &LocalDir) -> Result<Option<File>, Failure> {
    let (path, stopping) = (&dir.pid_file("up"), dir.run_file(STOPPING));
    let mut file = File::options().create(true).append(true).open(path).map_err(Failure::io("open", path))?;
    let mut tries = 0;
    while tries < 10 {
        tries += u32::from(!stopping.exists());
        if file.try_lock().is_ok() {
            _ = fs::remove_file(stopping);
            file.set_len(0)
                .and_then(|()| writeln!(file, "{}", std::process::id()))
                .map_err(Failure::io("write", path))?;
            return Ok(Some(file));
        }
        sleep(Duration::from_millis(5)).await;
    }
    Ok(None)
}

struct Supervisor<'a> {
    dir: &'a LocalDir,
    children: JoinSet<()>,
    /// Heeded only during the start, when a death is more likely a mistake than an accident.
    report_death: mpsc::Sender<Failure>,
}

impl Supervisor<'_> {
    /// For when their pid files are gone. A keeper leaves by itself once its tasks have ended.
    fn kill_children(&self) {
        let children = Process::myself().and_then(|me| me.task_main_thread()?.children()).unwrap_or_default();
        children
            .into_iter()
            .filter_map(|pid| Pid::from_raw(pid as i32))
            .for_each(|pid| _ = kill_process(pid, Signal::KILL));
    }

    async fn start(&mut self, shape: &Shape) -> Result<Ready, Failure> {
        write_private(&self.dir.run_file("options.json"), &serde_json::json!(shape).to_string())?;
        let nats = Nats::configure(self.dir)?;
        self.keep("nats", nats.program.clone(), nats.args());
        nats.publish().await?;

        let dashboard = Some(Typed(shape.dashboard.unwrap_or(Listen::ANY_LOCAL_PORT)));
        let control =
            Config { control: Some(ControlConfig { dashboard, ..ControlConfig::default() }), ..Config::default() };
        self.serve("control", "control", &self.dir.run_file("control.toml"), control)?;
        let count = node_names(shape).len() as u64;
        // A lone node's default follows the machine's size while it runs. Several must split it now.
        let machine = Some(Lending::default().offered(&machine::physical()?)).filter(|_| count > 1);
        let cpu = shape.cpu.or(machine.as_ref().map(|machine| Cpu(machine.cpu.0 / count)));
        let mem = shape.mem.or(machine.map(|machine| Memory::mib((machine.mem.0 / count) >> 20)));
        for name in node_names(shape) {
            let file = self.dir.node(&name).0.join("node.toml");
            // The options of `up` are its own to set. Other edits of the file are kept.
            let edited = file.exists().then(|| Config::load(&file)).transpose()?.and_then(|config| config.node);
            let edited = edited.unwrap_or(NodeConfig { follow: Some(Switch(false)), ..NodeConfig::default() });
            let node = NodeConfig {
                dir: Some(".".into()),
                cpu: cpu.map(Typed),
                mem: mem.map(|mem| Typed(serve::Exact(mem))),
                heartbeat: shape.heartbeat.map(Typed),
                cgroups: shape.no_cgroups.then_some(false),
                yields: shape.yields.map(Switch).or(edited.yields),
                // Only this account has the password, and only it can get into the folder.
                run_as: Some(Whom::Agent),
                ..edited
            };
            make_private(&self.dir.node(&name).0)?;
            self.serve("node", name.as_str(), &file, Config { node: Some(node), ..Config::default() })?;
        }
        ready(&Client::connect(&Global::default()).await?, shape).await
    }

    fn serve(&mut self, service: &str, name: &str, file: &Path, config: Config) -> Result<(), Failure> {
        let config = Config { creds: Some(self.dir.credentials()), name: name.parse().ok(), ..config };
        write_private(file, &toml::to_string(&config).map_err(Failure::broken)?)?;
        self.keep(name, serve::this_program()?, vec!["serve".into(), service.into(), "--config".into(), file.into()]);
        Ok(())
    }

    fn keep(&mut self, name: &str, program: PathBuf, args: Vec<OsString>) {
        let child = Child { dir: self.dir.clone(), name: name.into(), program, args };
        let report_death = self.report_death.clone();
        self.children.spawn(async move {
            let mut pause = Duration::ZERO;
            loop {
                let began = Instant::now();
                let death = child.live().await.unwrap_or_else(|failure| failure);
                show::note(&death.message);
                _ = report_death.try_send(death);
                let soon = began.elapsed() < Duration::from_secs(1);
                pause = if soon {
                    (2 * pause).clamp(Duration::from_millis(20), Duration::from_secs(2))
                } else {
                    Duration::ZERO
                };
                sleep(pause).await;
            }
        });
    }
}

struct Child {
    dir: LocalDir,
    name: String,
    program: PathBuf,
    args: Vec<OsString>,
}

impl Child {
    /// Runs it once, and says how it died.
    async fn live(&self) -> Result<Failure, Failure> {
        let mut command = Command::new(&self.program);
        // In a group of its own, it does not get the terminal's Ctrl-C before its turn.
        command.args(&self.args).current_dir("/").process_group(0).stdin(Stdio::null()).stdout(Stdio::null());
        command.env_remove("NEAP_URL").env_remove("NEAP_CREDS").env_remove("NEAP_CLUSTER");
        let mut child =
            command.stderr(self.dir.open_log(&self.name)?).spawn().map_err(Failure::io("run", &self.program))?;
        if let Err(failure) = write_private(&self.dir.pid_file(&self.name), &format!("{}\n", child.id().unwrap_or(0))) {
            _ = child.kill().await;
            return Err(failure);
        }
        let status = child.wait().await.map_err(Failure::io("wait for", &self.program))?;
        let log = fs::read_to_string(self.dir.log(&self.name)).unwrap_or_default();
        Ok(Failure::broken(format!(
            "{} ended with {status}; its last words: {}",
            self.name,
            log.lines().last().unwrap_or("none")
        )))
    }
}

fn node_names(shape: &Shape) -> impl ExactSizeIterator<Item = NodeName> {
    let name = |number| format!("node-{number}").parse().expect("digits are valid in a name");
    (1..=shape.nodes.unwrap_or(1)).map(name)
}

/// Returns once a scheduler leads and all of `shape` have joined.
pub(super) async fn ready(client: &Client, shape: &Shape) -> Result<Ready, Failure> {
    let dashboard = client.keep_asking(Ping {}).await?.dashboard;
    loop {
        let nodes = show::all_nodes(client).await?;
        if node_names(shape).all(|name| nodes.iter().any(|node| node.name == name && node.state.is_present())) {
            return Ok(Ready { nodes, dashboard, unfinished_jobs: client.ask(Overview {}).await?.jobs });
        }
        sleep(Duration::from_millis(5)).await;
    }
}
