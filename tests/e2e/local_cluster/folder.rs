//! A cluster's folder that is deleted, copied, another user's, or cannot be used.

use std::{ffi::OsStr, fs, os::unix::ffi::OsStrExt};

use crate::{wire::access, *};

const PID_FILES: [&str; 5] =
    ["run/up.pid", "run/nats.pid", "run/control.pid", "run/node-1.pid", "nodes/node-1/keeper.pid"];

/// Starts a task that never ends, and returns its pid and those of the cluster's processes.
fn all_pids(cluster: &Cluster) -> Vec<u32> {
    let mut pids = vec![cluster.started(&cluster.submit("--service", "exec sleep 1000"))];
    pids.extend(PID_FILES.map(|file| cluster.pid(file)));
    pids
}

fn processes_that_mention(cluster: &Cluster) -> Vec<String> {
    let root = cluster.root().to_str().unwrap();
    let processes = fs::read_dir("/proc").unwrap().flatten();
    let commands = processes.filter_map(|process| fs::read(process.path().join("cmdline")).ok());
    commands.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).filter(|line| line.contains(root)).collect()
}

#[test]
fn deleting_the_folder_ends_the_keeper_and_its_tasks_and_removes_their_cgroups() {
    let cluster = up("");
    let pids = all_pids(&cluster);
    let groups = cluster.top_groups("node-1");
    // The keeper is then no descendant of the supervisor.
    cluster.kill("node-1");

    wait_until("the folder is deleted", || fs::remove_dir_all(cluster.state("")).is_ok());
    wait_until("every process has ended", || !pids.iter().any(|pid| is_alive(*pid)));
    assert_eq!(groups.iter().find(|group| group.exists()), None);
    assert_eq!(processes_that_mention(&cluster), [""; 0]);
}

#[test]
fn a_supervisor_that_has_lost_only_its_pid_file_writes_it_again() {
    let cluster = up("");
    let pids = all_pids(&cluster);
    let supervisor = cluster.pid("run/up.pid");
    fs::remove_file(cluster.state("run/up.pid")).unwrap();
    assert_eq!(cluster.pid("run/up.pid"), supervisor);
    assert!(pids.iter().all(|pid| is_alive(*pid)));
}

#[test]
fn down_stops_a_cluster_whose_supervisor_has_just_lost_its_pid_file() {
    for files in ["up.pid", "*.pid"] {
        let cluster = up("");
        let pids = all_pids(&cluster);
        cluster.shell(&format!(r#"rm "$NEAP_DIR"/run/{files}"#)).ok();
        assert_eq!(cluster.json("down")["stopped"], true, "without {files}");
        assert_eq!(pids.iter().find(|pid| is_alive(**pid)), None, "without {files}");
    }
}

#[test]
fn down_stops_a_cluster_that_has_lost_both_its_supervisor_and_the_supervisors_pid_file() {
    let cluster = up("");
    let pids = all_pids(&cluster);
    let supervisor = cluster.pid("run/up.pid");
    signal(supervisor, Signal::KILL);
    wait_until("the supervisor has ended", || !is_alive(supervisor));
    fs::remove_file(cluster.state("run/up.pid")).unwrap();
    assert_eq!(cluster.json("down")["stopped"], true);
    assert_eq!(pids.iter().find(|pid| is_alive(**pid)), None);
}

#[test]
fn a_supervisor_leaves_alone_the_children_of_the_script_that_became_it() {
    let cluster = Cluster::new(NEAP);
    let line = "sleep 1000 >&- 2>&- & echo $! > other; exec neap up --foreground --yield off --dashboard off";
    let supervisor = Running::start(cluster.program("sh").args(["-c", line]));
    wait_until("it is up", || cluster.neap("run -- true").code == Some(0));
    cluster.neap("down").ok();
    supervisor.finish().ok();
    let other = cluster.read("other").trim().parse().unwrap();
    assert!(is_alive(other));
    signal(other, Signal::KILL);
}

#[test]
fn a_cluster_whose_folder_was_replaced_stops_and_leaves_the_new_one_alone() {
    let cluster = up("");
    let old_pids = all_pids(&cluster);
    let old_supervisor = cluster.pid("run/up.pid");
    signal(old_supervisor, Signal::STOP);
    fs::rename(cluster.state(""), cluster.path("old")).unwrap();
    cluster.neap("up --yield off").ok();
    let new_pids = all_pids(&cluster);

    signal(old_supervisor, Signal::CONT);
    wait_until("the old processes have ended", || !old_pids.iter().any(|pid| is_alive(*pid)));
    assert!(new_pids.iter().all(|pid| is_alive(*pid)));
    cluster.neap("run --cpu 0.1 -- true").ok();
}

#[test]
fn commands_in_a_copy_of_the_folder_leave_the_live_cluster_alone() {
    let live = up("--no-cgroups");
    let pids = all_pids(&live);
    let copy = Cluster::new(NEAP);
    let copy_with = |options: &str| {
        let line = format!(r#"rm -rf "$NEAP_DIR"; cp {options} '{}' "${{NEAP_DIR%/}}""#, live.state("").display());
        // A file can be renamed while it is being copied.
        wait_until("it is copied", || copy.shell(&line).code == Some(0));
    };

    copy_with("-al");
    copy.neap("ps").exits(125, "no cluster is running");
    copy.neap("up").exits(1, "hard links");
    assert_eq!(copy.json("down")["stopped"], false);

    copy_with("-a");
    copy.neap("ps").exits(125, "no cluster is running");
    assert_eq!(copy.json("down")["stopped"], false);

    copy_with("-a");
    copy.neap("up --no-cgroups --yield off").ok();
    assert_ne!(access(&copy).url, access(&live).url);
    copy.neap("cancel 1").ok();
    assert_eq!(copy.json("down")["stopped"], true);

    assert!(pids.iter().all(|pid| is_alive(*pid)));
    assert_fields(&live.task("1"), json!({"state": "running", "attempt": 1}));
}

#[test]
fn an_up_that_fails_leaves_no_process() {
    let cluster = Cluster::new(NEAP);
    let not_utf8 = cluster.root().join(OsStr::from_bytes(b"caf\xe9"));
    Running::start(cluster.command("up").env("NEAP_DIR", not_utf8)).finish().exits(125, "not valid UTF-8");
    assert_eq!(processes_that_mention(&cluster), [""; 0]);

    // The second node fails when NATS, the control services and the first node have been started.
    fs::create_dir_all(cluster.state("nodes/node-2")).unwrap();
    fs::write(cluster.state("nodes/node-2/node.toml"), "not = [toml").unwrap();
    assert_ne!(cluster.neap("up --nodes 2").code, Some(0));
    assert_eq!(processes_that_mention(&cluster), [""; 0]);

    // No pid file leads to the real server behind this script.
    let script = format!("#!/bin/sh\n'{}' \"$@\"\n", neap_harness::nats_server().display());
    cluster.write("wrapper", script);
    let wrapped = cluster.shell("cp wrapper nats && chmod +x nats && NEAP_NATS_SERVER=nats neap up --nodes 2");
    assert_ne!(wrapped.code, Some(0));
    assert_eq!(processes_that_mention(&cluster), [""; 0]);
}

#[test]
fn another_users_folder_is_refused_for_lack_of_permission() {
    if !rustix::process::geteuid().is_root() {
        return isolation::skip("it needs root, to be another user");
    }
    let cluster = up("");
    // The program's own folder may be private too, so it is run through a descriptor.
    let as_nobody = |words: &str| {
        let account = "--reuid 65534 --regid 65534 --clear-groups";
        cluster.shell(&format!("exec 3< '{NEAP}'; setpriv {account} /proc/self/fd/3 {words}"))
    };
    for words in ["ps", "down", "up"] {
        as_nobody(words).exits(125, "only its owner can use a local cluster");
    }
}
