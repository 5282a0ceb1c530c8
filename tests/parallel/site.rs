//! Two hosts that are joined by a cable. Each has its own network, host name and /dev/shm, and no name resolves.

use std::{fs, process::Command};

use neap_harness::{Cluster, Ran, Running, nats_server, wait_until};

const URL: &str = "nats://10.0.0.1:4222";
const HOSTS: [&str; 2] = ["a", "b"];

pub struct Site {
    services: Vec<Running>,
    /// Each holds the namespaces of one host.
    hosts: Vec<Running>,
    pub cluster: Cluster,
}

impl Site {
    pub fn build() -> Self {
        let mut site =
            Self { services: Vec::new(), hosts: Vec::new(), cluster: Cluster::new(env!("CARGO_BIN_EXE_neap")) };
        // Tasks of an ordinary account must reach the program, the working folder and their node's folder.
        site.cluster.shell(r#"cp "$(command -v neap)" .. && chmod 755 .. && chmod 777 ."#).ok();
        site.cluster.program = site.cluster.root().join("neap");
        site.cluster.shell(r#"mkdir -p "$NEAP_DIR/nodes" && chmod 755 "$NEAP_DIR" "$NEAP_DIR/nodes""#).ok();
        // Without this file, `neap down` sees no cluster whose keepers it must stop.
        site.cluster.shell(r#"mkdir -p "$NEAP_DIR/run" && touch "$NEAP_DIR/run/up.pid""#).ok();
        for name in HOSTS {
            let setup =
                format!("hostname {name} && mount -t tmpfs none /dev/shm && touch {name}.ready; exec sleep infinity");
            let mut host = site.cluster.program("unshare");
            site.hosts.push(Running::start(host.args(["--net", "--uts", "--mount", "sh", "-c", &setup])));
            wait_until("the host has its namespaces", || site.cluster.path(&format!("{name}.ready")).exists());
        }
        site.shell_on(0, &format!("ip link add eth0 type veth peer name eth0 netns {}", site.hosts[1].pid())).ok();
        for host in 0..2 {
            let address = format!("ip address add 10.0.0.{}/24 dev eth0", host + 1);
            site.shell_on(host, &format!("ip link set lo up && ip link set eth0 up && {address}")).ok();
        }

        site.cluster.write("nats.conf", "listen: 10.0.0.1:4222\njetstream { store_dir: store }");
        site.cluster
            .write("node.toml", "[node]\nallow-root = true\ncpu = 4\nmem = '4G'\nfollow = false\nyield = false");
        site.start(0, &format!("'{}' --config nats.conf", nats_server().display()));
        site.start(0, "neap serve control");
        for (host, name) in HOSTS.into_iter().enumerate() {
            site.start(host, &format!("neap serve node --name {name} --config node.toml"));
        }
        wait_until("both nodes have joined", || site.shell("neap nodes").stdout.matches("ready").count() == 2);
        site
    }

    fn command_on(&self, host: usize, line: &str) -> Command {
        let mut command = self.cluster.program("nsenter");
        command.args(["--target", &self.hosts[host].pid().to_string(), "--net", "--uts", "--mount", "--wd"]);
        command.args(["sh", "-c", line]).env("NEAP_URL", URL);
        command
    }

    fn start(&mut self, host: usize, line: &str) {
        fs::create_dir_all(self.cluster.state("logs")).unwrap();
        let logged = format!(r#"exec {line} > "$NEAP_DIR/logs/service-{}" 2>&1"#, self.services.len());
        self.services.push(Running::start(&mut self.command_on(host, &logged)));
    }

    fn shell_on(&self, host: usize, line: &str) -> Ran {
        Running::start(&mut self.command_on(host, line)).finish()
    }

    /// A command line for a shell on the first host.
    pub fn shell(&self, line: &str) -> Ran {
        self.shell_on(0, line)
    }

    /// Lets the names of the hosts resolve, as Slurm's launchers need.
    pub fn name_hosts(&self) {
        self.cluster.write("hosts", "127.0.0.1 localhost\n10.0.0.1 a\n10.0.0.2 b\n");
        for host in 0..HOSTS.len() {
            self.shell_on(host, "mount --bind hosts /etc/hosts").ok();
        }
    }

    /// Puts a file that cannot be run in the place of a program.
    pub fn hide_on_second_host(&self, program: &str) {
        self.shell_on(1, &format!("mount --bind /dev/null {program}")).ok();
    }
}
