//! A deployment whose hosts are addresses on loopback.

use std::{
    fs::{self, File, Permissions},
    os::unix::fs::PermissionsExt,
    process::Child,
    sync::{Arc, Mutex},
};

use async_nats::{Client, ConnectOptions};
use neap_bus::Access;
use neap_harness::{Ran, nats_server};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::*;

/// This is not NATS's usual port, on which some other server may listen at every address.
const PORT: u16 = 14222;

pub struct Site {
    pub hosts: Vec<String>,
    /// Each process, with the folder that it was started in and its unit.
    processes: Vec<(String, &'static str, Child)>,
    pub cluster: Cluster,
    pub data: TempDir,
}

impl Site {
    /// Every host is a server, and the first is also a node. The users are accounts that every Debian machine has.
    pub fn start(servers: u8) -> Option<Self> {
        if !rustix::process::geteuid().is_root() {
            isolation::skip("it needs root, to run tasks as other accounts");
            return None;
        }
        let network = format!("127.{}.{}", fastrand::u8(1..), fastrand::u8(..));
        let hosts: Vec<String> = (1..=servers).map(|number| format!("{network}.{number}")).collect();
        let cluster = Cluster::new(NEAP);
        let data = tempfile::tempdir().unwrap();
        fs::set_permissions(data.path(), Permissions::from_mode(0o755)).unwrap();
        let mut init = cluster.command(&format!(
            "deploy init --dir site --port {PORT} --servers {} --nodes {} --users daemon,bin,root --operators ops",
            hosts.join(","),
            hosts[0]
        ));
        Running::start(init.arg("--data-dir").arg(data.path())).finish().ok();
        cluster.shell("neap deploy add monitor eye --dir site && neap deploy add planner mine --dir site").ok();
        let settings = format!("site/hosts/{}/node.toml", hosts[0]);
        cluster.write(&settings, cluster.read(&settings) + "follow = false\nyield = false\ncpu = 8\n");
        if cluster.shell("\"$NEAP_NATS_SERVER\" --version").ok().contains("v2.9.") {
            cluster.shell("sed -i 's/^ *sync_interval.*//' site/hosts/*/nats.conf").ok();
        }
        fs::create_dir_all(cluster.state("logs")).unwrap();
        let mut site = Self { hosts, processes: Vec::new(), cluster, data };
        for number in 0..site.hosts.len() {
            site.start_host(number);
        }
        wait_until("the node has joined", || site.neap("people/bin.creds", "nodes").stdout.contains("ready"));
        Some(site)
    }

    pub fn start_host(&mut self, number: usize) {
        let folder = format!("hosts/{}", self.hosts[number]);
        for unit in ["neap-nats", "neap-keeper", "neap-node"] {
            self.start_unit(&folder, unit, "");
        }
        self.start_control(&folder);
    }

    pub fn start_control(&mut self, folder: &str) {
        let settings = format!("site/{folder}/control.toml");
        if self.cluster.path(&settings).exists() && !self.cluster.read(&settings).contains("dashboard") {
            self.cluster.write(&settings, self.cluster.read(&settings) + "dashboard = 'off'\nsnapshot-every = 5\n");
        }
        for service in ["scheduler", "planner", "master", "admin"] {
            self.start_unit(folder, "neap-control@", service);
        }
    }

    /// Runs the unit's own command line, if the host has that unit.
    fn start_unit(&mut self, folder: &str, unit: &'static str, instance: &str) {
        let text = self.cluster.read(&format!("site/{folder}/{unit}.service")).replace("%i", instance);
        let Some(line) = text.lines().find_map(|line| line.strip_prefix("ExecStart=")) else { return };
        let (program, args) = line.split_once(' ').unwrap();
        let mut command = self.cluster.program(if program == "neap" { NEAP.as_ref() } else { nats_server() });
        let log = self.cluster.state(&format!("logs/{}-{unit}{instance}", folder.replace('/', "-")));
        command.args(args.split(' ')).current_dir(self.cluster.path(&format!("site/{folder}")));
        let child = command.stderr(File::options().create(true).append(true).open(log).unwrap()).spawn().unwrap();
        self.processes.push((folder.into(), unit, child));
    }

    pub fn kill_host(&mut self, number: usize) {
        let folder = format!("hosts/{}", self.hosts[number]);
        for process in self.processes.extract_if(.., |(home, ..)| *home == folder) {
            stop(process);
        }
    }

    pub fn reload(&self) {
        for (_, unit, child) in &self.processes {
            if *unit == "neap-nats" {
                signal(child.id(), Signal::HUP);
            }
        }
    }

    pub fn url(&self) -> String {
        format!("tls://{}:{PORT}", self.hosts[0])
    }

    #[track_caller]
    pub fn neap(&self, creds: &str, words: &str) -> Ran {
        self.cluster.neap(&format!("--creds site/{creds} {words}"))
    }

    pub fn logs(&self) -> String {
        self.cluster.shell("cat \"$NEAP_DIR\"/logs/*").ok()
    }

    pub fn probe(&self, creds: &str) -> Probe {
        let Access { user, password, .. } = Access::load(&self.cluster.path(&format!("site/{creds}"))).unwrap();
        let errors = Arc::new(Mutex::new(String::new()));
        let heard = errors.clone();
        let options = ConnectOptions::with_user_and_password(user.unwrap(), password.unwrap())
            .add_root_certificates(self.cluster.path("site/people/ca.pem"))
            .event_callback(move |event| {
                heard.lock().unwrap().push_str(&event.to_string().to_lowercase());
                std::future::ready(())
            });
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        Probe { client: runtime.block_on(options.connect(self.url())).unwrap(), errors, runtime }
    }
}

/// A keeper gets SIGTERM, so that it can remove its cgroups.
fn stop((_, unit, mut child): (String, &str, Child)) {
    signal(child.id(), if unit == "neap-keeper" { Signal::TERM } else { Signal::KILL });
    child.wait().unwrap();
}

impl Drop for Site {
    fn drop(&mut self) {
        for process in self.processes.drain(..) {
            stop(process);
        }
    }
}

/// A bare NATS client with someone's login.
pub struct Probe {
    client: Client,
    errors: Arc<Mutex<String>>,
    runtime: Runtime,
}

impl Probe {
    pub fn may_publish(&self, subject: &str, reply: &str) -> bool {
        self.is_allowed(subject, async || {
            self.client.publish_with_reply(subject.to_owned(), reply.to_owned(), "".into()).await.unwrap()
        })
    }

    pub fn may_subscribe(&self, subject: &str) -> bool {
        self.is_allowed(subject, async || drop(self.client.subscribe(subject.to_owned()).await.unwrap()))
    }

    /// The server objects in order. So once it has objected to a later message that nobody may send, all has been said.
    fn is_allowed(&self, subject: &str, act: impl AsyncFnOnce()) -> bool {
        self.errors.lock().unwrap().clear();
        self.runtime.block_on(async {
            act().await;
            self.client.publish("sentinel", "".into()).await.unwrap();
        });
        wait_until("the server has objected", || {
            self.runtime.block_on(async { tokio::time::sleep(std::time::Duration::from_millis(5)).await });
            self.errors.lock().unwrap().contains("sentinel")
        });
        !self.errors.lock().unwrap().contains(&subject.to_lowercase())
    }
}
