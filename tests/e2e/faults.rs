//! Partitions, restarts and restores, one at a time. `make chaos` mixes them.

use std::thread;

use super::{deployment::Deployment, *};

/// A task that fails if another attempt of it still runs.
const ALONE: &str = "exec flock --nonblock lock sleep 1000";

#[test]
fn attempts_of_a_task_that_is_to_stop_never_overlap_while_its_agent_is_paused() {
    let cluster = up("--nodes 2");
    let job = cluster.submit("--on-node-lost stop", ALONE);
    let first = cluster.started(&job);
    let agent = cluster.pid(&format!("run/{}.pid", cluster.task(&job)["node"].as_str().unwrap()));

    signal(agent, Signal::STOP);
    let second = cluster.task_when(&job, |task| task["attempt"] == 2);
    assert!(!is_alive(first));
    signal(agent, Signal::CONT);
    wait_until("the node is back", || cluster.neap("events").ok().contains("after lost_contact"));
    assert_fields(
        &cluster.task(&job),
        json!({ "state": "running", "attempt": 2, "pid": second["pid"], "reason": "node_lost" }),
    );
}

#[test]
fn tasks_run_on_while_nats_is_paused_for_longer_than_the_node_timeout() {
    let mut deployment = Deployment::new();
    deployment.serve("control", "[control]\nnode-timeout = '4s'");
    deployment.serve("node", "name = 'a'\n[node]\nfollow = false\nyield = false");
    let waiting = Running::start(
        &mut deployment
            .cluster
            .script(&format!("run --url {}", deployment.url), &format!("echo $NEAP_ATTEMPT | tee began; {UNTIL_GO}")),
    );
    wait_until("it runs", || deployment.cluster.path("began").exists());

    signal(deployment.nats.pid(), Signal::STOP);
    thread::sleep(std::time::Duration::from_secs(9));
    signal(deployment.nats.pid(), Signal::CONT);
    deployment.neap("run --cpu 0.1 -- true");
    deployment.cluster.write("go", "");
    assert_eq!(waiting.finish().ok(), "1\n");
    assert!(!deployment.neap("events").contains("node_lost"));
}

#[test]
fn a_killed_keeper_is_reported_and_its_task_runs_again() {
    let cluster = up("");
    let job = cluster.submit("", "exec sleep 1000");
    let first = cluster.started(&job);
    signal(cluster.pid("nodes/node-1/keeper.pid"), Signal::KILL);
    let task = cluster.task_when(&job, |task| task["attempt"] == 2);
    assert_fields(&task, json!({ "reason": "node_lost", "note": "its keeper died" }));
    assert!(!is_alive(first) && cluster.neap("events").ok().contains("after keeper_restart"));
}

#[test]
fn each_command_takes_effect_once_while_nats_is_killed_again_and_again() {
    let cluster = up("");
    thread::scope(|scope| {
        let commands = scope.spawn(|| {
            for job in 1..=30 {
                assert_eq!(cluster.submit("--mem 32M", "exec sleep 1000"), job.to_string());
                cluster.neap(&format!("resize {job} --mem 64M")).ok();
                cluster.neap(&format!("cancel {job}")).ok();
            }
        });
        for kills in 1..=5 {
            wait_until("some more are done", || {
                commands.is_finished() || cluster.json("ps --all")["jobs"][5 * kills] != Value::Null
            });
            cluster.kill("nats");
        }
    });
    let events = cluster.events("");
    let count = |kind| events.iter().filter(|event| event["kind"] == kind).count();
    for kind in ["job_submitted", "resize_requested", "cancel_requested"] {
        assert_eq!(count(kind), 30, "{kind}");
    }
}

#[test]
fn a_store_that_is_restored_under_running_tasks_is_noticed_and_they_run_on() {
    let mut deployment = Deployment::new();
    deployment.serve("control", "");
    deployment.serve("node", "name = 'a'\n[node]\nfollow = false\nyield = false\ncpu = 1");
    deployment.cluster.write("task", format!("echo $NEAP_JOB/$NEAP_INDEX >> starts; {UNTIL_GO}"));
    let starts = |deployment: &Deployment| deployment.cluster.read("starts").lines().count();
    deployment.neap("submit --array 1-2 -- sh task");
    wait_until("one runs", || deployment.neap("ps").contains("1 running"));
    deployment.without_nats("cp -a store copy");
    deployment.cluster.write("1.toml", deployment.cluster.read("1.toml").replace("cpu = 1", "cpu = 4"));
    deployment.neap("submit -- sh task");
    wait_until("all three run", || starts(&deployment) == 3);

    deployment.without_nats("rm -r store; mv copy store");
    wait_until("two are adopted", || deployment.neap("events").matches("task_adopted").count() == 2);
    assert_eq!(deployment.neap("submit -- true"), "1000001\n");
    deployment.cluster.write("go", "");
    deployment.neap("wait 1 2 1000001");
    assert_eq!(starts(&deployment), 3);
    signal(deployment.services[0].pid(), Signal::TERM);
    deployment.services.remove(0).finish().exits(0, "the store has been rolled back");
}

#[test]
fn as_the_first_process_of_a_namespace_the_agent_leaves_no_zombies() {
    if !may_unshare() {
        return;
    }
    let mut deployment = Deployment::new();
    deployment.serve("control", "");
    let config = "name = 'a'\n[node]\ndir = 'node'\nrun-as = 'agent'\nfollow = false\nyield = false\ncgroups = false\ncpu = 16\nmem = '16G'";
    deployment.cluster.write("node.toml", format!("url = '{}'\n{config}", deployment.url));
    let mut agent = deployment.cluster.program("unshare");
    let _agent =
        Running::start(agent.args("--pid --kill-child --mount-proc neap serve node --config node.toml".split(' ')));
    let run =
        |options: &str, script: &str| deployment.cluster.run(&format!("--url {} {options}", deployment.url), script);

    run("--array 1-5000 --mem 16M", "(sleep 0.01 &); exit $((NEAP_INDEX % 3))").exits(1, "1666 succeeded, 3334 failed");
    let status: Value = serde_json::from_str(&deployment.neap("status 1 --all --json")).unwrap();
    assert!(
        status["tasks"].as_array().unwrap().iter().all(|task| task["exit_code"] == task["index"].as_u64().unwrap() % 3)
    );

    // What a killed keeper leaves passes to the agent.
    run("", "[ $NEAP_ATTEMPT = 2 ] || { sleep 1000 & kill -9 $PPID; wait; }").ok();
    wait_until("no zombie is left", || run("", "cat /proc/[0-9]*/stat 2> /dev/null | grep -c ') Z '").stdout == "0\n");
}
