//! Queues, labels, devices and profiles, and jobs that follow one another.

use super::*;

#[test]
fn the_guide_to_sharing_a_cluster_works_as_written() {
    follow_guide(
        include_str!("../../docs/guides/share-a-cluster.md"),
        &["research.vision", "was below its minimum", "devices 0,1"],
    );
}

#[test]
fn a_queues_maximum_holds_tasks_back_and_says_so() {
    let cluster = up("");
    cluster.neap("submit --queue lab.a -- true").exits(1, "neap queue set lab.a");
    cluster.neap("queue set lab.a --weight 2").ok();
    cluster.neap("queue set lab --max-cpu 1").ok();
    let job = cluster.submit("--queue lab.a --array 1-2", UNTIL_GO);
    cluster.started("1/1");
    assert!(cluster.neap("why 1").ok().contains("the queue lab has [1 CPU, 256M] of its maximum of [1 CPU]"));
    cluster.neap("resize 1/1 --cpu 2").exits(1, "past its maximum");
    let lab = &cluster.json("queues")["queues"][1];
    assert_eq!(lab["share"]["cpu_millis"], 1000);
    assert_eq!(lab["allocated"]["cpu_millis"], 1000);
    assert_eq!(lab["demand"]["cpu_millis"], 2000);
    cluster.neap("queue remove lab.a").exits(1, "unfinished jobs");
    cluster.neap("queue set lab --min-cpu 2").exits(1, "above the maximum");

    cluster.neap("queue set lab --max-cpu none").ok();
    cluster.started("1/2");
    cluster.write("go", "");
    cluster.neap(&format!("wait {job}")).ok();
    cluster.neap("queue remove lab.a").ok();
}

#[test]
fn labels_and_profiles_choose_node_and_size() {
    let cluster = up("--nodes 2");
    cluster.neap("profile set big --cpu 3 --mem 1G").ok();
    let mut submit = cluster.script("submit --profile big --cpu 2 --node-label disk=ssd", "true");
    Running::start(&mut submit).finish().exits(0, "has the labels disk=ssd");
    cluster.neap("node set node-2 --label disk=ssd --label zone=a").ok();
    cluster.neap("wait 1").ok();
    let task = cluster.task("1");
    assert_eq!(task["node"], "node-2");
    assert_fields(&task["size"], json!({ "cpu_millis": 2000, "mem_bytes": 1 << 30 }));

    cluster.neap("node set node-2 --label disk=").ok();
    assert_eq!(cluster.json("node show node-2")["labels"], json!({ "zone": "a" }));
    cluster.neap("submit --profile huge -- true").exits(1, "no profile named huge");
}

#[test]
fn each_task_has_its_own_gpus_also_after_the_agent_restarts() {
    let cluster = up("");
    cluster.neap("node set node-1 --resource gpu=4").ok();
    let hold = |gpus: u32| {
        let job = cluster.submit(&format!("--resource gpu={gpus}"), "echo $CUDA_VISIBLE_DEVICES; exec sleep 1000");
        eventually("it has started", || Some(cluster.neap(&format!("logs {job}")).ok()).filter(|said| !said.is_empty()))
    };
    assert_eq!(hold(1), "0\n");
    assert_eq!(hold(2), "1,2\n");
    assert_eq!(cluster.run("--env CUDA_VISIBLE_DEVICES=0", "echo \"[$CUDA_VISIBLE_DEVICES]\"").ok(), "[]\n");
    cluster.kill("node-1");
    cluster.neap("cancel 1").ok();
    assert_eq!(hold(2), "0,3\n");
}

#[test]
fn a_job_starts_after_others_and_is_cancelled_if_one_fails() {
    let cluster = up("");
    cluster.submit("--name first", &format!("{UNTIL_GO}; echo 1 >> order"));
    cluster.submit("--after first", "echo 2 >> order; exit 1");
    cluster.submit("--after 1 --after 2", "echo 3 >> order");
    assert!(cluster.neap("why 2").ok().contains("for job 1 to succeed"));
    cluster.write("go", "");
    cluster.neap("wait 3").exits(1, "job 2, after which it was to start, ended as failed");
    assert_eq!(cluster.read("order"), "1\n2\n");
    cluster.neap("submit --after 2 -- true").exits(1, "nothing can start after it");
}

#[test]
fn retry_runs_only_the_failed_tasks_again() {
    let cluster = up("");
    cluster.write("list", "a\nb\nc\n");
    cluster
        .submit("--each-line list --max-parallel 1", "printf $NEAP_LINE >> ran; [ $NEAP_LINE != b ] || [ -e mended ]");
    cluster.neap("wait 1").exits(1, "1 failed");
    cluster.write("mended", "");
    assert_eq!(cluster.neap("retry 1").ok(), "1\n");
    cluster.neap("wait 1").ok();
    assert_eq!(cluster.read("ran"), "abcb");
    cluster.neap("retry 1").exits(1, "no failed tasks");
}

#[test]
fn a_service_is_started_again_until_it_is_cancelled() {
    let cluster = up("");
    cluster.submit("--service", "[ $NEAP_ATTEMPT = 1 ] || exec sleep 1000");
    cluster.task_when("1", |task| task["attempt"] == 2 && task["state"] == "running");
    cluster.neap("cancel 1").ok();
    cluster.neap("wait 1").exits(1, "cancelled");
}

#[test]
fn a_queues_rules_refuse_what_they_forbid_and_fill_in_what_a_job_leaves_out() {
    let cluster = up("");
    cluster.neap("queue set lab --users ada,grace --max-time-limit 1h --default-mem 100M --max-task-cpu 2").ok();
    cluster.neap("queue set lab.a --max-priority 5 --max-user-tasks 1 --max-user-jobs 1").ok();
    cluster.neap("submit --queue lab.a -- true").exits(1, "may not use the queue lab");
    cluster.neap("queue set lab --any-user").ok();
    cluster.neap("submit --queue lab.a --time-limit 2h -- true").exits(1, "at most 1h");
    cluster.neap("submit --queue lab.a --cpu 3 -- true").exits(1, "at most [2 CPUs]");
    cluster.neap("submit --queue lab.a --priority 6 -- true").exits(1, "priority of at most 5");

    let job = cluster.submit("--queue lab.a --array 1-2", UNTIL_GO);
    cluster.started(&format!("{job}/1"));
    assert_eq!(cluster.task(&job)["size"]["mem_bytes"], 100 << 20);
    assert_eq!(cluster.json(&format!("status {job}"))["time_limit_ms"], 3_600_000);
    assert!(cluster.neap(&format!("why {job}")).ok().contains("the queue lab.a"));
    cluster.neap("submit --queue lab.a -- true").exits(1, "at the limit of 1");

    cluster.neap(&format!("resize {job}/1 --cpu 1.5..")).ok();
    assert_eq!(cluster.task(&job)["size"]["cpu_millis"], 1500);

    cluster.kill("control");
    assert!(cluster.neap("queues").ok().contains("rules of lab: time limit at most 1h"));
    cluster.neap("queue set lab.a --max-user-tasks none").ok();
    cluster.started(&format!("{job}/2"));
}

#[test]
fn queues_with_weights_of_1_and_9_share_one_gpu_in_that_ratio() {
    let cluster = up("");
    cluster.neap("queue set light").ok();
    cluster.neap("queue set heavy --weight 9").ok();
    for queue in ["light", "heavy"] {
        cluster.submit(&format!("--queue {queue} --array 1-1000 --resource gpu=1"), "sleep 0.05");
    }
    cluster.neap("node set node-1 --resource gpu=1").ok();
    let attempts = || {
        let usage = cluster.json("usage --by queue");
        usage["rows"].as_array().unwrap().iter().map(|row| row["attempts"].as_u64().unwrap()).sum::<u64>()
    };
    wait_until("200 tasks have run", || attempts() >= 200);
    cluster.neap("cancel 1 2").ok();

    let usage = cluster.json("usage --by queue");
    let [heavy, light] = [0, 1].map(|row| usage["rows"][row]["gpu_seconds"].as_f64().unwrap());
    let percent = 100.0 * heavy / (heavy + light);
    println!("the queue of weight 9 has had {percent:.1}% of the GPU's time");
    assert!((85.0..95.0).contains(&percent), "{usage}");
}
