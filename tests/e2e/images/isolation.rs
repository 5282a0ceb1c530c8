//! Sizes, controls and eviction for a task in an image. This also runs on a cgroup v2 kernel, under `tests/cgroup2/run.sh`.

use super::*;
use crate::{
    isolation::{hold, mib, with_cgroups},
    keeper::hand_over,
};

#[test]
fn a_task_in_an_image_grows_shrinks_is_suspended_is_entered_and_is_evicted() {
    if !can_run_images() {
        return;
    }
    let Some(cluster) = with_cgroups() else { return };
    let registry = Registry::start();
    let image = registry.push("tool:1", &TestImage::busybox("1").config(json!({"Entrypoint": ["env", "ENTERED=yes"]})));
    let exec = |script: &str| Running::start(&mut cluster.script("exec 1", script)).finish().ok();

    let until_go = hold(150).replace("sleep 1000", UNTIL_GO);
    let script = format!("echo $ENTERED > /note; {until_go}; while :; do echo >> ticks; sleep 0.05; done");
    cluster.submit(&format!("--image {image} --kind inside --cpu 0.1 --mem 32M..400M"), &script);
    cluster.task_when("1", |task| mib(&task["use"]) >= 150 && mib(&task["size"]) >= 150);
    let pid = cluster.started("1");
    cluster.write("go", "");
    cluster.task_when("1", |task| mib(&task["size"]) < 100);
    cluster.neap("resize 1 --mem 200M").ok();
    assert!(exec(r#"cat "$NEAP_SIZE_FILE""#).contains(&(200 << 20).to_string()));

    let ticks_while_another_task_runs = || {
        let before = cluster.read("ticks").len();
        cluster.run("", "sleep 0.5").ok();
        cluster.read("ticks").len() - before
    };
    cluster.neap("suspend 1").ok();
    wait_until("it stands still", || ticks_while_another_task_runs() == 0);
    hand_over(&cluster);
    cluster.neap("continue 1").ok();
    wait_until("it goes on", || ticks_while_another_task_runs() > 0);

    let cgroups = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    assert!(cgroups.contains("/container-1\n"), "{cgroups}");
    assert_eq!(exec("cat /note; echo ${ENTERED-no}; cat /proc/self/cgroup"), format!("yes\nno\n{cgroups}"));

    cluster.neap("node set node-1 --admit-cpu 10 --admit-mem 1 --mem 300M --warmup 10m").ok();
    cluster.neap("resize 1 --class opportunistic").ok();
    exec(&format!("{{ {}; }} > /dev/null 2>&1 &", hold(150)));
    cluster.task_when("1", |task| mib(&task["use"]) >= 150);
    cluster.submit("--mem 300M", &hold(200));
    cluster.task_when("1", |task| task["reason"] == "evicted");
    assert!(!is_alive(pid));
    wait_until("what the task wrote to its root is gone", || folders_in(&cluster, "scratch").is_empty());
    let usage = cluster.json("usage --by kind");
    let row =
        usage["rows"].as_array().unwrap().iter().find(|row| row["key"].as_str().unwrap().contains("inside")).unwrap();
    for counted in ["cpu_seconds", "mem_used_byte_seconds"] {
        assert!(row[counted].as_f64() > Some(0.0), "{row}");
    }
}

#[test]
fn a_hold_takes_the_room_of_a_task_in_an_image_which_then_runs_again_on_a_fresh_root() {
    let Some((cluster, registry)) = with_registry() else { return };
    let image = registry.push("tool:1", &TestImage::busybox("1"));
    let script = "cat /version >> seen; echo changed > /version; touch ready; [ $NEAP_ATTEMPT = 2 ] || exec sleep 1000";
    let pid = cluster.started(&cluster.submit(&format!("--image {image} --mem 1500M"), script));
    wait_until("it has changed its root", || cluster.path("ready").exists());
    cluster.neap("hold --mem 1G --grace 0 -- true").ok();
    assert!(!is_alive(pid));
    cluster.neap("wait 1").ok();
    assert_eq!(cluster.read("seen"), "1\n1\n");
}
