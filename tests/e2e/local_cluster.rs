mod damage;
mod folder;
mod restart;

use std::{fs, os::unix::fs::PermissionsExt};

use super::*;
use crate::wire::access;

#[test]
fn the_cluster_listens_on_loopback_and_admits_only_its_owner() {
    let cluster = up("");
    let nats = procfs::process::Process::new(cluster.pid("run/nats.pid") as i32).unwrap();
    let owns = |inode| nats.fd().unwrap().flatten().any(|fd| fd.target == procfs::process::FDTarget::Socket(inode));
    let sockets = procfs::net::tcp().unwrap().into_iter().chain(procfs::net::tcp6().unwrap_or_default());
    let listening: Vec<_> =
        sockets.filter(|socket| socket.state == procfs::net::TcpState::Listen && owns(socket.inode)).collect();
    assert!(listening.len() == 1 && listening[0].local_address.ip().is_loopback(), "{listening:?}");

    for path in ["run", "run/local.creds", "run/nats.conf", "store", "nodes", "logs"] {
        assert_eq!(fs::metadata(cluster.state(path)).unwrap().permissions().mode() & 0o077, 0, "{path}");
    }
    cluster.neap(&format!("ps --url {}", access(&cluster).url.unwrap())).exits(1, "denied");
    assert!(!nats.cmdline().unwrap().concat().contains(&access(&cluster).password.unwrap()));
}

#[test]
fn clusters_run_side_by_side_and_credentials_lead_to_another() {
    let first = up("");
    let second = up("");
    first.run("--name mine", "true").ok();
    second.neap("status mine").exits(1, "no job named");
    assert_ne!(access(&first).password, access(&second).password);

    fs::copy(first.state("run/local.creds"), second.path("first.creds")).unwrap();
    assert_eq!(second.json("status mine --creds first.creds")["state"], "succeeded");
    drop(first);
    assert_eq!(second.run("", "echo alive").ok(), "alive\n");
}

#[test]
fn up_and_down_can_be_repeated() {
    let cluster = Cluster::new(NEAP);
    assert!(cluster.neap("down").ok().contains("no cluster is running"));
    let racers = [(); 2].map(|()| Running::start(&mut cluster.command("up --nodes 2 --dashboard off")));
    let printed = racers.map(|racer| racer.finish().ok());
    assert_eq!(printed.iter().filter(|text| text.contains("already up")).count(), 1);
    cluster.neap("up --nodes 3").exits(1, "other options");
    cluster.neap("up --nodes 2").exits(1, "other options");
    assert_eq!(cluster.json("up")["nodes"].as_array().unwrap().len(), 2);
    assert_eq!(cluster.json("down")["stopped"], true);
    assert_eq!(cluster.json("down")["stopped"], false);
}

#[test]
fn up_says_that_it_goes_on_with_earlier_jobs() {
    let cluster = Cluster::new(NEAP);
    assert!(!cluster.neap("up").ok().contains("unfinished"));
    cluster.started(&cluster.submit("", "exec sleep 1000"));
    cluster.neap("down").ok();
    assert!(cluster.neap("up").ok().contains("goes on with 1 unfinished job:"));
}

#[test]
fn in_the_foreground_an_interrupt_stops_everything() {
    let cluster = Cluster::new(NEAP);
    let up = Running::start(&mut cluster.command("up --foreground"));
    wait_until("it takes jobs", || cluster.neap("run -- true").code == Some(0));
    let pids = [cluster.started(&cluster.submit("", "exec sleep 1000")), cluster.pid("run/nats.pid")];
    signal(up.pid(), Signal::INT);
    up.finish().ok();
    assert_eq!(pids.map(is_alive), [false, false]);
}

#[test]
fn down_cleans_up_after_a_supervisor_that_was_killed() {
    let cluster = up("");
    let pids = [
        cluster.started(&cluster.submit("", "exec sleep 1000")),
        cluster.pid("run/nats.pid"),
        cluster.pid("run/node-1.pid"),
    ];
    signal(cluster.pid("run/up.pid"), Signal::KILL);
    cluster.neap("down").ok();
    assert_eq!(pids.map(is_alive), [false; 3]);
}

#[test]
fn up_says_what_is_wrong_with_nats_server() {
    let cluster = Cluster::new(NEAP);
    cluster.shell("NEAP_NATS_SERVER=missing neap up").exits(125, "work/missing");
    cluster.write("broken", "#!/bin/sh\necho out of order >&2; exit 1\n");
    cluster.shell("cp broken nats && chmod +x nats && NEAP_NATS_SERVER=nats neap up").exits(125, "out of order");
    cluster.neap("ps").exits(125, "start one with `neap up`");
}

#[test]
fn an_up_during_a_down_waits_for_it() {
    let cluster = up("");
    cluster.submit(
        "--requeue off --stop-timeout 2s",
        "trap 'touch stopping' TERM; touch ready; while :; do sleep 0.05; done",
    );
    wait_until("the task runs", || cluster.path("ready").exists());
    let down = Running::start(&mut cluster.command("down"));
    wait_until("the task is told to stop", || cluster.path("stopping").exists());
    cluster.neap("up").ok();
    down.finish().ok();
    assert!(cluster.neap("why 1").ok().contains("the node was shut down"));
    cluster.neap("run -- true").ok();
}

#[test]
fn a_cluster_whose_folder_is_gone_stops() {
    let cluster = up("");
    let pids = ["up", "nats", "control", "node-1"].map(|name| cluster.pid(&format!("run/{name}.pid")));
    fs::rename(cluster.state("run"), cluster.path("moved")).unwrap();
    wait_until("its processes have ended", || !pids.into_iter().any(is_alive));
}

#[test]
fn more_nodes_than_cpus_can_run_a_default_task_and_their_machine_counts_once() {
    let cluster = Cluster::new(NEAP);
    cluster
        .shell(
            "taskset -c $(awk '/Cpus_allowed_list/ { print $2 + 0 }' /proc/self/status) neap up --nodes 3 --yield off",
        )
        .ok();
    cluster.neap("run -- true").ok();
    let one_node = cluster.json("nodes")["nodes"][0].take();
    let levels = cluster.json("top");
    assert_eq!(levels["physical"], one_node["physical"]);
    assert_eq!(levels["capacity"]["cpu_millis"], 3000);
    assert!(levels["foreign"]["mem_bytes"].as_u64() < levels["physical"]["mem_bytes"].as_u64());
}

#[test]
fn more_nodes_than_the_memory_can_hold_are_refused() {
    Cluster::new(NEAP).neap("up --nodes 65000").exits(2, "start fewer nodes");
}
