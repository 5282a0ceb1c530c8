//! What is wrong with a node does not fail a task, and the node mends itself.

use std::{
    fs,
    io::{Read, Write},
    os::unix::net::UnixStream,
};

use super::*;

/// The settings of one more node of the cluster. Its folder is in `NEAP_DIR`, so `neap down` stops it.
pub fn node_file(cluster: &Cluster, more: &str) -> String {
    let creds = cluster.state("run/local.creds");
    format!("creds = {creds:?}\n[node]\ncpu = 2\nmem = '1G'\nfollow = false\nyield = false\nrun-as = 'agent'\n{more}\n")
}

/// Starts that node's agent after `prelude`, in namespaces of its own.
fn start_node(cluster: &Cluster, prelude: &str) -> Running {
    cluster.write("node.toml", node_file(cluster, ""));
    let line = format!("{prelude} && exec neap serve node --config \"$PWD/node.toml\"");
    Running::start(cluster.program("unshare").args(["--mount", "--uts", "sh", "-c", &line]))
}

#[test]
fn tasks_pass_over_a_node_that_lacks_their_folder_and_fail_only_if_every_node_does() {
    if !may_unshare() {
        return;
    }
    let cluster = up("");
    cluster.shell("mkdir -p shared/project").ok();
    let _agent = start_node(&cluster, "hostname bad && mount -t tmpfs none shared");
    wait_until("it has joined", || cluster.neap("node show bad").code == Some(0));

    let cause = "could not be started on bad: cannot enter the folder";
    cluster.run("--array 1-40 --cwd shared/project", "true").exits(0, cause);
    assert!(cluster.neap("why 1").ok().contains(cause));
    cluster.run("--node bad", "true").ok();
    cluster.neap("run -- no-such-program").exits(127, "no such program is on PATH");
}

#[test]
fn a_node_keeps_its_name_and_its_tasks_when_its_host_is_renamed() {
    if !may_unshare() {
        return;
    }
    let cluster = up("--nodes 0");
    let first = start_node(&cluster, "hostname worker7");
    let pid = cluster.started(&cluster.submit("", "exec sleep 1000"));
    drop(first);
    let _second = start_node(&cluster, "hostname worker7.example.test");
    wait_until("an agent has joined again", || cluster.events("--kind node_joined").len() == 2);
    assert_eq!(cluster.json("nodes")["nodes"].as_array().unwrap().len(), 1);
    cluster.neap("cancel 1").ok();
    wait_until("the task has ended", || !is_alive(pid));
}

#[test]
fn many_tasks_run_under_a_low_soft_limit_on_open_files_and_each_gets_that_limit() {
    let cluster = Cluster::new(NEAP);
    cluster.shell("ulimit -Sn 128; neap up --cpu 4 --mem 2G --yield off").ok();
    cluster.submit("--array 1-80 --cpu 0.01 --mem 4M", "echo out; echo err >&2; exec sleep 1000");
    wait_until("all run", || cluster.json("status 1")["counts"]["running"] == 80);
    assert_eq!(cluster.run("", "ulimit -Sn").ok(), "128\n");
}

#[test]
fn without_cgroups_a_tasks_end_does_not_cut_another_tasks_cleanup_short() {
    let cluster = up("--no-cgroups");
    cluster.write("cleanup", format!("touch cleaning; {UNTIL_GO}; touch cleaned"));
    let script = "trap 'setsid env -i sh cleanup & exit' TERM; touch ready; sleep 1000 & wait";
    let job = cluster.submit("--stop-timeout 100s", script);
    wait_until("it is ready", || cluster.path("ready").exists());
    cluster.neap(&format!("cancel {job}")).ok();
    wait_until("it is cleaning up", || cluster.path("cleaning").exists());
    cluster.run("", "sleep 0.3").ok();
    assert_eq!(cluster.task("2")["note"], Value::Null);
    cluster.write("go", "");
    cluster.task_when(&job, |task| task["state"] == "cancelled");
    assert!(cluster.path("cleaned").exists());
}

#[test]
fn a_node_whose_keeper_is_stopped_is_set_aside_until_that_answers() {
    let cluster = up("--nodes 2");
    let keeper = cluster.pid("nodes/node-1/keeper.pid");
    signal(keeper, Signal::STOP);
    let set_aside = || cluster.json("node show node-1")["set_aside"].take();
    wait_until("it is set aside", || set_aside() == "its keeper does not answer");
    let ran = cluster.run("--array 1-3", "echo $NEAP_NODE");
    signal(keeper, Signal::CONT);
    assert_eq!(ran.ok(), "node-2\n".repeat(3));
    cluster.run("--node node-1", "true").ok();
}

#[test]
fn a_node_mends_itself_after_its_files_are_lost() {
    let cluster = up("");
    let isolation = || cluster.json("node show node-1")["isolation"].take();
    let before = isolation();
    cluster.shell("cd \"$NEAP_DIR/nodes/node-1\" && rm -r containers scratch inputs logs shipped agent.sock").ok();
    cluster.write("file", "shipped\n");
    assert_eq!(cluster.run("", "echo plain").ok(), "plain\n");
    assert_eq!(cluster.run("--scratch --ship file", "cat file").ok(), "shipped\n");
    wait_until("it takes holds again", || cluster.neap("hold --mem 1M -- true").code == Some(0));

    let groups = cluster.top_groups("node-1");
    fs::write(cluster.state("nodes/node-1/cgroups"), "").unwrap();
    signal(cluster.pid("nodes/node-1/keeper.pid"), Signal::KILL);
    wait_until("a new keeper has joined", || cluster.events("--kind node_joined").len() == 2);
    assert_eq!(isolation(), before);
    cluster.neap("down").ok();
    assert!(!groups.iter().any(|group| group.exists()));
}

#[test]
fn a_keeper_in_a_copy_of_a_nodes_folder_leaves_the_originals_tasks_alone() {
    let cluster = up("");
    let pid = cluster.started(&cluster.submit("", UNTIL_GO));
    cluster.shell("cp -a \"$NEAP_DIR/nodes/node-1\" \"$NEAP_DIR/nodes/copy\"; rm \"$NEAP_DIR\"/nodes/copy/*.sock").ok();
    cluster.write("copy.toml", format!("[node]\nrun-as = 'agent'\ndir = {:?}", cluster.state("nodes/copy")));
    let copy = Running::start(&mut cluster.command("serve keeper --name node-1 --config copy.toml"));
    wait_until("it has started", || cluster.state("nodes/copy/keeper.sock").exists());
    signal(copy.pid(), Signal::TERM);
    copy.finish().ok();
    assert!(is_alive(pid));
    cluster.run("", "true").ok();
}

#[test]
fn whatever_a_task_does_to_its_folders_they_go() {
    let cluster = up("");
    cluster.shell("mkdir kept && touch kept/file file").ok();
    let link = format!("rmdir \"$TMPDIR\" && ln -s '{}' \"$TMPDIR\"", cluster.path("kept").display());
    let dangling = "rmdir \"$TMPDIR\" && ln -s /nowhere \"$TMPDIR\"";
    let locked = "mkdir -p a/b \"$TMPDIR/a/b\" && chmod 0 a/b a \"$TMPDIR/a\" \"$TMPDIR\" .";
    for script in [&link, dangling, locked] {
        cluster.run("--scratch --ship file", script).ok();
    }
    let is_empty = |folder: &str| fs::read_dir(cluster.state("nodes/node-1").join(folder)).unwrap().next().is_none();
    wait_until("they are gone", || is_empty("scratch") && is_empty("inputs"));
    assert!(cluster.path("kept/file").exists());
}

#[test]
fn the_agents_socket_takes_few_connections_from_one_user_and_no_large_request() {
    let cluster = up("");
    let connect = || UnixStream::connect(cluster.state("nodes/node-1/agent.sock")).unwrap();
    let mut large = connect();
    large.write_all(&(1u32 << 20).to_be_bytes()).unwrap();
    assert!(large.write_all(&vec![0; 1 << 20]).is_err(), "it is closed before it is read");

    let mut garbled = connect();
    garbled.write_all(b"\0\0\0\x01x").unwrap();
    let mut answer = Vec::new();
    garbled.read_to_end(&mut answer).unwrap();
    assert!(String::from_utf8_lossy(&answer).contains("cannot read the request"));

    let open_files = || fs::read_dir(format!("/proc/{}/fd", cluster.pid("run/node-1.pid"))).unwrap().count();
    let mut idle: Vec<UnixStream> = (0..300).map(|_| connect()).collect();
    assert_eq!(idle.last_mut().unwrap().read(&mut [0]).unwrap(), 0);
    assert!(open_files() < 100, "{}", open_files());
    cluster.run("", "true").ok();
}

#[test]
fn a_node_that_has_left_can_be_forgotten() {
    let cluster = up("--nodes 2");
    cluster.neap("node forget node-2").exits(1, "still in the cluster");
    cluster.neap("down").ok();
    cluster.neap("up --cpu 4 --mem 2G --yield off").ok();
    assert_eq!(cluster.neap("node forget node-2").ok(), "node-2 is forgotten\n");
    assert_eq!(cluster.json("nodes")["nodes"].as_array().unwrap().len(), 1);
}
