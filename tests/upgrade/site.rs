//! A deployment that 0.1.0 wrote and runs, with TLS and its permissions, whose services are replaced one at a time.

use std::{
    collections::BTreeMap,
    fs,
    io::{Read, Write},
    net::TcpStream,
    ops::Range,
    path::PathBuf,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use neap_harness::{Cluster, Installation, PATIENCE, Ran, Running, eventually, free_port, wait_until};
use serde_json::{Value, json};

use crate::Version::{self, New, Old};

/// The first host has NATS, all control services, and a keeper that is a service of its own.
/// The second has another scheduler, and an agent that starts its keeper.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Service {
    Scheduler(usize),
    Planner,
    Master,
    Admin,
    Agent(usize),
}

pub struct Site {
    pub installation: Installation,
    pub hosts: [String; 2],
    pub client: Client,
    versions: BTreeMap<Service, Version>,
    monitor_port: u16,
}

/// Runs either command line against the site, from any thread.
#[derive(Clone)]
pub struct Client {
    folder: PathBuf,
}

impl Client {
    pub const USER: &str = "ann";
    pub const OPERATOR: &str = "ops+operator";

    /// `words` is split at spaces.
    pub fn command(&self, version: Version, login: &str, words: &str) -> Command {
        let mut command = Command::new(version.program());
        command.env_clear().env("PATH", "/usr/bin:/bin").current_dir(&self.folder);
        command.env("NEAP_CREDS", self.folder.join(format!("site/people/{login}.creds")));
        command.stdin(std::process::Stdio::null()).args(words.split_whitespace());
        command
    }

    /// As the operator.
    #[track_caller]
    pub fn neap(&self, version: Version, words: &str) -> Ran {
        Running::start(&mut self.command(version, Self::OPERATOR, words)).finish()
    }

    #[track_caller]
    pub fn json(&self, version: Version, words: &str) -> Value {
        serde_json::from_str(&self.neap(version, &format!("--json {words}")).ok()).unwrap()
    }

    /// Starts `neap WORDS -- sh -c SCRIPT` as the user.
    pub fn script(&self, version: Version, words: &str, script: &str) -> Running {
        Running::start(self.command(version, Self::USER, words).args(["--", "sh", "-c", script]))
    }

    /// Returns the job's id.
    #[track_caller]
    pub fn submit(&self, version: Version, options: &str, script: &str) -> String {
        self.script(version, &format!("submit {options}"), script).finish().ok().trim().into()
    }

    /// The first task of a job.
    #[track_caller]
    pub fn task(&self, job: &str) -> Value {
        self.json(New, &format!("status {job}"))["tasks"][0].take()
    }

    /// Waits for the job's first task to run, and returns its pid.
    #[track_caller]
    pub fn started(&self, job: &str) -> u32 {
        wait_until(&format!("job {job} runs"), || self.task(job)["state"] == "running");
        self.task(job)["pid"].as_u64().unwrap() as u32
    }
}

impl Site {
    pub const SERVICES: [Service; 7] = [
        Service::Scheduler(0),
        Service::Scheduler(1),
        Service::Planner,
        Service::Master,
        Service::Admin,
        Service::Agent(0),
        Service::Agent(1),
    ];

    pub fn start() -> Self {
        let network = format!("127.{}.{}", fastrand::u8(1..), fastrand::u8(..));
        let hosts = [1, 2].map(|number| format!("{network}.{number}"));
        let [first, second] = &hosts;
        let cluster = Cluster::new(Old.program());
        let layout = format!("--servers {first} --control {first},{second} --nodes {first},{second}");
        let port = free_port(first);
        cluster.neap(&format!("deploy init --dir site --port {port} {layout} --users ann --operators ops")).ok();

        let monitor_port = free_port(first);
        let nats = format!("site/hosts/{first}/nats.conf");
        cluster.write(&nats, cluster.read(&nats) + &format!("http: \"{first}:{monitor_port}\"\n"));
        let node = format!("site/hosts/{second}/node.toml");
        cluster.write(&node, cluster.read(&node).replace("start-keeper = false", ""));

        let client = Client { folder: cluster.path("") };
        let versions = Self::SERVICES.into_iter().map(|service| (service, Old)).collect();
        let mut site = Self { installation: Installation::new(cluster), hosts, client, versions, monitor_port };
        site.installation.start(&format!("nats@{}", site.hosts[0]));
        for service in Self::SERVICES {
            site.installation.install(&site.name(service), &Old.program());
            site.installation.start(&site.name(service));
        }
        site.installation.start(&site.keeper_service());
        wait_until("both nodes have joined", || site.client.neap(Old, "nodes").stdout.matches("ready").count() == 2);
        site
    }

    pub fn cluster(&self) -> &Cluster {
        &self.installation.cluster
    }

    fn name(&self, service: Service) -> String {
        let (kind, host) = match service {
            Service::Scheduler(host) => ("scheduler", host),
            Service::Planner => ("planner", 0),
            Service::Master => ("master", 0),
            Service::Admin => ("admin", 0),
            Service::Agent(host) => ("node", host),
        };
        format!("{kind}@{}", self.hosts[host])
    }

    fn keeper_service(&self) -> String {
        format!("keeper@{}", self.hosts[0])
    }

    /// Replaces the service's program file, and restarts the service.
    pub fn switch(&mut self, service: Service, version: Version) {
        println!("{service:?} goes to {}", version.number());
        self.assert_nothing_has_exited();
        let name = self.name(service);
        self.installation.install(&name, &version.program());
        self.installation.stop(&name);
        self.installation.start(&name);
        self.versions.insert(service, version);
    }

    #[track_caller]
    pub fn assert_nothing_has_exited(&self) {
        assert_eq!(self.installation.exited(), [""; 0]);
    }

    /// Does what systemd does when the first host's keeper exits.
    pub fn restart_keeper_once_it_exits(&mut self) {
        let keeper = self.keeper_service();
        wait_until("the keeper has exited", || self.installation.exited().contains(&keeper));
        self.installation.start(&keeper);
    }

    pub fn keeper_pid(&self, host: usize) -> u32 {
        let file = format!("site/hosts/{0}/data/node-{0}/keeper.pid", self.hosts[host]);
        eventually("the keeper has written its pid", || self.cluster().read(&file).trim().parse().ok())
    }

    /// Whether the keeper's process runs that program, as the kernel says.
    pub fn keeper_runs(&self, host: usize, version: Version) -> bool {
        let size = |path: PathBuf| fs::metadata(path).ok().map(|file| file.len());
        size(format!("/proc/{}/exe", self.keeper_pid(host)).into()) == size(version.program())
    }

    /// The revisions that the journal's stream holds, as nats-server says.
    fn journal(&self) -> Range<u64> {
        let mut server = TcpStream::connect((self.hosts[0].as_str(), self.monitor_port)).unwrap();
        server.write_all(b"GET /jsz?streams=true HTTP/1.0\r\n\r\n").unwrap();
        let mut response = String::new();
        server.read_to_string(&mut response).unwrap();
        let report: Value = serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1).unwrap();
        let accounts = report["account_details"].as_array().unwrap();
        let mut streams = accounts.iter().filter_map(|account| account["stream_detail"].as_array()).flatten();
        let state = &streams.find(|stream| stream["name"] == "neap-default-journal").unwrap()["state"];
        state["first_seq"].as_u64().unwrap()..state["last_seq"].as_u64().unwrap() + 1
    }

    /// Waits until every batch so far has been trimmed. A service that starts then must read a snapshot that the
    /// present admin took.
    pub fn wait_for_a_snapshot(&self) {
        let end = self.journal().end;
        wait_until("the journal is trimmed behind a new snapshot", || self.journal().start > end);
    }

    /// Waits until `neap upgrade status` names the versions that really run.
    #[track_caller]
    pub fn expect_true_status(&self, level: u16, keepers: [Version; 2]) -> Value {
        let expected = self.expected_status(level, keepers);
        let began = Instant::now();
        loop {
            let status = self.client.json(New, "upgrade status");
            let reported = self.summary(&status);
            if reported == expected {
                return status;
            }
            assert!(began.elapsed() < PATIENCE, "expected {expected}\nbut found {reported}\nin {status}");
            thread::sleep(Duration::from_millis(100));
        }
    }

    /// Planners, masters and keepers are known only through a new scheduler, and keepers only through a new agent.
    fn expected_status(&self, level: u16, keepers: [Version; 2]) -> Value {
        let version = |service| self.versions[&service];
        let mut schedulers = [0, 1].map(|host| version(Service::Scheduler(host)).number());
        schedulers.sort();
        let is_heard = |service| schedulers.contains(&New.number()) && version(service) == New;
        let keeper = |host: usize| is_heard(Service::Agent(host)).then_some(keepers[host].number());
        let control_is_old =
            |(service, version): (&Service, &Version)| !matches!(service, Service::Agent(_)) && *version == Old;
        json!({
            "level": level,
            "is_blocked": self.versions.iter().any(control_is_old),
            "admin": [version(Service::Admin).number()],
            "schedulers": schedulers,
            "has_new_planner": is_heard(Service::Planner),
            "has_new_master": is_heard(Service::Master),
            "agents": ([0, 1].map(|host| version(Service::Agent(host)).number())),
            "keepers": ([0, 1].map(keeper)),
        })
    }

    fn summary(&self, status: &Value) -> Value {
        let versions_of = |role: &str| {
            let services = status["services"].as_array().unwrap().iter().filter(|service| service["role"] == role);
            let mut versions: Vec<&str> = services.map(|service| service["version"].as_str().unwrap()).collect();
            versions.sort();
            versions
        };
        let of_nodes = |key: &str| [0, 1].map(|host| &status["nodes"][host][key]);
        assert_eq!(json!(of_nodes("name")), json!(self.hosts));
        json!({
            "level": status["level"],
            "is_blocked": !status["blockers"].as_array().unwrap().is_empty(),
            "admin": versions_of("admin"),
            "schedulers": versions_of("scheduler"),
            "has_new_planner": versions_of("planner").contains(&New.number()),
            "has_new_master": versions_of("master").contains(&New.number()),
            "agents": of_nodes("agent"),
            "keepers": of_nodes("keeper"),
        })
    }

    pub fn version_of(&self, service: Service) -> Version {
        self.versions[&service]
    }
}
