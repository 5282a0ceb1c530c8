use super::*;

with_each_isolation!(
    a_task_that_takes_its_memory_in_one_system_call_is_grown_and_gives_it_back,
    the_top_of_the_range_is_a_limit,
    on_a_full_node_a_task_is_paused_until_there_is_room,
    a_paused_task_can_be_cancelled,
    cpu_follows_use,
    tasks_with_promised_tops_take_turns_and_none_is_restarted
);

fn a_task_that_takes_its_memory_in_one_system_call_is_grown_and_gives_it_back(cluster: &Cluster) {
    let script = format!("{}; until [ -e end ]; do sleep 0.05; done", hold_until_go(300));
    let job = cluster.submit("--mem 64M..1G", &script);
    cluster.task_when(&job, |task| mib(&task["use"]) >= 300 && mib(&task["size"]) >= 300);
    cluster.write("go", "");
    cluster.task_when(&job, |task| mib(&task["size"]) == 64);
    cluster.write("end", "");

    let ended = cluster.json("wait 1")["jobs"][0].take();
    assert_eq!(cluster.task(&job)["attempt"], 1);
    assert!((300..360).contains(&mib(&ended["enough"])), "{ended}");
    assert!(cluster.neap("status 1").ok().contains("M..1G would have been enough"));
}

fn the_top_of_the_range_is_a_limit(cluster: &Cluster) {
    cluster.run("--mem 64M..200M", &hold(300)).exits(137, "200M, the top of its range");
    assert_fields(&cluster.task("1"), json!({"attempt": 1, "reason": "oom"}));
}

/// Job 1 has all but 100 MiB of the node, and job 2 needs 400.
pub fn pause(cluster: &Cluster) -> u32 {
    cluster.started(&cluster.submit("--mem 1948M", "exec sleep 1000"));
    // `dd` writes its first byte when it holds the whole block.
    let slowly = "for step in 1 2 3 4 5 6 7 8; do
        dd if=/dev/zero bs=50M count=1 iflag=fullblock | { head -c 1 > step$step; sleep 1000; } &
        until sleep 0.2; [ -s step$step ]; do :; done
    done";
    let job = cluster.submit("--mem 64M..", &format!("{slowly}; touch full; {UNTIL_GO}"));
    cluster.task_when(&job, |task| task["holdup"]["pause"].is_object());
    cluster.started(&job)
}

fn on_a_full_node_a_task_is_paused_until_there_is_room(cluster: &Cluster) {
    let pid = pause(cluster);
    assert!(cluster.neap("why 2").ok().contains("it is paused with") && !cluster.path("full").exists());
    cluster.neap("resize 1 --mem 1G").ok();
    wait_until("it has all that it needs", || cluster.path("full").exists());
    assert_eq!(cluster.started("2"), pid);
}

fn a_paused_task_can_be_cancelled(cluster: &Cluster) {
    pause(cluster);
    cluster.neap("cancel 2").ok();
    assert_fields(
        &cluster.task_when("2", |task| task["state"] == "cancelled"),
        json!({"reason": "cancelled", "signal": 15}),
    );
}

fn cpu_follows_use(cluster: &Cluster) {
    let job = cluster.submit("--cpu 0.02..2", "until [ -e go ]; do :; done; exec sleep 1000");
    cluster.task_when(&job, |task| task["size"]["cpu_millis"].as_u64() >= Some(200));
    cluster.write("go", "");
    cluster.task_when(&job, |task| task["size"]["cpu_millis"].as_u64() <= Some(100));
}

fn tasks_with_promised_tops_take_turns_and_none_is_restarted(cluster: &Cluster) {
    cluster.neap("node set node-1 --mem 400M").ok();
    // `dd` writes its first byte when it holds the whole block.
    let script = format!(
        "{UNTIL_GO}
        for step in 1 2 3 4 5 6; do
            dd if=/dev/zero bs=40M count=1 iflag=fullblock | {{ head -c 1 > step$NEAP_INDEX-$step; sleep 1000; }} &
            until sleep 0.1; [ -s step$NEAP_INDEX-$step ]; do :; done
        done
        until [ -e end ]; do sleep 0.05; done"
    );
    let job = cluster.submit("--array 0-2 --mem 32M..300M --requeue off", &script);
    wait_until("all three run", || cluster.json("status 1")["counts"]["running"] == 3);
    cluster.write("go", "");
    wait_until("a task waits its turn", || cluster.neap("why 1").ok().contains("can reach its promised top"));
    cluster.write("end", "");
    cluster.neap(&format!("wait {job}")).ok();
    assert_eq!(cluster.events("--kind task_started").len(), 3);
}
