//! Pulling an image once, refusing a bad one, and keeping the cache within its size.

use super::*;

#[test]
fn a_job_keeps_the_digest_of_its_submission_and_a_node_pulls_that_once() {
    let Some((cluster, registry)) = with_registry() else { return };
    let first = TestImage::busybox("1");
    let name = registry.push_index("tool:latest", &[TestImage::busybox("other").architecture("mips"), first.clone()]);
    let options = format!("--image {} --array 1-4 --suspended", name.trim_end_matches(":latest"));
    let jobs = [(); 2].map(|()| cluster.submit(&options, "cat /version"));
    registry.push("tool:latest", &TestImage::busybox("2"));

    for job in jobs {
        cluster.neap(&format!("continue {job}")).ok();
        cluster.neap(&format!("wait {job}")).ok();
        assert_eq!(cluster.neap(&format!("logs {job}")).ok(), "1\n".repeat(4));
        cluster.kill("node-1");
    }
    assert_eq!(registry.downloads_of(&first.top_layer_digest()), 1);
    assert_eq!(cluster.run(&format!("--image {name}"), "cat /version").ok(), "2\n");

    fs::remove_dir_all(cluster.state("nodes/node-1/images")).unwrap();
    assert_eq!(cluster.run(&format!("--image {name}"), "cat /version").ok(), "2\n");
}

#[test]
fn an_image_that_is_missing_damaged_foreign_or_too_large_is_refused_and_leaves_nothing() {
    let Some((cluster, registry)) = with_registry() else { return };
    configure(&cluster, "image-limit = '8M'");
    let refused = |name: &str, saying: &str| cluster.run(&format!("--image {name}"), "true").exits(125, saying);
    let address = &registry.address;
    let good = TestImage::busybox("good");
    registry.push("tool:1", &good);
    refused(&format!("{address}/tool:2"), "has no such image");
    refused(&format!("{address}/tool@sha256:{}", "0".repeat(64)), "has no such image");
    let manifest = registry.file_of(&good.digest());
    fs::write(&manifest, fs::read_to_string(&manifest).unwrap() + " ").unwrap();
    refused(&format!("{address}/tool@{}", good.digest()), "does not match that digest");
    assert_eq!(cluster.json("ps --all")["jobs"], json!([]));

    let damaged = TestImage::busybox("damaged");
    let name = registry.push("damaged:1", &damaged);
    let layer = registry.file_of(&damaged.top_layer_digest());
    fs::write(&layer, vec![0; fs::read(&layer).unwrap().len()]).unwrap();
    refused(&name, "does not match that digest");
    refused(&registry.push("foreign:1", &TestImage::busybox("1").architecture("mips")), "it is for linux/mips");
    let escaping = TestImage::busybox("1").layer(Layer::default().file("../../../escaped", ""));
    refused(&registry.push("escaping:1", &escaping), "could leave the image's root");
    let large = TestImage::busybox("1").layer(Layer::default().file("zeroes", vec![0; 6 << 20]));
    let name = registry.push("large:1", &large);
    let in_turn = format!("--image {name} --array 1-3 --max-parallel 1");
    cluster.run(&in_turn, "true").exits(1, "more than 8M, which is this node's image-limit");
    assert_eq!(registry.downloads_of(&large.top_layer_digest()), 1);

    wait_until("nothing is left in the cache", || folders_in(&cluster, "images").is_empty());
    assert!(!cluster.state("nodes/node-1/escaped").exists());
    assert_eq!(cluster.json("nodes")["nodes"][0]["state"], "ready");
}

#[test]
fn a_pull_takes_none_of_the_time_limit_and_stops_when_no_task_waits_for_it() {
    let Some((cluster, registry)) = with_registry() else { return };
    let names = ["1", "2"].map(|version| registry.push(&format!("tool:{version}"), &TestImage::busybox(version)));
    for name in [&names[0], &names[0], &names[1]] {
        cluster.submit(&format!("--image {name} --suspended --time-limit 2s"), "true");
    }
    signal(registry.pid(), Signal::STOP);
    for job in 1..=3 {
        cluster.neap(&format!("continue {job}")).ok();
    }
    wait_until("both pulls have begun", || folders_in(&cluster, "images").len() == 2);
    wait_until("the pull is shown", || cluster.neap("why 2").ok().contains("for node-1 to pull its image"));
    let status = cluster.neap("status 2").ok();
    assert!(status.contains(&format!("image: {}", names[0])) && status.contains("pull"), "{status}");
    cluster.neap("cancel 1 3").ok();
    wait_until("one pull has stopped", || folders_in(&cluster, "images").len() == 1);

    cluster.run("--time-limit 2s", "sleep 1000").exits(143, "time limit");
    signal(registry.pid(), Signal::CONT);
    cluster.neap("wait 2").ok();
    assert_eq!(cached_versions(&cluster), ["1"]);
}

#[test]
fn tasks_go_to_the_node_that_has_their_image() {
    if !can_run_images() {
        return;
    }
    let cluster = up("--nodes 3");
    let registry = Registry::start();
    let image = format!("--image {}", registry.push("tool:1", &TestImage::busybox("1")));
    cluster.run(&format!("{image} --node node-2"), "true").ok();
    wait_until("the node has told of it", || cluster.json("node show node-2")["images"] == 1);
    assert_eq!(cluster.run(&format!("{image} --array 1-2"), "echo $NEAP_NODE").ok(), "node-2\nnode-2\n");
}

#[test]
fn a_full_cache_drops_the_image_that_was_used_longest_ago_but_none_that_a_task_of_an_earlier_agent_has() {
    let Some((cluster, registry)) = with_registry() else { return };
    // Each image counts as about 3M.
    configure(&cluster, "image-cache = '11M'");
    let image =
        |version: &str| format!("--image {}", registry.push(&format!("tool:{version}"), &TestImage::busybox(version)));
    let job = cluster.submit(&image("busy"), &format!("{UNTIL_GO}; cat /version"));
    cluster.started(&job);
    let half_pulled = cluster.state("nodes/node-1/images/half/root");
    fs::create_dir_all(half_pulled).unwrap();
    cluster.kill("node-1");

    for version in ["a", "b", "a", "c"] {
        cluster.run(&image(version), "true").ok();
    }
    wait_until("one image has gone", || cached_versions(&cluster) == ["a", "busy", "c"]);
    cluster.write("go", "");
    cluster.neap(&format!("wait {job}")).ok();
    assert_eq!(cluster.neap(&format!("logs {job}")).ok(), "busy\n");
}
