//! Hosts on loopback that an operator installs as the instructions of `neap deploy` say: by copying a folder, and running
//! its `install.sh`.
//!
//! Each host has its own `etc` in `machines/HOST`. Its `systemctl` only prints its arguments, and the test then starts,
//! restarts or reloads the unit's process.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    process::{Child, Stdio},
};

use neap_harness::{Ran, nats_server};

use crate::*;

/// This is not NATS's usual port, on which some other server may listen at every address.
const PORT: u16 = 14222;
const CONTROL: [&str; 4] =
    ["neap-control@scheduler", "neap-control@planner", "neap-control@master", "neap-control@admin"];
const NATS_IS_READY: &str = "Server is ready";
/// With these, the script finds that every account exists and that every unit is active.
const STAND_INS: &str = "id() { :; }\nsystemctl() { [ \"$1\" = --quiet ] || echo \"$*\"; }\n";

/// Stopped when dropped. The deployment is the folder `site`, and has the user `ann` and the operator `ops`.
pub struct Machines {
    /// By host and unit.
    processes: BTreeMap<(String, String), Child>,
    pub cluster: Cluster,
}

/// Addresses on loopback that no other test is likely to have.
pub fn addresses<const COUNT: usize>() -> [String; COUNT] {
    let network = format!("127.{}.{}", fastrand::u8(1..), fastrand::u8(..));
    std::array::from_fn(|index| format!("{network}.{}", index + 1))
}

/// Writes a deployment with the hosts that `layout` gives, and starts nothing.
pub fn deployment(layout: &str) -> Cluster {
    let cluster = Cluster::new(NEAP);
    cluster.neap(&format!("deploy init --dir site --port {PORT} --users ann --operators ops {layout}")).ok();
    cluster
}

impl Machines {
    /// Installs every host of the deployment, and waits until it runs jobs.
    pub fn start(cluster: Cluster) -> Self {
        fs::create_dir_all(cluster.state("logs")).unwrap();
        let mut machines = Self { processes: BTreeMap::new(), cluster };
        for host in machines.cluster.shell("ls site/hosts").ok().lines() {
            machines.install(host);
        }
        let nodes = machines.processes.keys().filter(|(_, unit)| unit == "neap-node").count();
        wait_until("the nodes have joined", || machines.as_ann("nodes").stdout.matches("ready").count() == nodes);
        machines
    }

    #[track_caller]
    pub fn as_ann(&self, words: &str) -> Ran {
        self.cluster.neap(&format!("--creds site/people/ann.creds {words}"))
    }

    #[track_caller]
    pub fn deploy(&self, words: &str) -> Ran {
        self.cluster.neap(&format!("--json deploy {words} --dir site"))
    }

    /// A file in a host's `/etc/neap`.
    pub fn installed(&self, host: &str, file: &str) -> String {
        self.cluster.read(&format!("machines/{host}/etc/neap/{file}"))
    }

    /// Copies `folder` to the host, and runs its `install.sh`, pointed at the host's own `etc`. It starts no unit.
    pub fn run_installer(&self, host: &str, folder: &str) -> Ran {
        let copy = format!("machines/{host}/copy");
        let prepare = format!("mkdir -p machines/{host}/etc/systemd/system && rm -rf {copy} && cp -a {folder} {copy}");
        self.cluster.shell(&prepare).ok();
        let edit = |file: &str, change: &dyn Fn(String) -> String| {
            let path = format!("{copy}/{file}");
            if self.cluster.path(&path).exists() {
                self.cluster.write(&path, change(self.cluster.read(&path).replace("/var/lib/neap", "data")));
            }
        };
        // nats-server 2.9 has no `sync_interval`.
        edit("nats.conf", &|text| text.replace("sync_interval: always", ""));
        edit("control.toml", &|text| text + "dashboard = 'off'\nsnapshot-every = 50\n");
        edit("node.toml", &|text| {
            let text = text.replace("private-shm = true\nscratch = true\n", "");
            text + "run-as = 'agent'\nfollow = false\nyield = false\ncpu = 4\nmem = '4G'\n"
        });
        edit("install.sh", &|text| {
            text.replace("set -eu\n", &format!("set -eu\n{STAND_INS}"))
                .replace("/etc/", "../etc/")
                .replace(" -g \"$group\"", "")
                .replace(" -g neap-nats", "")
                .replace(" -o neap-nats", "")
                .replace("$(need nats-server)", "nats-server")
                .replace("\"$server\" --version", "echo 2.10.23")
                .replace("$(need neap)", "true")
        });
        self.cluster.shell(&format!("sh {copy}/install.sh"))
    }

    /// Installs the host's folder, and does what the script has asked of systemd.
    pub fn install(&mut self, host: &str) {
        let calls = self.run_installer(host, &format!("site/hosts/{host}")).ok();
        for call in calls.lines() {
            let Some((verb @ ("start" | "reload-or-restart"), unit)) = call.split_once(' ') else { continue };
            if !self.processes.contains_key(&(host.into(), unit.into())) {
                self.start_unit(host, unit);
            } else if unit == "neap-nats" && self.can_reload_nats(host) {
                self.reload_nats(host);
            } else if verb == "reload-or-restart" {
                self.stop(host, unit);
                self.start_unit(host, unit);
            }
        }
    }

    /// Runs the unit's own command line.
    fn start_unit(&mut self, host: &str, unit: &str) {
        let (file, instance) = match unit.split_once('@') {
            Some((name, instance)) => (format!("{name}@"), instance),
            None => (unit.to_owned(), ""),
        };
        let text = self.cluster.read(&format!("machines/{host}/etc/systemd/system/{file}.service"));
        let line = text.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap().replace("%i", instance);
        let (program, args) = line.split_once(' ').unwrap();
        let starts_before = self.nats_log(host).matches(NATS_IS_READY).count();
        let log = File::options().create(true).append(true).open(self.cluster.state(&format!("logs/{host}-{unit}")));
        let mut command = self.cluster.program(if program == "neap" { NEAP.as_ref() } else { nats_server() });
        command.args(args.split(' ')).current_dir(self.cluster.path(&format!("machines/{host}/etc/neap")));
        let child = command.stdout(Stdio::null()).stderr(log.unwrap()).spawn().unwrap();
        self.processes.insert((host.into(), unit.into()), child);
        if unit == "neap-nats" {
            // Until then, the SIGHUP of a reload would end it.
            wait_until("NATS is ready", || self.nats_log(host).matches(NATS_IS_READY).count() > starts_before);
        }
    }

    fn nats_log(&self, host: &str) -> String {
        fs::read_to_string(self.cluster.state(&format!("logs/{host}-neap-nats"))).unwrap_or_default()
    }

    /// If nats-server 2.9 has been reloaded and then makes its routes anew, JetStream stops answering. `install.sh`
    /// refuses that release. Here its servers are restarted instead, in a rotation that can renew their routes.
    fn can_reload_nats(&self, host: &str) -> bool {
        let log = self.nats_log(host);
        let has_routes_of_2_9 = log.contains("Version:  2.9.") && log.contains("Listening for route connections");
        let plan: Value = serde_json::from_str(&self.cluster.read("site/deployment.json")).unwrap();
        let rotates_secrets = plan["rotation"]["before"]["servers"] == plan["servers"];
        !(has_routes_of_2_9 && rotates_secrets)
    }

    fn reload_nats(&self, host: &str) {
        let reloads = || {
            let log = self.nats_log(host);
            assert!(!log.contains("Failed to reload"), "{log}");
            log.matches("Reloaded server configuration").count()
        };
        let before = reloads();
        signal(self.processes[&(host.into(), "neap-nats".into())].id(), Signal::HUP);
        wait_until("NATS has reloaded", || reloads() > before);
    }

    /// Sends SIGTERM, and waits until the process has gone. A unit that does not run is passed over.
    pub fn stop(&mut self, host: &str, unit: &str) {
        let Some(mut child) = self.processes.remove(&(host.into(), unit.into())) else { return };
        assert!(is_alive(child.id()), "{unit} on {host} has ended by itself");
        signal(child.id(), Signal::TERM);
        wait_until(&format!("{unit} has stopped"), || !is_alive(child.id()));
        child.wait().unwrap();
    }

    pub fn kill_host(&mut self, host: &str) {
        for ((_, unit), child) in self.processes.extract_if(.., |(home, _), _| home == host) {
            kill(&unit, child);
        }
    }

    fn is_up(&self, host: &str) -> bool {
        self.processes.keys().any(|(home, _)| home == host)
    }

    /// Does what the instructions of a stage say. A host that was installed once and is down now is left out.
    pub fn follow(&mut self, instructions: &Value) {
        for host in instructions["hosts"].as_array().unwrap() {
            let host = host.as_str().unwrap();
            let is_new = !self.cluster.path(&format!("machines/{host}")).exists();
            if is_new || self.is_up(host) {
                self.install(host);
                // The script itself waits for this.
                wait_until("the doctor finds no fault", || self.as_ann("doctor").code == Some(0));
            }
        }
        for host in hosts_told(instructions, "disable --now neap-control@") {
            for unit in CONTROL {
                self.stop(&host, unit);
            }
        }
        for host in hosts_told(instructions, "disable --now neap-nats") {
            self.stop(&host, "neap-nats");
        }
    }

    /// Asks for the next stage until the servers show that the present one is complete.
    pub fn next_stage(&self) -> Value {
        let mut last_refusal = String::new();
        eventually("the stage is complete", || {
            let ran = self.deploy("rotate --next");
            if ran.code == Some(0) {
                return Some(parsed(ran));
            }
            let refusal = ran.stdout + &ran.stderr;
            assert!(refusal.contains("this stage is not complete"), "{refusal}");
            if refusal != last_refusal {
                eprint!("{refusal}");
                last_refusal = refusal;
            }
            None
        })
    }

    /// Follows the stages from that of `instructions` to the end, and returns their names.
    pub fn finish(&mut self, mut instructions: Value) -> Vec<String> {
        let mut stages = Vec::new();
        while let Some(stage) = instructions["stage"].as_str() {
            stages.push(stage.to_owned());
            self.follow(&instructions);
            instructions = self.next_stage();
        }
        stages
    }

    /// Begins a rotation with `neap deploy WORDS`, and takes it to its end. Returns the names of its stages.
    pub fn rotate(&mut self, words: &str) -> Vec<String> {
        let first = parsed(self.deploy(words));
        self.finish(first)
    }
}

#[track_caller]
pub fn parsed(ran: Ran) -> Value {
    serde_json::from_str(&ran.ok()).unwrap()
}

/// The hosts of the steps that begin like "On HOST," or "After that, on HOST:", and have this command.
fn hosts_told(instructions: &Value, command: &str) -> Vec<String> {
    let mut hosts = Vec::new();
    for step in instructions["steps"].as_array().unwrap() {
        let step = step.as_str().unwrap();
        if step.contains(command) {
            let host = step.split([' ', ',', ':']).find(|word| word.starts_with("127.")).unwrap();
            hosts.push(host.to_owned());
        }
    }
    hosts
}

/// A keeper gets SIGTERM, so that it can stop its tasks and remove its cgroups.
fn kill(unit: &str, mut child: Child) {
    signal(child.id(), if unit == "neap-keeper" { Signal::TERM } else { Signal::KILL });
    _ = child.wait();
}

impl Drop for Machines {
    fn drop(&mut self) {
        for ((_, unit), child) in std::mem::take(&mut self.processes) {
            kill(&unit, child);
        }
    }
}
