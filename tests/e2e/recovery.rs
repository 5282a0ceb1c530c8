use super::*;

#[test]
fn acknowledged_jobs_survive_sigkill_of_the_control_process_and_of_nats() {
    let cluster = up("");
    let running = cluster.submit("", UNTIL_GO);
    let pid = cluster.started(&running);
    let mut jobs = vec![running.clone()];
    for victim in ["control", "nats", "nats", "control"] {
        jobs.push(cluster.submit("--array 1-20", "echo $NEAP_JOB/$NEAP_INDEX >> ran"));
        cluster.kill(victim);
    }
    assert_eq!(jobs, ["1", "2", "3", "4", "5"]);
    assert_eq!(cluster.started(&running), pid);

    cluster.write("go", "");
    cluster.neap(&format!("wait {}", jobs.join(" "))).ok();
    let ran = cluster.read("ran");
    assert_eq!((ran.lines().count(), ran.lines().collect::<std::collections::BTreeSet<_>>().len()), (80, 80));
    assert!(cluster.events("").iter().zip(1..).all(|(event, seq)| event["seq"] == seq));
}

#[test]
fn run_carries_on_while_any_of_the_services_is_killed() {
    let cluster = up("");
    let run = Running::start(
        &mut cluster.script("run", &format!("echo before; touch began; {UNTIL_GO}; echo after; exit 5")),
    );
    wait_until("the task runs", || cluster.path("began").exists());
    for victim in ["nats", "control", "node-1"] {
        cluster.kill(victim);
    }
    cluster.write("go", "");
    assert_eq!(run.finish().exits(5, "").stdout, "before\nafter\n");
}

#[test]
fn containers_outlive_the_agent_and_an_exit_in_its_absence_is_reported() {
    let cluster = up("");
    let counted = |script: &str| cluster.submit("--mem 100M", &format!("echo $NEAP_JOB >> starts; {script}"));
    let finished = counted("true");
    cluster.neap(&format!("wait {finished}")).ok();
    let running = counted("exec sleep 1000");
    let exiting = counted(&format!("{UNTIL_GO}; echo bye; exit 7"));
    let pids = [cluster.started(&running), cluster.started(&exiting)];
    cluster.neap(&format!("resize {running} --mem 150M --cpu 0.5")).ok();
    let before = cluster.task(&running);

    // With the supervisor paused, the agent stays dead until the task has exited.
    let supervisor = cluster.pid("run/up.pid");
    signal(supervisor, Signal::STOP);
    signal(cluster.pid("run/node-1.pid"), Signal::KILL);
    cluster.write("go", "");
    wait_until("the task has exited", || !is_alive(pids[1]));
    signal(supervisor, Signal::CONT);

    cluster.neap(&format!("wait {exiting}")).exits(1, "failed");
    assert_fields(&cluster.task(&exiting), json!({"exit_code": 7, "attempt": 1, "pid": pids[1]}));
    assert_eq!(cluster.neap(&format!("logs {exiting}")).ok(), "bye\n");
    assert_eq!(pick(&cluster.task(&running), "state pid size attempt"), pick(&before, "state pid size attempt"));

    cluster.neap(&format!("cancel {running}")).ok();
    cluster.neap(&format!("wait {running}")).exits(1, "cancelled");
    assert!(!is_alive(pids[0]));
    assert_eq!(cluster.read("starts").lines().count(), 3);
}

#[test]
fn a_silent_node_is_lost_and_stops_its_stale_task_when_it_returns() {
    let cluster = up("--nodes 2");
    let job = cluster.submit("", "exec sleep 1000");
    let stale = cluster.started(&job);
    let node = cluster.task(&job)["node"].take();
    let agent = cluster.pid(&format!("run/{}.pid", node.as_str().unwrap()));

    signal(agent, Signal::STOP);
    let moved = cluster.task_when(&job, |task| task["attempt"] == 2);
    assert!(moved["node"] != node && moved["reason"] == "node_lost", "{moved}");
    assert!(cluster.neap("nodes").ok().contains("lost") && is_alive(stale));

    signal(agent, Signal::CONT);
    wait_until("the stale attempt is gone", || !is_alive(stale));
    assert!(!cluster.neap("nodes").ok().contains("lost"));
    assert_fields(&cluster.task(&job), json!({"state": "running", "attempt": 2, "pid": moved["pid"]}));
}

#[test]
fn down_stops_the_containers_and_the_next_up_has_the_same_history_and_queue() {
    let cluster = up("--nodes 2");
    cluster.run("--node node-1", "echo kept").ok();
    let interrupted = cluster.submit("--node node-2", UNTIL_GO);
    let queued = cluster.submit("--mem 3G", "true");
    let pids =
        ["run/nats.pid", "run/control.pid", "run/node-2.pid", "nodes/node-2/keeper.pid"].map(|file| cluster.pid(file));
    let task = cluster.started(&interrupted);

    cluster.neap("down").ok();
    assert!(!is_alive(task) && !pids.into_iter().any(is_alive));
    cluster.neap("ps").exits(125, "no cluster is running");

    cluster.neap("up --mem 4G").ok();
    assert_eq!(cluster.neap("logs 1").ok(), "kept\n");
    cluster.neap(&format!("wait {queued}")).ok();
    assert_fields(&cluster.task(&interrupted), json!({"state": "pending", "reason": "node_lost"}));
    assert_eq!(cluster.json("nodes")["nodes"][1]["state"], "stopped");
}
