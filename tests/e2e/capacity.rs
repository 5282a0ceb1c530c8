use std::{fs, os::unix::process::CommandExt};

use super::*;
use crate::isolation::{hold, mib, skip};

const FILE: &str = "nodes/node-1/node.toml";

fn node(cluster: &Cluster) -> Value {
    cluster.json("node show node-1")
}

fn node_when(cluster: &Cluster, holds: impl Fn(&Value) -> bool) -> Value {
    eventually("the node is as expected", || Some(node(cluster)).filter(&holds))
}

fn edit(cluster: &Cluster, change: impl FnOnce(String) -> String) {
    fs::write(cluster.state(FILE), change(fs::read_to_string(cluster.state(FILE)).unwrap())).unwrap();
}

fn last_event(cluster: &Cluster, kind: &str) -> Value {
    cluster.events("").into_iter().rfind(|event| event["kind"] == kind).unwrap()
}

#[test]
fn the_guide_to_sharing_a_machine_works_as_written() {
    let expected =
        ["while its command runs", "released backup", "node-1 is drained", "more cache for the database", "preempted"];
    follow_guide(include_str!("../../docs/guides/share-a-machine.md"), &expected);
}

#[test]
fn a_waiting_task_starts_when_its_node_grows_and_the_event_says_who_and_why() {
    let cluster = up("");
    let job = cluster.submit("--mem 3G", "true");
    cluster.neap("node set node-1 --mem 4G --why upgrade").ok();
    cluster.neap(&format!("wait {job}")).ok();
    let me = cluster.shell("id -un").ok();
    assert_fields(
        &last_event(&cluster, "node_changed"),
        json!({ "via": "scheduler", "by": me.trim(), "why": "upgrade" }),
    );

    cluster.kill("node-1");
    cluster.run("--mem 3G", "true").ok();
    assert_eq!(mib(&cluster.json("node reset node-1")["capacity"]), 2048);
    cluster.neap("node set node-1 --mem 200T").exits(0, "warning: that offers");
    cluster.neap("node set node-9 --mem 1G").exits(1, "no node named node-9");
    cluster.neap("node set node-1").exits(2, "nothing to set");
}

#[test]
fn when_memory_in_use_is_taken_back_the_victims_leave_and_the_kernel_kills_nobody() {
    let cluster = up("");
    cluster.neap("node set node-1 --mem 4G").ok();
    let jobs = [(); 3].map(|()| cluster.submit("--mem 1300M --requeue off", &hold(1024)));
    let pids = jobs.each_ref().map(|job| cluster.task_when(job, |task| mib(&task["use"]) >= 1024)["pid"].take());

    let named = cluster.json("node set node-1 --mem 2G --grace 0 --dry-run")["victims"].take();
    let named_jobs: Vec<&Value> = named.as_array().unwrap().iter().map(|victim| &victim["job"]).collect();
    assert_eq!(named_jobs, [3, 2]);
    assert_eq!(mib(&node(&cluster)["capacity"]), 4096);

    cluster.neap("node set node-1 --mem 2G --grace 0").ok();
    cluster.neap("wait 2 3").exits(1, "failed");
    for job in &jobs[1..] {
        assert_fields(&cluster.task(job), json!({ "reason": "preempted", "signal": libc::SIGTERM }));
    }
    assert_eq!(cluster.task_when("1", |task| mib(&task["use"]) >= 1024)["pid"], pids[0]);
}

#[test]
fn a_warned_task_gets_no_signal_before_the_deadline() {
    let cluster = up("");
    cluster.submit("--mem 2G", "exec sleep 1000");
    let pid = cluster.started("1");
    cluster.neap("node set node-1 --mem 1G --grace 1h").ok();
    let warned = cluster.task_when("1", |task| task["preempt_at"].is_string());
    assert_eq!(last_event(&cluster, "task_warned")["deadline"], warned["preempt_at"]);
    assert!(cluster.neap("node show node-1").ok().contains("-1G"));

    cluster.neap("node set node-1 --mem 2G").ok();
    cluster.task_when("1", |task| task["preempt_at"].is_null());
    assert!(is_alive(pid));
}

#[test]
fn an_edit_of_the_file_is_picked_up_and_a_broken_one_keeps_the_last_good_values() {
    let cluster = up("");
    edit(&cluster, |text| text.replace("\"2G\"", "\"3G\"") + "disk-bandwidth = '500M'\r\n");
    let edited = node_when(&cluster, |node| {
        mib(&node["capacity"]) == 3072 && node["machine"]["bandwidth"]["disk_bytes_per_s"].is_u64()
    });
    assert_eq!(edited["bandwidth"]["disk_bytes_per_s"], 500 << 20);
    assert_eq!(last_event(&cluster, "node_changed")["via"], "file");

    edit(&cluster, |text| text.replace("\"3G\"", "\"lots\""));
    let broken = node_when(&cluster, |node| node["file_problem"].is_string());
    assert!(mib(&broken["capacity"]) == 3072 && broken["file_problem"].as_str().unwrap().contains("lots"), "{broken}");

    edit(&cluster, |text| text.replace("\"lots\"", "\"1G\""));
    node_when(&cluster, |node| node["file_problem"].is_null() && mib(&node["capacity"]) == 1024);
    assert_eq!(cluster.events("").iter().filter(|event| event["kind"] == "node_joined").count(), 1);
}

#[test]
fn measurements_and_local_changes_can_be_switched_off() {
    let cluster = up("");
    node_when(&cluster, |node| node["use"].is_object() && node["foreign"].is_object());
    edit(&cluster, |text| {
        text.replace("\"2G\"", "\"1G\"")
            + "measure-machine = false\nmeasure-containers = false\nlocal-changes = false\n"
    });
    assert_eq!(mib(&node_when(&cluster, |node| node["use"].is_null() && node["foreign"].is_null())["capacity"]), 2048);
    cluster.neap("node set node-1 --local --mem 3G").exits(1, "local-changes = false");
    cluster.neap("hold --mem 1G --for 1h").exits(1, "local-changes = false");
    cluster.neap("node set node-1 --mem 3G").ok();
}

#[test]
fn local_changes_and_holds_work_while_the_bus_is_down() {
    let cluster = up("");
    let task = cluster.started(&cluster.submit("--mem 2G --requeue off", "exec sleep 1000"));
    let nats = cluster.pid("run/nats.pid");
    signal(nats, Signal::STOP);
    let set = cluster.neap("node set node-1 --local --mem 2.5G");
    let held = cluster.shell(&format!("neap hold --mem 1G --grace 0 -- test ! -e /proc/{task}"));
    signal(nats, Signal::CONT);
    set.ok();
    held.ok();

    node_when(&cluster, |node| mib(&node["capacity"]) == 2560);
    assert_eq!(cluster.task_when("1", |task| task["state"] == "failed")["reason"], "preempted");
}

#[test]
fn a_hold_survives_an_agent_restart_and_ends_with_its_holder() {
    let cluster = up("");
    cluster.shell("neap hold --mem 1G -- sh -c 'exit 7'").exits(7, "");
    cluster.neap("hold --mem 1G -- no-such-program").exits(127, "no-such-program");
    cluster.neap("hold --mem 3G -- true").exits(125, "cannot be met");
    assert_eq!(cluster.neap("hold --cpu 1 --name timed --for 1h").ok(), "timed\n");

    let holder =
        Running::start(&mut cluster.script("hold --mem 1.5G --name compaction", &format!("touch began; {UNTIL_GO}")));
    wait_until("the command runs", || cluster.path("began").exists());
    cluster.kill("node-1");
    wait_until("the agent is back", || {
        cluster.events("").iter().filter(|event| event["kind"] == "node_joined").count() == 2
    });
    assert_eq!(node(&cluster)["capacity"], json!({ "cpu_millis": 3000, "mem_bytes": 512 << 20, "resources": {} }));
    assert!(cluster.neap("node show node-1").ok().contains("compaction"));
    cluster.neap("hold --mem 1M --name compaction -- true").exits(125, "has a hold named compaction");

    let waiting = cluster.submit("--mem 1G", "touch go");
    signal(holder.pid(), Signal::KILL);
    cluster.neap(&format!("wait {waiting}")).ok();
    cluster.neap("release timed").ok();
    cluster.neap("release timed").exits(1, "no hold named timed");
    node_when(&cluster, |node| node["holds"] == json!([]));
}

#[test]
fn following_sees_a_real_neighbours_memory_but_not_that_of_neaps_own_tasks() {
    let cluster = up("");
    cluster.neap("node set node-1 --mem 200T --follow on --floor-mem 0").ok();
    let before = node_when(&cluster, |node| node["claimed"].is_object());
    wait_until("the events tell of it", || cluster.neap("events").ok().contains("follows foreign use"));
    assert!(mib(&before["capacity"]) < mib(&before["physical"]));

    // Other tests are neighbours too, so compare within one measurement, not over time.
    cluster.submit("--mem 1G", &hold(800));
    node_when(&cluster, |node| mib(&node["use"]) >= 800 && mib(&node["machine"]["use"]) >= mib(&node["foreign"]) + 400);

    let mut neighbour = cluster.program("dd");
    let (_unread, pipe) = std::io::pipe().unwrap();
    let mut neighbour = neighbour.args(["if=/dev/zero", "bs=1500M", "count=1"]).stdout(pipe).spawn().unwrap();
    node_when(&cluster, |node| mib(&node["claimed"]) >= 1500 && mib(&node["capacity"]) + 1500 < mib(&node["physical"]));
    neighbour.kill().unwrap();
    neighbour.wait().unwrap();
}

#[test]
fn drain_waits_until_the_node_is_empty() {
    let cluster = up("");
    cluster.started(&cluster.submit("", UNTIL_GO));
    let drain = Running::start(&mut cluster.command("node drain node-1"));
    node_when(&cluster, |node| node["state"] == "draining");
    let waiting = cluster.submit("", "true");
    assert!(cluster.neap("why 2").ok().contains("1 node is draining") && is_alive(drain.pid()));

    cluster.write("go", "");
    assert_eq!(drain.finish().ok(), "node-1 is drained\n");
    cluster.neap("down").ok();
    assert_eq!(cluster.json("up")["nodes"][0]["state"], "drained");
    cluster.neap("node resume node-1").ok();
    cluster.neap(&format!("wait 1 {waiting}")).ok();
}

#[test]
fn a_node_that_cannot_write_its_state_is_set_aside_and_the_tasks_run_on_the_other() {
    let cluster = up("--nodes 2");
    let records = cluster.state("nodes/node-1/containers");
    fs::remove_dir(&records).unwrap();
    fs::write(&records, "").unwrap();
    assert_eq!(cluster.run("--array 1-100", "echo $NEAP_NODE $NEAP_ATTEMPT").ok(), "node-2 1\n".repeat(100));
    assert!(last_event(&cluster, "node_set_aside")["why"].as_str().unwrap().contains("node-1/containers"));

    fs::remove_file(records).unwrap();
    cluster.run("--node node-1", "true").ok();
}

#[test]
fn the_socket_admits_only_those_on_the_allow_list() {
    const NOBODY: u32 = 65534;
    if !rustix::process::geteuid().is_root() {
        return skip("only root can become another user");
    }
    let cluster = up("");
    cluster.shell(&format!("cp '{NEAP}' . && chmod a+rx .. .")).ok();
    let as_nobody = |words: &str| {
        let mut command = cluster.program(cluster.path("neap"));
        Running::start(command.args(words.split(' ')).env("NEAP_NODE_SOCKET", "node.sock").uid(NOBODY).gid(NOBODY))
            .finish()
    };
    edit(&cluster, |text| text + "socket = '../../../work/node.sock'\n");
    cluster.kill("node-1");
    as_nobody("hold --mem 1G --for 1h").exits(1, "nobody is denied");

    let group = cluster.shell(&format!("id -gn {NOBODY}")).ok();
    edit(&cluster, |text| text + &format!("allow-groups = ['{}']\n", group.trim()));
    wait_until("the group is admitted", || as_nobody("hold --mem 1G --name theirs --for 1h").code == Some(0));
    cluster.neap("hold --mem 1M --name roots --for 1h --socket node.sock").ok();
    as_nobody("release roots").exits(1, "belongs to root");

    edit(&cluster, |text| text.replace(&format!("allow-groups = ['{}']", group.trim()), ""));
    wait_until("the group is refused", || as_nobody("node set node-1 --local --cpu 1 --dry-run").code == Some(1));
    edit(&cluster, |text| text + "allow-users = ['nobody']\n");
    wait_until("the user is admitted", || as_nobody("release theirs").code == Some(0));
}
