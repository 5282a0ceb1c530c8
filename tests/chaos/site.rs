//! Eight hosts on a bridge, each in a network namespace of its own: three NATS servers, two control processes, three nodes.

use std::{
    fs::{self, File},
    process::{Child, Command, Stdio},
    sync::Mutex,
};

use neap_harness::{Cluster, Ran, Running, Signal, is_alive, nats_server, signal, wait_until};
use serde_json::Value;

pub const URL: &str = "nats://10.0.0.1:4222,nats://10.0.0.2:4222,nats://10.0.0.3:4222";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Nats,
    Control,
    Node,
}

pub struct Host {
    pub kind: Kind,
    pub name: String,
    /// Holds the namespace while the service is dead.
    anchor: Running,
    service: Mutex<Option<Child>>,
}

pub struct Site {
    pub hosts: Vec<Host>,
    pub cluster: Cluster,
}

impl Site {
    pub fn build() -> Self {
        let mut site = Self { hosts: Vec::new(), cluster: Cluster::new(env!("CARGO_BIN_EXE_neap")) };
        // Without this file, `neap down` sees no cluster to clear up.
        site.cluster.shell(r#"mkdir -p "$NEAP_DIR/run" && touch "$NEAP_DIR/run/up.pid""#).ok();
        site.cluster.shell("ip link add name bridge0 up type bridge && ip address add 10.0.0.254/24 dev bridge0").ok();
        let kinds = [[Kind::Nats; 3].as_slice(), &[Kind::Control; 2], &[Kind::Node; 3]].concat();
        site.hosts = (1..).zip(kinds).map(|(number, kind)| site.add_host(number, kind)).collect();
        for host in &site.hosts {
            site.start(host);
        }
        wait_until("the nodes have joined", || site.neap("nodes").stdout.matches("ready").count() == 3);
        site
    }

    fn add_host(&self, number: u32, kind: Kind) -> Host {
        let name = format!("{kind:?}{number}").to_lowercase();
        let anchor = Running::start(self.cluster.program("unshare").args(["--net", "sleep", "infinity"]));
        let namespace = |pid: u32| fs::read_link(format!("/proc/{pid}/ns/net")).ok();
        wait_until("it has its namespace", || namespace(anchor.pid()) != namespace(1));
        let wiring = format!(
            "ip link add name {name} master bridge0 up type veth peer name eth0 netns {pid} && nsenter -t {pid} -n sh -c \
             'ip link set lo up && ip link set eth0 up && ip address add 10.0.0.{number}/24 dev eth0'",
            pid = anchor.pid()
        );
        self.cluster.shell(&wiring).ok();
        let routes = URL.replace("4222", "6222");
        let common = format!("url = '{URL}'\nname = '{name}'");
        self.cluster.write(&format!("{name}.conf"), match kind {
            Kind::Nats => format!(
                "server_name: {name}\nlisten: 10.0.0.{number}:4222\nping_interval: '2s'\njetstream {{ store_dir: {name} }}\n\
                 cluster {{ name: neap, listen: 10.0.0.{number}:6222, routes: [{routes}] }}"
            ),
            Kind::Control => format!("{common}\n[control]\nreplicas = 3\nsnapshot-every = 200"),
            Kind::Node => format!("{common}\n[node]\nrun-as = 'agent'\ncpu = 8\nmem = '2G'\nfollow = false\nyield = false"),
        });
        Host { kind, name, anchor, service: Mutex::default() }
    }

    pub fn start(&self, host: &Host) {
        let mut command = self.cluster.program("nsenter");
        command.args(["-t", &host.anchor.pid().to_string(), "-n"]);
        match host.kind {
            Kind::Nats => command.arg(nats_server()),
            Kind::Control => command.args(["neap", "serve", "control"]),
            Kind::Node => command.args(["neap", "serve", "node"]),
        };
        command.args(["--config", &format!("{}.conf", host.name)]).stdout(Stdio::null()).stderr(self.log(host));
        *host.service.lock().unwrap() = Some(command.spawn().expect("it can be run"));
    }

    fn log(&self, host: &Host) -> File {
        fs::create_dir_all(self.cluster.state("logs")).unwrap();
        File::options().create(true).append(true).open(self.cluster.state(&format!("logs/{}", host.name))).unwrap()
    }

    pub fn host(&self, name: &str) -> &Host {
        self.hosts.iter().find(|host| host.name == name).expect("it is a host's name")
    }

    /// While a host is off the bridge, its packets vanish without an error.
    pub fn connect(&self, host: &Host, connected: bool) {
        self.cluster
            .shell(&format!("ip link set {} {}", host.name, if connected { "master bridge0" } else { "nomaster" }))
            .ok();
    }

    /// A throttled host receives less than the users upload.
    pub fn throttle(&self, host: &Host, throttled: bool) {
        let (verb, limit) = if throttled { ("add", "tbf rate 2mbit burst 128k latency 500ms") } else { ("del", "") };
        self.cluster.shell(&format!("tc qdisc {verb} dev {} root {limit}", host.name)).ok();
    }

    pub fn keeper(&self, host: &Host) -> u32 {
        self.cluster.pid(&format!("nodes/{}/keeper.pid", host.name))
    }

    pub fn command(&self, words: &str) -> Command {
        let mut command = self.cluster.command(words);
        command.env("NEAP_URL", URL);
        command
    }

    pub fn neap(&self, words: &str) -> Ran {
        Running::start(&mut self.command(words)).finish()
    }

    /// Each line that a command prints, once it succeeds.
    pub fn read(&self, words: &str) -> Vec<Value> {
        let ran = neap_harness::eventually(words, || {
            Some(self.neap(&format!("--json {words}"))).filter(|ran| ran.code == Some(0))
        });
        ran.stdout.lines().map(|line| serde_json::from_str(line).expect("it is JSON")).collect()
    }
}

impl Host {
    pub fn signal(&self, which: Signal) {
        if let Some(service) = &*self.service.lock().unwrap() {
            signal(service.id(), which);
        }
    }

    pub fn kill(&self) {
        if let Some(mut service) = self.service.lock().unwrap().take() {
            _ = service.kill();
            _ = service.wait();
        }
    }

    pub fn is_running(&self) -> bool {
        self.service.lock().unwrap().as_ref().is_some_and(|service| is_alive(service.id()))
    }
}

impl Drop for Site {
    /// The keepers are stopped by the cluster's `neap down`, and remove their cgroups.
    fn drop(&mut self) {
        for host in &self.hosts {
            host.kill();
        }
    }
}
