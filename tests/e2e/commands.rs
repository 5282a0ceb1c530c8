use neap_harness::Terminal;

use super::*;

#[test]
fn json_has_the_promised_fields() {
    let cluster = up("");
    cluster.neap("queue set batch").ok();
    assert_eq!(cluster.json("submit --name first --queue batch --array 1-2 --cpu 3 -- sleep 1000"), json!({ "id": 1 }));
    cluster.started("1/1");

    let status = cluster.json("status first");
    let counts = json!({ "pending": 1, "running": 1, "succeeded": 0, "failed": 0, "cancelled": 0 });
    assert_fields(&status, json!({ "id": 1, "name": "first", "queue": "batch", "state": "running", "counts": counts }));
    assert_eq!(status["owner"], cluster.shell("id -un").ok().trim());
    let running = &status["tasks"][0];
    let pending = &status["tasks"][1];
    assert_fields(
        running,
        json!({
            "index": 1,
            "line": null,
            "attempt": 1,
            "node": "node-1",
            "class": "guaranteed",
            "ended": null,
            "reason": null,
        }),
    );
    assert!(running["started"].as_str().unwrap().parse::<jiff::Timestamp>().is_ok());
    assert_fields(
        pending,
        json!({
            "state": "pending",
            "node": null,
            "pid": null,
            "use": null,
            "peak": null,
            "started": null,
            "exit_code": null,
            "signal": null,
        }),
    );
    assert_eq!(pending["wanted"], running["size"]);

    let listed = &cluster.json("ps")["jobs"][0];
    assert_eq!(listed["counts"], counts);
    assert_eq!(listed.get("tasks"), None);

    let node = &cluster.json("nodes")["nodes"][0];
    for field in ["version", "isolation", "physical", "held", "reserved", "opportunistic", "use", "foreign"] {
        assert!(node.get(field).is_some(), "{node} lacks {field}");
    }
    assert_fields(node, json!({ "name": "node-1", "state": "ready", "allocated": running["size"] }));
    assert_eq!(node["capacity"], json!({ "cpu_millis": 4000, "mem_bytes": 2u64 << 30, "resources": {} }));
    assert_eq!(node["offered"], node["capacity"]);
}

#[test]
fn wait_says_whether_all_jobs_succeeded_or_that_time_ran_out() {
    let cluster = up("");
    let [good, bad, slow] = ["true", "false", UNTIL_GO].map(|script| cluster.submit("", script));
    cluster.neap(&format!("wait {good}")).ok();
    cluster.neap(&format!("wait {good} {bad}")).exits(1, "job 2 failed");
    cluster.neap(&format!("wait {slow} --timeout 200ms")).exits(124, "job 3 has not ended");
    cluster.write("go", "");
    assert_eq!(cluster.json(&format!("wait {slow} {good}"))["jobs"][0]["state"], "succeeded");
}

#[test]
fn a_name_means_the_newest_job_and_cancel_refuses_to_guess() {
    let cluster = up("");
    let [older, newer] = [(); 2].map(|()| cluster.submit("--name nightly", "sleep 1000"));
    assert_eq!(cluster.json("status nightly")["id"].to_string(), newer);
    cluster.neap("cancel nightly").exits(1, "unfinished jobs 1, 2");
    cluster.neap(&format!("cancel {newer}")).ok();
    cluster.neap(&format!("wait {newer}")).exits(1, "cancelled");

    assert_eq!(cluster.json("cancel nightly")["cancelled"][0]["id"].to_string(), older);
    cluster.neap(&format!("wait {older}")).exits(1, "cancelled");
    assert!(cluster.neap("cancel nightly").ok().contains("nothing was left"));
}

#[test]
fn cancelling_one_task_leaves_the_others() {
    let cluster = up("");
    cluster.submit("--array 1-3", UNTIL_GO);
    cluster.started("1/2");
    cluster.neap("cancel 1/9 1/2").exits(1, "job 1 has no task 9");
    cluster.task_when("1/2", |task| task["state"] == "cancelled");
    cluster.write("go", "");
    cluster.neap("wait 1").exits(1, "2 succeeded, 1 cancelled");
    assert_eq!(cluster.json("status 1 --state cancelled")["tasks"][0]["index"], 2);
}

#[test]
fn ps_and_why_say_what_a_job_waits_for() {
    let cluster = up("");
    cluster.neap("submit --priority 9 --mem 64G -- true").exits(0, "warning: no node can run this job");
    cluster.neap("submit --node elsewhere -- true").exits(0, "there is no node named elsewhere");
    cluster.started(&cluster.submit("--mem 1.5G", "sleep 1000"));
    assert_eq!(cluster.neap("submit --mem 1G -- true").stderr, "");

    let table = cluster.neap("ps").ok();
    assert!(table.contains("1 node is too small in memory") && table.contains("too little memory free"), "{table}");
    assert!(cluster.neap("why 1").ok().contains("needs 1 CPU, 64G"));
    assert!(cluster.neap("why 4").ok().contains("the most that a node has free is 3 CPUs, 512M"));
}

#[test]
fn why_gives_the_exit_and_the_end_of_stderr_as_harmless_text() {
    let cluster = up("");
    cluster.run("", r"seq 5000 >&2; printf '\033[2Jthe cause\n' >&2; exit 4").exits(4, "");
    let said = cluster.neap("why 1").ok();
    assert!(said.contains("exited with code 4") && said.contains("5000\n") && said.contains("the cause"), "{said}");
    assert!(!said.contains('\x1b') && said.lines().count() < 20, "{said}");
}

#[test]
fn a_job_runs_on_the_node_that_it_names() {
    let cluster = up("--nodes 3");
    assert_eq!(cluster.run("--node node-2 --array 1-3", "echo $NEAP_NODE").ok(), "node-2\n".repeat(3));
}

#[test]
fn events_are_numbered_without_gaps_and_can_be_filtered() {
    let cluster = up("--nodes 2");
    cluster.run("--node node-1 --array 1-300", "true").ok();
    cluster.run("--node node-2 --retries 1", "false").exits(1, "");

    let all = cluster.events("");
    assert!(all.len() > 600);
    assert_no_gap(&all);
    assert_eq!(cluster.events("--since 500"), all[500..]);
    assert_eq!(cluster.events("--since 1h"), all);
    assert!(cluster.events("--since 2999-01-01T00:00:00Z").is_empty());

    let kinds = |options| {
        cluster
            .events(options)
            .iter()
            .map(|event| event["kind"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(
        kinds("--job 2"),
        "job_submitted task_started task_ended task_requeued task_started task_ended job_ended"
    );
    assert_eq!(kinds("--node node-2"), "node_joined task_started task_ended task_started task_ended");
}

#[test]
fn following_events_carries_on_through_a_restart_of_the_control_services() {
    let cluster = up("");
    let _follower = Running::start(cluster.program("sh").args(["-c", "exec neap events -f --json > followed"]));
    cluster.run("", "true").ok();
    wait_until("the follower has begun", || !cluster.read("followed").is_empty());
    cluster.kill("control");
    cluster.run("", "true").ok();
    let all = cluster.neap("events --json").ok();
    wait_until("the follower has every event once", || cluster.read("followed") == all);
}

#[test]
fn a_hundred_thousand_tasks_can_be_listed() {
    let cluster = up("");
    cluster.submit("--array 1-100000 --node elsewhere", "true");
    assert_eq!(cluster.json("status 1")["tasks"].as_array().unwrap().len(), 100);
    let all = cluster.json("status 1 --all");
    assert!(all["tasks"].as_array().unwrap().iter().map(|task| task["index"].as_u64().unwrap()).eq(1..=100_000));
    assert_fields(&all, json!({"id": 1, "more": false}));
    let table = cluster.neap("status 1/1-12000 --all").ok();
    let indices = table.lines().filter_map(|row| row.split(' ').next()?.parse::<u32>().ok());
    assert!(indices.eq(1..=12_000) && !table.contains("--all lists the rest"));
    assert_eq!(cluster.json("cancel 1")["cancelled"][0]["tasks"], 100_000);
}

#[test]
fn a_long_list_that_fails_midway_is_still_one_object_with_the_error() {
    let cluster = up("");
    cluster.submit("--array 1-20000 --node elsewhere", "true");
    // The first 5,000 tasks fill the pipe, so the next are asked for only after the cluster has stopped.
    let reader = "{ dd bs=1 count=1 status=none; neap down >&2; cat; }";
    let ran = cluster.shell(&format!("{{ neap --json status 1 --all; echo $? > code; }} | {reader}"));
    let listed: Value = serde_json::from_str(&ran.ok()).unwrap();
    assert_fields(&listed, json!({"id": 1, "more": true}));
    assert_eq!(listed["tasks"].as_array().unwrap().len(), 5000);
    assert_eq!(listed["error"]["code"], "unavailable");
    assert_eq!(cluster.read("code").trim(), "125");
}

#[test]
fn top_shows_a_running_job_behind_more_than_a_page_of_waiting_ones() {
    let cluster = up("");
    cluster.shell("seq 510 | xargs -P 4 -I @ neap submit --node elsewhere -- true").ok();
    let job = cluster.submit("--name newest", "sleep 1000");
    cluster.started(&format!("{job}/0"));
    let screen = cluster.neap("top").ok();
    let first_row = screen.lines().skip_while(|row| !row.starts_with("JOB")).nth(1).unwrap();
    assert!(first_row.contains("newest"), "{first_row}");
    assert!(screen.trim_end().ends_with("more, which `neap ps` lists"), "{screen}");
    Terminal::start(cluster.command("top")).see("and 491 more");
}

#[test]
fn every_option_of_every_command_has_help() {
    let cluster = Cluster::new(NEAP);
    let mut commands = vec![String::new()];
    let mut without_help = Vec::new();
    let mut options_seen = 0;
    while let Some(command) = commands.pop() {
        // On a wide terminal, each option has one line, with two spaces before its help.
        let help = Running::start(cluster.command(&format!("{command} -h")).env("COLUMNS", "1000")).finish().ok();
        let mut section = "";
        for line in help.lines() {
            if !line.starts_with(' ') {
                section = line;
                continue;
            }
            let (name, text) = line.trim().split_once("  ").unwrap_or((line.trim(), ""));
            if section == "Commands:" && name != "help" {
                commands.push(format!("{command} {name}"));
            } else if name.starts_with('-') {
                options_seen += 1;
                if text.is_empty() || text.trim_start().starts_with('[') {
                    without_help.push(format!("{command} {name}"));
                }
            }
        }
    }
    assert!(options_seen > 100);
    assert_eq!(without_help, [""; 0]);
}
