//! A keeper hands its tasks over to its successor.

use super::*;
use crate::keeper::hand_over;

with_each_isolation!(
    running_and_stopping_tasks_keep_their_deadlines_peaks_and_exit_codes,
    a_paused_task_stays_paused_until_there_is_room,
    an_attached_reader_gets_every_byte_once,
    short_tasks_run_once_each_while_keepers_come_and_go,
    tasks_still_die_with_their_keeper
);

fn running_and_stopping_tasks_keep_their_deadlines_peaks_and_exit_codes(cluster: &Cluster) {
    let script =
        format!("echo before; {}; until [ -e end ]; do sleep 0.05; done; echo after; exit 7", hold_until_go(64));
    let running = cluster.submit("--mem 200M", &script);
    cluster.task_when(&running, |task| mib(&task["use"]) >= 64);
    cluster.write("go", "");
    cluster.task_when(&running, |task| mib(&task["use"]) < 32);
    cluster.neap(&format!("resize {running} --mem 150M")).ok();
    let pid = cluster.started(&running);
    let limited = cluster.submit("--time-limit 6s", "exec sleep 1000");
    let stopping =
        cluster.submit("--stop-timeout 5s", "trap 'touch termed' TERM; touch trapped; while :; do sleep 0.1; done");
    wait_until("the task catches SIGTERM", || cluster.path("trapped").exists());
    cluster.neap(&format!("cancel {stopping}")).ok();
    wait_until("the task has been sent SIGTERM", || cluster.path("termed").exists());

    hand_over(cluster);

    let cancelled = cluster.task_when(&stopping, |task| task["state"] == "cancelled");
    assert_eq!(cancelled["signal"], 9);
    cluster.task_when(&limited, |task| task["reason"] == "time_limit");
    assert_eq!(mib(&cluster.task(&running)["size"]), 150);
    cluster.neap(&format!("resize {running} --mem 100M")).ok();
    cluster.write("end", "");
    let ended = cluster.task_when(&running, |task| task["state"] == "failed");
    assert_fields(&ended, json!({"exit_code": 7, "attempt": 1, "pid": pid}));
    assert!(mib(&ended["peak"]) >= 64, "{ended}");
    assert_eq!(cluster.neap(&format!("logs {running}")).ok(), "before\nafter\n");
    assert!(groups_of(cluster, 1).iter().all(|group| !group.exists()));
    assert!(!cluster.neap("events").ok().contains("keeper_restart"));
}

fn a_paused_task_stays_paused_until_there_is_room(cluster: &Cluster) {
    let pid = super::elastic::pause(cluster);
    hand_over(cluster);
    wait_until("the node has joined again", || cluster.neap("events").ok().contains("lost_contact"));
    assert!(cluster.task("2")["holdup"]["pause"].is_object() && !cluster.path("full").exists());
    cluster.neap("resize 1 --mem 1G").ok();
    wait_until("the task has all that it needs", || cluster.path("full").exists());
    assert_eq!(cluster.started("2"), pid);
}

fn an_attached_reader_gets_every_byte_once(cluster: &Cluster) {
    const LINES_PER_ROUND: u64 = 2000;
    let script = format!(
        "n=0; until [ -e go ]; do seq $((n + 1)) $((n + {LINES_PER_ROUND})); n=$((n + {LINES_PER_ROUND})); echo $n > lines; done"
    );
    let run = Running::start(&mut cluster.script("run", &script));
    for _ in 0..3 {
        let before = cluster.read("lines");
        wait_until("the task writes", || cluster.read("lines") != before);
        hand_over(cluster);
    }
    cluster.write("go", "");
    let output = run.finish().ok();
    let lines: u64 = cluster.read("lines").trim().parse().unwrap();
    let expected: String = (1..=lines).map(|number| format!("{number}\n")).collect();
    assert!(output == expected, "got {} bytes in place of {}", output.len(), expected.len());
}

fn short_tasks_run_once_each_while_keepers_come_and_go(cluster: &Cluster) {
    const TASKS: usize = 200;
    let job =
        cluster.submit(&format!("--array 1-{TASKS} --mem 64M"), "echo $NEAP_INDEX.$NEAP_ATTEMPT >> ran; sleep 0.05");
    for started in [1, TASKS / 4, TASKS / 2] {
        wait_until("tasks are running", || cluster.read("ran").lines().count() >= started);
        hand_over(cluster);
    }
    cluster.neap(&format!("wait {job}")).ok();
    let mut ran: Vec<String> = cluster.read("ran").lines().map(String::from).collect();
    let mut first_attempts: Vec<String> = (1..=TASKS).map(|index| format!("{index}.1")).collect();
    ran.sort();
    first_attempts.sort();
    assert_eq!(ran, first_attempts);
}

fn tasks_still_die_with_their_keeper(cluster: &Cluster) {
    let from_before = cluster.started(&cluster.submit("", "exec sleep 1000"));
    hand_over(cluster);
    let from_after = cluster.started(&cluster.submit("", "exec sleep 1000"));
    assert!(is_alive(from_before));

    // With the agent stopped, no new keeper clears up. Only the kernel can end the tasks.
    let agent = cluster.pid("run/node-1.pid");
    signal(agent, Signal::STOP);
    signal(cluster.pid("nodes/node-1/keeper.pid"), Signal::KILL);
    wait_until("both tasks have died", || !is_alive(from_before) && !is_alive(from_after));
    signal(agent, Signal::CONT);
}
