use neap_messages::{
    codec,
    inbox::{Inbox, ToAdmin, ToMaster, ToNode, ToPlanner, ToScheduler},
};

use super::*;
use crate::wire::Wire;

#[test]
fn a_bad_value_is_quoted_with_what_to_do_about_it() {
    let cluster = Cluster::new(NEAP);
    for (options, saying) in [
        ("--mem 512", "add a unit, as in 512M"),
        ("--mem 4GG", "\"4GG\" is not an amount of memory"),
        ("--mem -1G", "\"-1G\" is not an amount of memory"),
        ("--cpu two", "write it like 2, 0.5 or 500m"),
        ("--time-limit 5", "write it like 500ms, 30s"),
        ("--array 9-1", "a range runs upwards"),
        ("--array 0-4000000000", "limited to 2000000 tasks"),
        ("--name 123", "taken for a job id"),
        ("--node a.>", "is not a node name"),
        ("--max-parallel 0", "--max-parallel"),
        ("--memory 1G", "--mem"),
    ] {
        cluster.neap(&format!("submit {options} -- true")).exits(2, saying);
        cluster.neap(&format!("run {options} -- true")).exits(125, saying);
    }
    let error: Value = serde_json::from_str(&cluster.neap("submit --json --mem 1X -- true").stdout).unwrap();
    assert!(error["error"]["code"] == "usage" && error["error"]["message"].as_str().unwrap().contains("1X"), "{error}");
}

#[test]
fn a_job_that_cannot_work_is_refused_before_it_is_submitted() {
    let cluster = up("");
    cluster.write("latin1", b"fine\ncaf\xe9\n");
    cluster.write("blank", "\n \n");
    cluster.write("wide", "x".repeat(70_000));
    for (options, saying) in [
        ("--cwd nowhere", "there is no folder"),
        ("--stdout nowhere/out", "there is no folder"),
        ("--array 1-2 --stdout out", "put {index} in its name"),
        ("--each-line missing", "cannot read missing"),
        ("--each-line latin1", "line 2 of latin1 is not UTF-8"),
        ("--each-line blank", "is empty"),
        ("--each-line wide", "line 1 is longer than the limit of 64K"),
        ("--each-line /dev/zero", "larger than the limit of 128M"),
        ("--env UNSET", "write --env UNSET=VALUE"),
        ("--cpu 0", "no size may be less than"),
    ] {
        cluster.neap(&format!("submit {options} -- true")).exits(1, saying);
    }
    let two_mib = "ulimit -s 32768; neap submit -- echo $(yes $(printf %065535d 0) | head -n 32)";
    cluster.shell(two_mib).exits(1, "take 2M, and the limit is 256K");
    assert_eq!(cluster.json("ps --all"), json!({ "jobs": [] }));
}

#[test]
fn what_does_not_exist_is_named() {
    let cluster = up("");
    for command in ["status", "logs", "wait", "cancel", "why", "ps", "events --job"] {
        cluster.neap(&format!("{command} 41")).exits(1, "job 41 does not exist");
        cluster.neap(&format!("{command} nightly")).exits(1, "no job named \"nightly\"");
    }
    cluster.neap("events --node node-9").exits(1, "no node named node-9");
    let error: Value = serde_json::from_str(&cluster.neap("status 41 --json").stdout).unwrap();
    assert_eq!(error["error"]["code"], "not_found");
}

#[test]
fn without_a_cluster_a_command_says_so() {
    let cluster = Cluster::new(NEAP);
    cluster.neap("run -- true").exits(125, "start one with `neap up`");
    cluster.neap("nodes --creds missing").exits(125, "cannot read the credentials in missing");
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap();
    cluster
        .neap(&format!("nodes --url nats://{address}"))
        .exits(125, &format!("cannot connect to NATS at nats://{address}"));
}

/// The sender, and the rest of the subject, of every message that a service takes.
fn routes<I: Inbox>(recipient: &str) -> Vec<(String, String)> {
    I::ROUTES
        .iter()
        .map(|(verb, senders)| (format!("{}.x", senders[0]), format!("{}.{verb}{recipient}", I::OWNER)))
        .collect()
}

#[test]
fn no_garbled_or_oversized_message_brings_a_service_down() {
    let cluster = up("");
    let pids = || ["run/control.pid", "run/node-1.pid"].map(|file| cluster.pid(file));
    let before = pids();
    let all = [
        routes::<ToAdmin>(""),
        routes::<ToScheduler>(""),
        routes::<ToPlanner>(".control"),
        routes::<ToMaster>(".builtin"),
        routes::<ToNode>(".node-1"),
    ];
    let mut random = fastrand::Rng::with_seed(1);
    let mut wire = Wire::open(&cluster);
    wire.watch("neap.default.inbox.*.x.test");
    for (sender, rest) in all.concat() {
        let bodies = [
            (vec![0xc1], "cannot read"),
            ([0xc1].into_iter().chain(std::iter::repeat_with(|| random.u8(..)).take(200)).collect(), "cannot read"),
            (b"{\"job\": ".to_vec(), "cannot read"),
            ([&b"\x81\xa1x"[..], &[0x91; 100_000]].concat(), "cannot read"),
            (vec![0xdd, 0xff, 0xff, 0xff, 0xff], "cannot read"),
            (vec![0x80; 900_000], "the limit is 512K"),
        ];
        for (body, saying) in bodies {
            let is_json = body.starts_with(b"{");
            wire.publish(&format!("neap.default.{sender}.{rest}"), &format!("neap.default.inbox.{sender}.test"), body);
            let reply = wire.next().payload;
            let reply: Value =
                if is_json { serde_json::from_slice(&reply).unwrap() } else { codec::decode(&reply).unwrap() };
            assert!(reply["error"]["message"].as_str().unwrap().contains(saying), "{rest}: {reply}");
        }
    }
    assert_eq!(cluster.run("", "echo alive").ok(), "alive\n");
    assert_eq!(pids(), before);
}
