//! Clients across `neap down` and `neap up`.

use std::net::TcpListener;

use crate::{
    wire::{Wire, access},
    *,
};

/// Starts `neap wait 1`, whose standard error goes to the file `said`.
fn start_waiting(cluster: &Cluster) -> Running {
    let mut wire = Wire::open(cluster);
    wire.watch("neap.default.*.*.admin.wait");
    let waiting = Running::start(cluster.program("sh").args(["-c", "exec neap wait 1 2> said"]));
    wire.next();
    wire.next();
    waiting
}

#[test]
fn a_restarted_cluster_keeps_its_ports_and_a_waiting_client_sees_its_job_end() {
    let cluster = up("");
    let dashboard = cluster.json("up")["dashboard"].take();
    let url = access(&cluster).url;
    cluster.submit("", UNTIL_GO);
    let waiting = start_waiting(&cluster);

    // The client is paused, so that it does not give up on the stopped cluster however slow this machine is.
    signal(waiting.pid(), Signal::STOP);
    cluster.neap("down").ok();
    cluster.write("go", "");
    assert_eq!(cluster.json("up --yield off")["dashboard"], dashboard);
    assert_eq!(access(&cluster).url, url);
    signal(waiting.pid(), Signal::CONT);
    waiting.finish().ok();
}

#[test]
fn a_cluster_whose_ports_were_taken_gets_others_and_a_waiting_client_says_so() {
    let cluster = up("");
    let dashboard = cluster.json("up")["dashboard"].as_str().unwrap().to_owned();
    let urls = [dashboard.clone(), access(&cluster).url.unwrap()];
    cluster.submit("", UNTIL_GO);
    let waiting = start_waiting(&cluster);

    signal(waiting.pid(), Signal::STOP);
    cluster.neap("down").ok();
    let _squatters = urls.map(|url| TcpListener::bind(url.split('/').nth(2).unwrap()));
    assert_ne!(cluster.json("up --yield off")["dashboard"], dashboard);
    signal(waiting.pid(), Signal::CONT);
    waiting.finish().exits(125, "");
    assert!(cluster.read("said").contains("has been started again at"), "{}", cluster.read("said"));
}

#[test]
fn a_waiting_client_says_that_it_has_lost_the_cluster_and_when_it_is_back() {
    let cluster = up("");
    cluster.submit("", UNTIL_GO);
    let waiting = start_waiting(&cluster);

    signal(cluster.pid("run/control.pid"), Signal::STOP);
    wait_until("it says so", || cluster.read("said").contains("waiting for the cluster: the admin does not answer"));
    signal(cluster.pid("run/control.pid"), Signal::CONT);
    cluster.write("go", "");
    waiting.finish().ok();
    assert!(cluster.read("said").ends_with("the cluster answers again\n"), "{}", cluster.read("said"));
}
