//! How a node fetches and unpacks shipped files.

use std::{fs, time::Duration};

use neap_harness::SlowLink;
use neap_messages::limits;

use crate::{deployment::Deployment, wire::Wire, *};

const NODE: &str = "[node]\ncpu = 4\nmem = '2G'\nfollow = false\nyield = false";

/// Submits a job that ships an archive which `neap` itself would not make. Returns the job's id.
fn submit_archive(wire: &mut Wire, owner: &str, archive: &[u8], script: &str) -> Value {
    let upload = neap_messages::Token::random();
    let pieces = archive.chunks(limits::PAGE_BYTES);
    let job = json!({ "command": ["sh", "-c", script], "ship": { "upload": upload, "pieces": pieces.len() } });
    for (number, bytes) in pieces.enumerate() {
        wire.ask(&format!("user.{owner}"), "ship", &json!({ "upload": upload, "number": number, "bytes": bytes }));
    }
    wire.ask(&format!("user.{owner}"), "submit", &job)["ok"]["id"].take()
}

#[test]
fn a_small_shipment_does_not_wait_for_a_download_that_is_stuck() {
    let mut deployment = Deployment::new();
    deployment.serve("control", "");
    deployment.cluster.write("data", "shipped\n");
    eventually("it takes jobs", || {
        deployment.cluster.neap(&format!("--url {} ps", deployment.url)).code.filter(|code| *code == 0)
    });
    // The first job's chunks are gone, and admin cannot make sure of that, since its probe is not stored. So the node waits.
    let mut wire = deployment.wire();
    submit_archive(&mut wire, "ada", &[0; 1024], "true");
    let adas_chunks = "$O.neap-default-uploads.C.YWRh.>";
    deployment.with_journal(async |context, _| {
        context.get_stream("OBJ_neap-default-uploads").await.unwrap().purge().filter(adas_chunks).await.unwrap();
    });
    deployment.reload_nats(&format!(r#"mappings {{ "{adas_chunks}": "nowhere.>" }}"#));
    wire.watch("neap.default.node.*.admin.shipped");
    deployment.serve("node", NODE);
    wire.next();

    assert_eq!(deployment.neap("run --ship data -- cat data"), "shipped\n");
    assert!(deployment.neap("why 1").contains("starting"));
}

#[test]
fn an_archive_that_is_garbled_or_unpacks_to_too_much_fails_its_own_task() {
    let cluster = up("");
    cluster.shell("truncate -s 10G hole && tar --sparse --format=gnu -cf sparse.tar hole").ok();
    let sparse = fs::read(cluster.path("sparse.tar")).unwrap();
    let mut wire = Wire::open(&cluster);
    for (archive, saying) in [(sparse, "more than the limit of 256M"), (vec![7; 1024], "cannot unpack")] {
        let job = submit_archive(&mut wire, "ada", &archive, "true");
        let task = cluster.task_when(&job.to_string(), |task| task["state"] == "failed");
        assert!(task["note"].as_str().unwrap().contains(saying), "{task}");
    }
}

#[test]
fn a_root_agent_unpacks_with_the_rights_of_the_jobs_owner() {
    if !rustix::process::geteuid().is_root() {
        return isolation::skip("it needs root, to run tasks as other accounts");
    }
    let mut deployment = Deployment::new();
    deployment.serve("control", "");
    let cluster = &deployment.cluster;
    cluster.shell(r#"mkdir -p "$NEAP_DIR/nodes" && chmod a+x .. "$NEAP_DIR" "$NEAP_DIR/nodes""#).ok();
    cluster.write("node.toml", format!("url = '{}'\n{NODE}\nrun-as = 'submitter'", deployment.url));
    let _node = Running::start(&mut cluster.command("serve node --config node.toml"));
    wait_until("the node has joined", || {
        cluster.neap(&format!("--url {} nodes", deployment.url)).stdout.contains("ready")
    });

    cluster.shell("mkdir -p in/deep && touch in/deep/file && tar -C in -cf plain.tar deep").ok();
    let mut wire = deployment.wire();
    let plain = fs::read(cluster.path("plain.tar")).unwrap();
    let job = submit_archive(&mut wire, "daemon", &plain, "stat -c '%U:%G' . deep deep/file; stat -c %a ..");
    deployment.neap(&format!("wait {job}"));
    assert_eq!(
        wire.ask("user.daemon", "logs", &json!({ "job": job }))["ok"]["stdout"]["bytes"],
        format!("{}700\n", "daemon:daemon\n".repeat(3))
    );
}

#[test]
fn a_shipment_crosses_slow_links_without_its_pieces_being_sent_over_and_over() {
    let mut deployment = Deployment::new();
    deployment.serve("control", "");
    let cluster = &deployment.cluster;
    // Each way carries about 5 Mbit/s, so eight pieces at once would all be late.
    let (server, delay) = (deployment.url.trim_start_matches("nats://").parse().unwrap(), Duration::from_millis(100));
    let from_user = SlowLink { always: delay, ..SlowLink::default() }.open_to(server);
    let to_node = SlowLink { back: delay, ..SlowLink::default() }.open_to(server);
    cluster.write("node.toml", format!("url = '{to_node}'\n{NODE}\nrun-as = 'agent'"));
    let _node = Running::start(&mut cluster.command("serve node --config node.toml"));
    cluster.shell("head -c 4M /dev/urandom > data").ok();
    let ran = cluster.neap(&format!("--url {from_user} run --ship data -- cksum data"));
    assert_eq!(ran.ok(), cluster.shell("cksum data").ok());
}
