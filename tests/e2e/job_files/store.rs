//! Lines and shipped files in the store: when it is stale, has lost them, or is shared with 0.1.0.
//!
//! 0.1.0 used the NATS client's own object store, so that stands in for it here.

use std::collections::BTreeSet;

use async_nats::jetstream::{
    Context,
    stream::{Config, Stream},
};
use futures_util::TryStreamExt;
use neap_bus::{Access, Bus, ObjectStore, Store, wall};
use neap_messages::{LinePage, TaskIndex, stored::Format};
use tokio::io::AsyncReadExt;

use crate::{deployment::Deployment, *};

const BUCKET: &str = "neap-default-uploads";
const STREAM: &str = "OBJ_neap-default-uploads";
const UPLOAD: &str = "0b9bd6c6-6d45-4b6c-9d0a-0d6f1f0e4a11";
/// This takes several chunks, in either version.
const LARGE_BYTES: usize = 600_000;

fn without_nodes() -> Deployment {
    let mut deployment = Deployment::new();
    deployment.serve("control", "");
    wait_until("it takes jobs", || deployment.cluster.neap(&format!("--url {} ps", deployment.url)).code == Some(0));
    deployment
}

fn add_node(deployment: &mut Deployment) {
    deployment.serve("node", "[node]\ncpu = 4\nmem = '2G'\nfollow = false\nyield = false");
}

/// Submits a job that prints its line and a shipped file.
fn submit_with_inputs(deployment: &Deployment) {
    deployment.cluster.write("lines", "the line\n");
    deployment.cluster.write("data", "the file\n");
    let options = format!("--url {} --each-line lines --ship data", deployment.url);
    deployment.cluster.submit(&options, "echo $NEAP_LINE; cat data");
}

fn assert_it_had_its_inputs(deployment: &Deployment) {
    deployment.neap("wait 1");
    assert_eq!(deployment.neap("logs 1/1"), "the line\nthe file\n");
}

fn with_uploads<T>(deployment: &Deployment, act: impl AsyncFnOnce(ObjectStore, Context, Stream) -> T) -> T {
    deployment.with_journal(async |context, _| {
        let access = Access { url: Some(deployment.url.clone()), ..Access::default() };
        let bus = Bus::connect(&access, access.sender()).await.unwrap();
        let stream = context.get_stream(STREAM).await.unwrap();
        act(Store::open(&bus, 1).await.uploads, context, stream).await
    })
}

fn large() -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..LARGE_BYTES).map(|_| random.u8(..)).collect()
}

async fn messages_in(stream: &Stream) -> u64 {
    stream.get_info().await.unwrap().state.messages
}

#[test]
fn inputs_are_stored_and_read_without_consumers_or_direct_gets() {
    let mut deployment = without_nodes();
    let mut wire = deployment.wire();
    wire.watch("$JS.API.>");
    submit_with_inputs(&deployment);
    add_node(&mut deployment);
    assert_it_had_its_inputs(&deployment);

    const END: &str = "$JS.API.END-OF-TEST";
    wire.publish(END, "unused", "");
    let mut calls = BTreeSet::new();
    while !calls.contains(END) {
        calls.insert(wire.next().subject.to_string());
    }
    assert!(calls.contains(&format!("$JS.API.STREAM.MSG.GET.{STREAM}")), "{calls:?}");
    assert!(!calls.iter().any(|call| call.contains("CONSUMER") || call.contains("DIRECT")), "{calls:?}");
}

#[test]
fn a_task_waits_for_inputs_that_a_stale_server_lacks() {
    const STALE_ANSWERS: usize = 12;
    let mut deployment = without_nodes();
    submit_with_inputs(&deployment);
    with_uploads(&deployment, async |_, context, _| {
        context.create_stream(Config { name: "empty".into(), ..Config::default() }).await.unwrap();
    });
    let stale = "$JS.API.STREAM.MSG.GET.empty";
    deployment.reload_nats(&format!(r#"mappings {{ "$JS.API.STREAM.MSG.GET.{STREAM}": "{stale}" }}"#));
    let mut wire = deployment.wire();
    wire.watch(stale);
    add_node(&mut deployment);
    for _ in 0..STALE_ANSWERS {
        wire.next();
    }
    deployment.reload_nats("mappings { }");
    assert_it_had_its_inputs(&deployment);
}

#[test]
fn a_job_whose_input_is_lost_fails_with_the_cause() {
    let mut deployment = without_nodes();
    let cluster = &deployment.cluster;
    cluster.write("data", "a\n");
    deployment.neap("submit --each-line data -- true");
    with_uploads(&deployment, async |_, _, stream| stream.purge().await.unwrap());
    deployment.neap("submit --ship data -- true");
    with_uploads(&deployment, async |_, _, stream| stream.purge().filter(format!("$O.{BUCKET}.C.>")).await.unwrap());
    add_node(&mut deployment);

    for (job, input) in [(1, "line 1 of the job's input"), (2, "piece 0 of the job's shipped files")] {
        deployment.cluster.neap(&format!("--url {} wait {job}", deployment.url)).exits(1, "");
        let status = deployment.neap(&format!("status {job} --json"));
        assert!(status.contains(&format!("{input} is not in the store")), "{status}");
    }
}

#[test]
fn an_upload_id_that_is_used_again_gives_the_next_job_the_new_lines() {
    let mut deployment = without_nodes();
    add_node(&mut deployment);
    let mut wire = deployment.wire();
    for line in ["old", "new"] {
        wire.ask("user.ada", "upload", &json!({ "upload": UPLOAD, "page": { "first": 0, "lines": [line] } }));
        let job = json!({ "command": ["printenv", "NEAP_LINE"], "lines": { "upload": UPLOAD, "pages": [0] } });
        let id = wire.ask("user.ada", "submit", &job)["ok"]["id"].take();
        deployment.neap(&format!("wait {id}"));
        assert_eq!(wire.ask("user.ada", "logs", &json!({ "job": id }))["ok"]["stdout"]["bytes"], format!("{line}\n"));
    }
    let messages = with_uploads(&deployment, async |_, _, stream| messages_in(&stream).await);
    assert_eq!(messages, 2, "only the new chunk and its description are left");
}

#[test]
fn either_version_reads_what_the_other_has_stored() {
    let deployment = without_nodes();
    let page = LinePage { first: TaskIndex(0), lines: vec!["from today".into()] };
    deployment.wire().ask("user.ada", "upload", &json!({ "upload": UPLOAD, "page": page }));
    with_uploads(&deployment, async |ours, context, _| {
        let theirs = context.get_object_store(BUCKET).await.unwrap();
        let read_theirs = async |name: &str| {
            let mut bytes = Vec::new();
            theirs.get(name).await.unwrap().read_to_end(&mut bytes).await.unwrap();
            bytes
        };
        assert_eq!(Format(1).decode(&read_theirs(&format!("ada/{UPLOAD}/0")).await), Ok(page));

        ours.put("a/new", &large()).await.unwrap();
        assert!(!ours.is_lost("a/new").await.unwrap());
        assert!(read_theirs("a/new").await == large(), "neither the chunks nor a probe behind them may confuse it");
        let listed: Vec<_> = theirs.list().await.unwrap().try_collect().await.unwrap();
        assert!(listed.iter().all(|object| object.modified.is_some()), "its sweep would take them for old");

        theirs.put("a/old", &mut &large()[..]).await.unwrap();
        assert!(ours.get("a/old").await.unwrap() == Some(large()));
        theirs.delete("a/old").await.unwrap();
        assert_eq!(ours.get("a/old").await.unwrap(), None);
        assert!(ours.is_lost("a/old").await.unwrap());
    });
}

#[test]
fn a_sweep_leaves_nothing_of_deleted_and_interrupted_uploads() {
    let deployment = without_nodes();
    with_uploads(&deployment, async |ours, context, stream| {
        let theirs = context.get_object_store(BUCKET).await.unwrap();
        ours.put("ada/kept/0", &large()).await.unwrap();
        theirs.put("ada/kept/1", &mut &large()[..]).await.unwrap();
        let kept_messages = messages_in(&stream).await;

        let before_all = wall();
        ours.put("ada/interrupted/0", &large()).await.unwrap();
        let description = stream.get_raw_message(stream.get_info().await.unwrap().state.last_sequence).await.unwrap();
        stream.purge().filter(description.subject.as_str()).await.unwrap();
        context.publish(format!("$O.{BUCKET}.C.INTERRUPTED"), "chunk".into()).await.unwrap().await.unwrap();
        ours.put("ada/done/0", &large()).await.unwrap();
        theirs.put("ada/done/1", &mut &large()[..]).await.unwrap();
        theirs.put("ada/deleted/0", &mut &b"small"[..]).await.unwrap();
        theirs.delete("ada/deleted/0").await.unwrap();
        let all_messages = messages_in(&stream).await;

        let keep = BTreeSet::from(["ada/kept".to_owned()]);
        ours.sweep(&keep, before_all).await.unwrap();
        assert_eq!(messages_in(&stream).await, all_messages, "what is new stays");
        ours.sweep(&keep, wall()).await.unwrap();
        assert_eq!(messages_in(&stream).await, kept_messages);
        for name in ["ada/kept/0", "ada/kept/1"] {
            assert!(ours.get(name).await.unwrap() == Some(large()), "{name} is damaged");
        }
        ours.sweep(&BTreeSet::new(), wall()).await.unwrap();
        assert_eq!(messages_in(&stream).await, 0);
    });
}

#[test]
fn one_user_cannot_take_all_the_room_for_uploads() {
    let deployment = without_nodes();
    // A chunk's subject states its object's size, so this stands for 3 GiB of ada's. `YWRh` is that name in base64.
    let subject = format!("$O.{BUCKET}.C.YWRh.YWRh.{}.random", 3_u64 << 30);
    with_uploads(&deployment, async |_, context, _| context.publish(subject, "".into()).await.unwrap().await.unwrap());

    let mut wire = deployment.wire();
    let piece = json!({ "upload": UPLOAD, "number": 0, "bytes": [1] });
    let refusal = wire.ask("user.ada", "ship", &piece)["error"].take();
    assert_eq!(refusal["code"], "over_limit");
    assert!(refusal["message"].as_str().unwrap().contains("one user's limit of 3G"), "{refusal}");
    assert_eq!(wire.ask("user.bob", "ship", &piece), json!({ "ok": null }));
}
