//! Choosing jobs, tasks, attempts and lines.

use super::*;
use crate::wire::Wire;

fn ids(listed: &Value) -> Vec<u64> {
    listed.as_array().unwrap().iter().map(|job| job["id"].as_u64().unwrap()).collect()
}

#[test]
fn filters_choose_the_jobs_that_are_listed_and_cancelled() {
    let cluster = up("");
    cluster.neap("queue set lab.genes").ok();
    cluster.run("--name align-a", "exit 1").exits(1, "");
    let between = jiff::Timestamp::now();
    cluster.started(&cluster.submit("--name Align-b --queue lab.genes", UNTIL_GO));
    cluster.submit("--name align-c --after-any 2", "touch ran");
    cluster.submit("--suspended", "true");

    let ps = |flags: &str| ids(&cluster.json(&format!("ps {flags}"))["jobs"]);
    assert_eq!(ps("--name align-?"), [2, 3]);
    assert_eq!(ps("--name align* --all"), [1, 2, 3]);
    assert_eq!(ps("--name align"), [0; 0]);
    assert_eq!(ps("--state failed,running"), [1, 2]);
    assert_eq!(ps("--state suspended"), [4]);
    assert_eq!(ps("--state suspended,failed"), [1, 4]);
    assert_eq!(ps("--queue lab"), [2]);
    assert_eq!(ps("--since 1h"), [1, 2, 3, 4]);
    assert_eq!(ps(&format!("--since {between} --state failed --state pending")), [3, 4]);
    assert_eq!(ps("--user somebody-else"), [0; 0]);
    cluster.neap("ps 1 --state failed").exits(2, "cannot be used with");

    cluster.neap("cancel").exits(2, "required");
    cluster.shell("neap cancel --name ''").exits(1, "is empty");
    cluster.neap("cancel --state failed").exits(2, "choose pending or running");
    assert_eq!(cluster.neap("cancel --name nothing").ok(), "no unfinished job matches\n");
    assert_eq!(ids(&cluster.json("cancel --name align-*")["cancelled"]), [3, 2]);
    cluster.neap("wait 2 3").exits(1, "");
    assert!(!cluster.path("ran").exists());
    assert_eq!(ps(""), [4]);
}

#[test]
fn tables_give_dates_in_the_users_time_zone() {
    let cluster = up("");
    cluster.run("", "true").ok();
    let submitted: jiff::Timestamp = cluster.json("status 1")["submitted"].as_str().unwrap().parse().unwrap();
    let in_tokyo = (submitted + std::time::Duration::from_secs(9 * 3600)).strftime("%F %T").to_string();
    for command in ["ps --all", "status 1"] {
        assert!(cluster.shell(&format!("TZ=JST-9 neap {command}")).ok().contains(&in_tokyo));
    }
}

#[test]
fn logs_takes_ranges_states_attempts_and_tags() {
    let cluster = up("");
    let script = "echo out $NEAP_INDEX.$NEAP_ATTEMPT; printf unfinished >&2; [ $NEAP_INDEX != 3 ]";
    cluster.run("--array 1-5 --retries 1", script).exits(1, "");
    assert_eq!(cluster.neap("logs 1/1-2,5").ok(), "out 1.1\nout 2.1\nout 5.1\n");
    assert_eq!(cluster.neap("logs 1 --state failed").ok(), "out 3.2\n");
    assert_eq!(cluster.neap("logs 1 --state failed --attempt 1").ok(), "out 3.1\n");
    assert_eq!(cluster.neap("logs 1 --attempt 2").ok(), "out 3.2\n");
    assert_eq!(cluster.neap("logs 1 --state running -f").ok(), "");
    cluster.neap("logs 1/1 --attempt 2").exits(1, "has had an attempt 2");
    cluster.neap("logs 1/7-9").exits(1, "has no task 7-9");
    let tagged = cluster.neap("logs 1/1-2 --tag").exits(0, "1/1\tunfinished\n1/2\tunfinished\n");
    assert_eq!(tagged.stdout, "1/1\tout 1.1\n1/2\tout 2.1\n");
}

#[test]
fn tail_prints_what_tail_would_however_long_the_lines_are_and_can_follow() {
    let cluster = up("");
    cluster.shell("{ seq 100000; head -c 500000 /dev/zero | tr '\\0' x; echo; seq 3; } > lines").ok();
    cluster.submit("", &format!("cat lines; seq 5 >&2; touch written; {UNTIL_GO}; echo late"));
    wait_until("all is in the logs", || {
        cluster.neap("logs 1").stderr.ends_with("5\n") && cluster.neap("logs 1").stdout == cluster.read("lines")
    });
    for lines in [0, 2, 4, 50_000, 1_000_000] {
        let expected = cluster.shell(&format!("tail -n {lines} lines")).ok();
        assert!(cluster.neap(&format!("logs 1 --tail {lines}")).ok() == expected, "{lines} lines");
    }
    let follower = Running::start(cluster.program("sh").args(["-c", "neap logs 1 --tail 1 -f > followed"]));
    wait_until("it follows", || cluster.read("followed") == "3\n");
    cluster.write("go", "");
    assert_eq!(follower.finish().stderr, "5\n");
    assert_eq!(cluster.read("followed"), "3\nlate\n");
}

#[test]
fn group_keeps_each_tasks_output_together_even_past_what_a_log_holds() {
    let cluster = up("");
    // Neither task can end before the other has written, so their lines would be mixed.
    let script = "seq 1500000 | sed s/.*/task-$NEAP_INDEX-line/; touch $NEAP_INDEX; until [ -e 1 -a -e 2 ]; do sleep 0.05; done; echo task-$NEAP_INDEX-line";
    cluster.write("script", script);
    let counted = cluster.shell("neap run --array 1-2 --group --tag -- sh script | uniq -c | sort").ok();
    assert_eq!(counted, "1500001 1/1\ttask-1-line\n1500001 1/2\ttask-2-line\n");
}

#[test]
fn many_small_logs_take_few_requests_and_a_quiet_task_is_not_polled() {
    let cluster = up("--nodes 2");
    cluster.run("--array 1-600 --cpu 0.1 --mem 16M", "echo $NEAP_INDEX").ok();
    cluster.started(&cluster.submit("", "sleep 1000"));
    let requests_of = |line: &str| {
        let mut wire = Wire::open(&cluster);
        wire.watch("neap.default.*.*.admin.*");
        let printed = cluster.shell(&format!("{line}; neap profiles > /dev/null")).stdout;
        (
            printed,
            std::iter::repeat_with(|| wire.next()).take_while(|message| !message.subject.ends_with("profiles")).count(),
        )
    };
    let (printed, requests) = requests_of("neap logs 1");
    assert_eq!(printed, (1..=600).map(|index| format!("{index}\n")).collect::<String>());
    assert!(requests < 20, "{requests}");
    let (_, requests) = requests_of("timeout 3 neap logs 2 -f");
    assert!(requests < 20, "{requests}");
}

#[test]
fn tail_leaves_out_nothing_of_a_task_that_starts_while_it_follows() {
    let cluster = up("");
    cluster.submit("--array 1-2 --max-parallel 1", &format!("seq 3; {UNTIL_GO}"));
    wait_until("the first task has written", || cluster.neap("logs 1").stdout.ends_with("3\n"));
    let follower = Running::start(cluster.program("sh").args(["-c", "neap logs 1 --tail 1 -f > followed"]));
    wait_until("it follows", || cluster.read("followed") == "3\n");
    cluster.write("go", "");
    follower.finish().ok();
    assert_eq!(cluster.read("followed"), "3\n1\n2\n3\n");
}

#[test]
fn a_long_line_has_one_tag() {
    let cluster = up("");
    let line = "x".repeat(1_500_000);
    for flags in ["--tag", "--tag --group"] {
        let printed = cluster.run(flags, "head -c 1500000 /dev/zero | tr '\\0' x").ok();
        assert!(printed.split_once('\t').unwrap().1 == format!("{line}\n"), "{flags}");
    }
}

#[test]
fn group_can_hold_the_output_of_more_tasks_than_the_usual_limit_on_open_files() {
    let cluster = up("");
    cluster.write(
        "script",
        "seq 100000; touch done-$NEAP_INDEX; until [ $(ls done-* | wc -l) = 30 ]; do sleep 0.2; done; sleep 1",
    );
    let line = "ulimit -Sn 30; neap run --array 1-30 --cpu 0.01 --mem 16M --group -- sh script | wc -l";
    assert_eq!(cluster.shell(line).ok().trim(), "3000000");
}
