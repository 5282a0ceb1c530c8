//! Admin, when its replies would be too large, its users ask too much, or the scheduler does not answer.

use std::collections::BTreeMap;

use neap_messages::limits;

use crate::{deployment::Deployment, wire::Wire, *};

/// Sends `count` requests without waiting, as `sender`. Their replies are then watched.
fn flood(wire: &mut Wire, sender: &str, verb: &str, body: &Value, count: usize) {
    let inbox = format!("neap.default.inbox.{sender}.flood");
    wire.watch(&inbox);
    for _ in 0..count {
        wire.publish(&format!("neap.default.{sender}.admin.{verb}"), &inbox, body.to_string());
    }
}

fn next_reply(wire: &mut Wire) -> Value {
    serde_json::from_slice(&wire.next().payload).unwrap()
}

#[test]
fn jobs_with_many_labels_are_all_listed() {
    const JOBS: usize = 300;
    let cluster = up("");
    let labels: BTreeMap<_, _> = (0..limits::LABELS).map(|key| (format!("{key:064}"), "v".repeat(64))).collect();
    let mut wire = Wire::open(&cluster);
    for _ in 0..JOBS {
        let job = json!({ "request": neap_messages::Token::random(), "command": ["true"], "node_labels": labels });
        wait_until("the job is taken", || wire.ask("user.ada", "submit", &job)["error"].is_null());
    }
    let listed = cluster.json("ps");
    let ids: Vec<u64> = listed["jobs"].as_array().unwrap().iter().map(|job| job["id"].as_u64().unwrap()).collect();
    assert_eq!(ids, Vec::from_iter(1..=JOBS as u64));
    cluster.neap("top --once").ok();
}

#[test]
fn binary_output_can_be_read_as_json() {
    let cluster = up("");
    let job = cluster.submit("", &format!("head -c {0} /dev/zero; head -c {0} /dev/zero >&2", limits::PAGE_BYTES));
    cluster.neap(&format!("wait {job}")).ok();
    let mut wire = Wire::open(&cluster);
    let mut read = 0;
    while read < limits::PAGE_BYTES {
        let reply = wire.ask("operator.ada", "logs", &json!({ "job": 1, "from": { "stdout": read, "stderr": read } }));
        read += reply["ok"]["stdout"]["bytes"].as_str().unwrap_or_else(|| panic!("{reply}")).len();
        assert_eq!(reply["ok"]["stderr"]["next"], read);
    }
}

#[test]
fn a_user_whose_uploads_pile_up_is_told_to_wait_and_others_are_served() {
    const UPLOADS: usize = 300;
    let mut deployment = Deployment::new();
    deployment.serve("control", "");
    wait_until("it takes jobs", || deployment.cluster.neap(&format!("--url {} ps", deployment.url)).code == Some(0));
    // The store's answers to uploads never come, since this subscriber takes the requests.
    let mut black_hole = deployment.wire();
    black_hole.watch("nowhere");
    deployment.reload_nats(r#"mappings { "$JS.API.STREAM.INFO.OBJ_neap-default-uploads": "nowhere" }"#);

    let mut wire = deployment.wire();
    let piece = json!({ "upload": neap_messages::Token::random(), "number": 0, "bytes": [1] });
    flood(&mut wire, "user.ada", "ship", &piece, UPLOADS);
    wait_until("it is throttled", || {
        let refusal = next_reply(&mut wire)["error"].take();
        assert_eq!(refusal["code"], "unavailable");
        refusal["message"] == "a user is limited to 256 uploads at a time"
    });
    assert_eq!(deployment.wire().ask("user.bob", "submit", &json!({ "command": ["true"] }))["ok"]["id"], 1);
}

#[test]
fn a_submit_that_got_through_is_answered_though_the_scheduler_is_silent() {
    let mut deployment = Deployment::new();
    deployment.serve("admin", "");
    deployment.serve("scheduler", "");
    deployment.neap("submit -- true");
    let mut wire = deployment.wire();
    let job = json!({ "request": neap_messages::Token::random(), "command": ["true"] });
    assert_eq!(wire.ask("user.ada", "submit", &job)["ok"]["id"], 2);

    deployment.services.pop();
    assert_eq!(wire.ask("user.ada", "submit", &job)["ok"]["id"], 2);
    assert_eq!(wire.ask("user.bob", "submit", &job)["error"]["code"], "unavailable", "a receipt is only its caller's");
}

#[test]
fn a_user_whose_queries_are_costly_to_decode_is_told_to_wait_and_others_are_served() {
    const QUERIES: usize = 1000;
    let cluster = up("--nodes 0");
    let mut wire = Wire::open(&cluster);
    flood(&mut wire, "user.ada", "status", &json!({ "job": 1, "except": "0-3999999:2" }), QUERIES);
    wait_until("it is throttled", || {
        next_reply(&mut wire)["error"]["message"] == "a user's queries are limited to half of admin's time"
    });
    let mut other = Wire::open(&cluster);
    wait_until("another is served", || other.ask("user.bob", "jobs", &json!({}))["ok"]["jobs"] == json!([]));
}
