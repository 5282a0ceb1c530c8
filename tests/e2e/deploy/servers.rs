//! Adding, removing and replacing the NATS servers of a cluster that runs.

use super::{
    load::Load,
    machines::{Machines, addresses, deployment, parsed},
};
use crate::*;

#[test]
fn a_server_that_is_down_for_good_is_replaced() {
    let [a, b, c, d] = addresses();
    let mut machines = Machines::start(deployment(&format!("--servers {a},{b},{c} --control {a} --nodes {a}")));
    machines.kill_host(&c);
    wait_until("the cluster answers", || machines.as_ann("ps").code == Some(0));
    let load = Load::start(&machines);

    machines.rotate(&format!("replace server {c} {d}"));
    load.finish(&machines);
    // The new server makes the quorum.
    machines.kill_host(&b);
    wait_until("a job runs", || machines.as_ann("run -- true").code == Some(0));
}

#[test]
fn a_server_gets_a_new_key_and_another_is_added_and_a_third_is_removed() {
    let [a, b, c, d, mistake] = addresses();
    let mut machines = Machines::start(deployment(&format!("--servers {a},{b},{c} --control {a} --nodes {a}")));
    let load = Load::start(&machines);

    let old_key = machines.installed(&b, "server.key");
    assert_eq!(machines.rotate(&format!("rotate certificates {b}")), ["accept", "retire", "forget"]);
    assert_ne!(machines.installed(&b, "server.key"), old_key);

    machines.deploy(&format!("add server {mistake}")).ok();
    machines.follow(&parsed(machines.deploy("rotate --cancel")));
    assert!(!machines.cluster.path(&format!("site/hosts/{mistake}")).exists());

    machines.rotate(&format!("add server {d}"));
    machines.follow(&parsed(machines.deploy(&format!("remove server {c}"))));
    let switch = machines.next_stage();
    machines.cluster.neap("deploy rotate --next --dir site").exits(1, &format!("NATS still runs on {c}"));
    machines.finish(switch);
    load.finish(&machines);
    let addresses = machines.installed(&a, "node.creds");
    assert!(addresses.contains(&format!("{d}:")) && !addresses.contains(&format!("{c}:")));
}
