//! The services of a folder that `neap deploy` wrote, each started from a program file of its own.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    net::TcpListener,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use crate::{Cluster, Signal, is_alive, nats_server, signal, wait_until};

/// A port on which nothing listens at `host` now.
pub fn free_port(host: &str) -> u16 {
    let listener = TcpListener::bind((host, 0)).expect("loopback has a free port");
    listener.local_addr().expect("it is bound").port()
}

/// Stopped when dropped. The deployment is the folder `site` in the cluster's working folder.
pub struct Installation {
    /// By service and host, like `scheduler@127.0.0.1`.
    processes: BTreeMap<String, Child>,
    pub cluster: Cluster,
}

impl Installation {
    /// Adapts the settings to a test, whose folders are private and whose hosts share one busy machine.
    /// The deployment must have the default data folder.
    pub fn new(cluster: Cluster) -> Self {
        fs::create_dir_all(cluster.state("logs")).expect("a folder can be made");
        for host in fs::read_dir(cluster.path("site/hosts")).expect("the deployment has hosts").flatten() {
            let edit = |file: &str, added: &str| {
                let path = host.path().join(file);
                if let Ok(text) = fs::read_to_string(&path) {
                    // nats-server 2.9 has no `sync_interval`.
                    let text = text.replace("/var/lib/neap", "data").replace("sync_interval: always", "");
                    fs::write(path, text + added).expect("the deployment is writable");
                }
            };
            edit("nats.conf", "");
            edit("control.toml", "dashboard = 'off'\nsnapshot-every = 20\n");
            edit("node.toml", "run-as = 'agent'\nfollow = false\nyield = false\ncpu = 8\nmem = '4G'\n");
        }
        Self { processes: BTreeMap::new(), cluster }
    }

    /// Replaces the service's program file by renaming another onto it. A running process goes on as it was.
    pub fn install(&self, service: &str, program: &Path) {
        let installed = self.program(service);
        let draft = installed.with_extension("new");
        fs::create_dir_all(installed.parent().expect("it is in a folder")).expect("a folder can be made");
        // Another process copies it: a file that this one had open for writing could not be run at once (ETXTBSY).
        let copied = Command::new("cp").arg(program).arg(&draft).status();
        assert!(copied.is_ok_and(|status| status.success()), "cannot copy {}", program.display());
        fs::rename(draft, installed).expect("the program can be replaced");
    }

    /// On one host, the agent and the keeper share a file.
    fn program(&self, service: &str) -> PathBuf {
        self.cluster.root().join("programs").join(service.replace("keeper@", "node@")).join("neap")
    }

    /// Starts a service like `nats@HOST`, `admin@HOST` or `keeper@HOST` with the command line of its unit.
    pub fn start(&mut self, service: &str) {
        let (kind, host) = service.split_once('@').expect("a service is named with its host");
        let unit = match kind {
            "nats" | "node" | "keeper" => kind,
            _ => "control@",
        };
        let unit = self.cluster.read(&format!("site/hosts/{host}/neap-{unit}.service")).replace("%i", kind);
        let line = unit.lines().find_map(|line| line.strip_prefix("ExecStart=")).expect("the host has that unit");

        let program = if kind == "nats" { nats_server().into() } else { self.program(service) };
        let log = File::options().create(true).append(true).open(self.log_file(service)).expect("logs are writable");
        let mut command = self.cluster.program(program);
        command.args(line.split(' ').skip(1)).current_dir(self.cluster.path(&format!("site/hosts/{host}")));
        let child = command.stdout(Stdio::null()).stderr(log).spawn().expect("the service has been installed");
        if let Some(mut earlier) = self.processes.insert(service.into(), child) {
            earlier.wait().expect("the earlier process has ended");
        }
    }

    /// Sends SIGTERM, and waits until the process has gone.
    pub fn stop(&mut self, service: &str) {
        let mut child = self.processes.remove(service).expect("the service has been started");
        signal(child.id(), Signal::TERM);
        wait_until(&format!("{service} has stopped"), || !is_alive(child.id()));
        child.wait().expect("it has ended");
    }

    fn pid(&self, service: &str) -> u32 {
        self.processes[service].id()
    }

    /// The services whose processes have ended without being stopped.
    pub fn exited(&self) -> Vec<String> {
        self.processes.keys().filter(|service| !is_alive(self.pid(service))).cloned().collect()
    }

    fn log_file(&self, service: &str) -> PathBuf {
        self.cluster.state("logs").join(service)
    }
}

impl Drop for Installation {
    fn drop(&mut self) {
        for (service, child) in &mut self.processes {
            // A keeper needs the time to stop its tasks and to remove its cgroups.
            signal(child.id(), if service.starts_with("keeper@") { Signal::TERM } else { Signal::KILL });
            _ = child.wait();
        }
        // A keeper that its agent started is no child of this process. It holds the lock on its pid file.
        for host in fs::read_dir(self.cluster.path("site/hosts")).into_iter().flatten().flatten() {
            let pid_file = host.path().join(format!("data/node-{}/keeper.pid", host.file_name().display()));
            let is_locked = || File::open(&pid_file).is_ok_and(|file| file.try_lock_shared().is_err());
            if is_locked()
                && let Ok(pid) = fs::read_to_string(&pid_file).unwrap_or_default().trim().parse()
            {
                signal(pid, Signal::TERM);
                wait_until("the keeper has stopped", || !is_locked());
            }
        }
    }
}
