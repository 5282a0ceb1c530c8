//! Three NATS servers, of which one lags behind the others.

use std::{net::SocketAddr, time::Duration};

use neap_harness::{SlowLink, free_port, nats_server};

use crate::*;

const HOST: &str = "127.0.0.1";
const LAG: Duration = Duration::from_millis(15);

struct Server {
    clients: SocketAddr,
    routes: SocketAddr,
    /// Another way to `routes`, which is slow in both directions.
    slow_routes: SocketAddr,
}

impl Server {
    fn plan() -> Self {
        let address = || SocketAddr::new(HOST.parse().unwrap(), free_port(HOST));
        let routes = address();
        let slow_routes = SlowLink { always: LAG, back: LAG, ..SlowLink::default() }.open_to(routes);
        Self { clients: address(), routes, slow_routes }
    }

    /// A server advertises its slow address, so that gossip opens no short cut to the slow server.
    fn start(&self, cluster: &Cluster, name: &str, peers: [SocketAddr; 2]) -> Running {
        let Self { clients, routes, slow_routes } = self;
        let [one, other] = peers;
        let config = format!(
            "server_name: {name}\nlisten: {clients}\njetstream {{ store_dir: {name} }}\n\
             cluster {{ name: neap, listen: {routes}, advertise: '{slow_routes}', routes: [nats://{one}, nats://{other}] }}"
        );
        cluster.write(&format!("{name}.conf"), config);
        Running::start(cluster.program(nats_server()).args([
            "-c",
            &format!("{name}.conf"),
            "-l",
            &format!("{name}.log"),
        ]))
    }
}

#[test]
fn lines_and_shipped_files_reach_their_tasks_beside_a_slow_replica() {
    const JOBS: usize = 4;
    let cluster = Cluster::new(NEAP);
    let [one, two, slow] = [(); 3].map(|()| Server::plan());
    let _servers = [
        one.start(&cluster, "one", [two.routes, slow.slow_routes]),
        two.start(&cluster, "two", [one.routes, slow.slow_routes]),
        slow.start(&cluster, "slow", [one.slow_routes, two.slow_routes]),
    ];
    let url = format!("nats://{}", one.clients);
    let settings = "[control]\nreplicas = 3\ndashboard = 'off'\n[node]\nrun-as = 'agent'\ncpu = 8\nmem = '4G'\nfollow = false\nyield = false";
    cluster.write("neap.toml", format!("url = '{url}'\n{settings}"));
    let _services = ["control", "node"]
        .map(|service| Running::start(&mut cluster.command(&format!("serve {service} --config neap.toml"))));
    wait_until("the node has joined", || cluster.neap(&format!("--url {url} nodes")).stdout.contains("ready"));

    let digest = cluster.shell("head -c 1M /dev/urandom > data; cksum < data").ok();
    let start = |job: usize| {
        cluster.write(&format!("lines-{job}"), format!("line of job {job}\n"));
        let words = format!("run --url {url} --each-line lines-{job} --ship data");
        Running::start(&mut cluster.script(&words, "echo $NEAP_LINE; cksum < data"))
    };
    let runs: Vec<Running> = (0..JOBS).map(start).collect();
    for (job, run) in runs.into_iter().enumerate() {
        assert_eq!(run.finish().ok(), format!("line of job {job}\n{digest}"));
    }
}
