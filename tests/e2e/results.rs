//! What `neap run` leaves in a pipe or a file is the result of one attempt, or the user is told.

use std::{fs::File, io::Write};

use super::*;

/// Prints `first`, hangs in its first attempt, and otherwise prints a result.
fn slow_task(first: &str) -> String {
    format!("echo {first}; [ $NEAP_ATTEMPT = 1 ] && exec sleep 1000; echo result")
}

/// Runs a shell line with `neap run`, and preempts the task once `file` has its first line.
fn preempted(cluster: &Cluster, line: &str, file: &str) -> neap_harness::Ran {
    let run = Running::start(cluster.program("bash").args(["-o", "pipefail", "-c", line]));
    wait_until("the first line has come", || cluster.read(file).contains("header"));
    preempt(cluster);
    run.finish()
}

fn preempt(cluster: &Cluster) {
    cluster.neap("node drain node-1 --grace 0s").ok();
    cluster.neap("node resume node-1").ok();
}

#[test]
fn a_rerun_that_repeats_itself_goes_on_in_a_pipe_from_where_the_first_attempt_stopped() {
    let cluster = up("");
    cluster.write("task", slow_task("header"));
    let restart = "attempt 1 of task 1/0 on node-1 was preempted";
    preempted(&cluster, "neap run -- sh task | cat > out", "out").exits(0, restart);
    assert_eq!(cluster.read("out"), "header\nresult\n");
    assert!(cluster.neap("why 1").ok().contains(restart));
}

#[test]
fn a_rerun_that_differs_fails_a_pipe_and_replaces_its_part_of_a_file() {
    let cluster = up("");
    cluster.write("task", slow_task("header $NEAP_ATTEMPT"));
    preempted(&cluster, "neap run -- sh task | cat > piped", "piped")
        .exits(125, "`neap logs 1/0` has the last attempt");
    assert_eq!(cluster.read("piped"), "header 1\nheader 2\nresult\n");

    preempted(&cluster, "{ echo before; neap run -- sh task; echo after; } > file", "file").ok();
    assert_eq!(cluster.read("file"), "before\nheader 2\nresult\nafter\n");

    preempted(&cluster, "neap run --stdout named -- sh task", "named").ok();
    assert_eq!(cluster.read("named"), "header 2\nresult\n");

    // Something else writes to this file too, so nothing of it may be dropped.
    let run = Running::start(cluster.program("sh").args(["-c", "neap run -- sh task > shared"]));
    wait_until("the first line has come", || cluster.read("shared").contains("header"));
    cluster.shell("echo other >> shared").ok();
    preempt(&cluster);
    run.finish().exits(125, "wrote something else");
    assert!(cluster.read("shared").starts_with("header 1\n"));
}

#[test]
fn a_rerun_that_writes_less_than_the_first_attempt_fails_a_pipe() {
    let cluster = up("");
    cluster.write("task", "[ $NEAP_ATTEMPT = 1 ] || exec echo head; echo header; exec sleep 1000");
    preempted(&cluster, "neap run -- sh task | cat > out", "out").exits(125, "wrote something else");
    assert_eq!(cluster.read("out"), "header\nhead\n");
}

#[test]
fn an_interrupted_attempt_that_still_has_its_output_file_open_cannot_add_to_the_next_ones() {
    let cluster = up("");
    cluster.write("task", slow_task("header"));
    let job = cluster.submit("--stdout out", ". ./task");
    wait_until("the first line has come", || cluster.read("out").contains("header"));
    let mut on_lost_node = File::options().append(true).open(cluster.path("out")).unwrap();
    preempt(&cluster);
    cluster.neap(&format!("wait {job}")).ok();
    writeln!(on_lost_node, "stale result").unwrap();
    assert_eq!(cluster.read("out"), "header\nresult\n");
}

#[test]
fn an_interruption_is_told_from_a_failure_though_run_has_missed_both() {
    let cluster = up("");
    let attempts = "1) touch begun; . ./wait; exit 1;; 2) echo header; touch second; exec sleep 1000;;";
    cluster.write("wait", UNTIL_GO);
    cluster.write("task", format!("case $NEAP_ATTEMPT in {attempts} esac; echo header; echo result"));
    let run = Running::start(&mut cluster.command("run --retries 1 -- sh task"));
    wait_until("it runs", || cluster.path("begun").exists());
    signal(run.pid(), Signal::STOP);
    cluster.write("go", "");
    wait_until("it runs again", || cluster.path("second").exists());
    preempt(&cluster);
    cluster.neap("wait 1").ok();
    signal(run.pid(), Signal::CONT);
    assert_eq!(run.finish().ok(), "header\nresult\n");
}

#[test]
fn run_says_that_it_has_killed_what_a_task_left_running() {
    let cluster = up("");
    cluster.run("", "sleep 1000 &").exits(0, "processes that it left running were killed");
    // However many such notes there are, they hide no failure.
    let last_fails = "[ $NEAP_INDEX = 12 ] || { sleep 1000 & exit; }; \
                      until neap status $NEAP_JOB | grep -q '11 succeeded'; do sleep 0.1; done; exit 3";
    cluster.run("--array 1-12 --cpu 0.1 --mem 64M", last_fails).exits(1, "task 2/12 exited with code 3");
}

#[test]
fn a_retry_is_announced_and_all_its_output_is_passed_on() {
    let cluster = up("");
    let ran =
        cluster.run("--retries 1", "echo try; [ $NEAP_ATTEMPT = 2 ]").exits(0, "exited with code 1; it runs again");
    assert_eq!(ran.stdout, "try\ntry\n");
}

#[test]
fn standard_input_reaches_a_task_only_with_its_flag_and_is_otherwise_left_unread() {
    let cluster = up("");
    cluster.write("words", "pear\napple\n");
    assert_eq!(cluster.shell("neap run -i -- sort < words").ok(), "apple\npear\n");
    assert_eq!(cluster.shell("echo piped | neap run -i -- cat - words").ok(), "piped\npear\napple\n");
    assert_eq!(cluster.shell("echo x | neap run -i --array 1-2 --ship words -- cat - words").ok().len(), 2 * 13);
    cluster.shell("cat words | neap run -i --each-line /dev/stdin -- true").exits(125, "cannot stand for it as well");
    cluster.shell("neap run -i --each-line - -- true < words").exits(125, "cannot stand for it as well");

    assert_eq!(cluster.shell("neap run -- sort < words").exits(0, "add -i").stdout, "");
    cluster.shell(&format!("{{ {UNTIL_GO}; }} | neap run -- touch go")).exits(0, "add -i");
    assert_eq!(cluster.shell("while read word; do neap run -- echo $word; done < words").ok(), "pear\napple\n");
    assert_eq!(cluster.shell(": | sh -c 'neap run -- true; true'").exits(0, "").stderr, "");
}

#[test]
fn folders_for_output_are_made_if_they_have_a_placeholder_or_lead_to_one_from_the_working_folder() {
    let cluster = up("");
    cluster.neap("submit --stdout logs/{job}.out -- true").exits(1, "there is no folder");
    cluster.neap("submit --cwd /usr --stdout logs/{job}/out -- true").exits(1, "there is no folder");
    cluster.run("--array 1-8 --stdout logs/{job}/out/{index} --stderr logs/{job}/{index}/err", "echo $NEAP_INDEX").ok();
    assert_eq!(cluster.read("logs/1/out/7"), "7\n");
}

#[test]
fn what_was_plainly_meant_and_will_not_happen_gets_a_warning() {
    let cluster = up("--nodes 0");
    cluster.write("list", "a\n");
    cluster.write("slurm.sh", "#!/bin/sh\n#SBATCH --mem=4G\necho $SLURM_ARRAY_TASK_ID\n");
    for (arguments, warning) in [
        ("--each-line list -- echo {}", "a task's line is in NEAP_LINE"),
        ("--each-line list -- sh -c 'gzip {}'", "a task's line is in NEAP_LINE"),
        ("--each-line list -- gzip", "the line is not added"),
        (r#"--each-line list -- sh -c "gzip $NEAP_LINE""#, "with single quotes"),
        ("--stdout {name}.out -- true", "{name} in --stdout"),
        ("--stderr '$NEAP_JOB' -- true", "$NEAP_ in --stderr"),
        ("--env SEED={index} -- true", "nothing expands in --env"),
        ("-- diff /dev/fd/63 list", "open only in your shell"),
        ("-- sort < list", "add -i"),
        ("--array 1-2 -- cat part-{index}", "part-{index} is passed on as it stands"),
        ("-- echo '$NEAP_INDEX'", "no shell is involved"),
        ("-- ls '|' wc", "no shell is involved"),
        ("--stdout %j.out -- true", "%j in --stdout"),
        ("-- ./slurm.sh", "the #SBATCH lines in ./slurm.sh are ignored"),
        ("-- sh -c 'cat part-{index} | wc'", "part-{index} is passed on as it stands"),
        ("-- bash -l slurm.sh", "a task's index is in NEAP_INDEX"),
    ] {
        cluster.shell(&format!("neap submit {arguments}")).exits(0, warning);
    }
    for line in [
        "neap submit --each-line list -- find . -exec ls {} +",
        "neap submit --each-line list -- sh -c 'echo begun; work'",
        "neap submit -- sh -c 'echo $NEAP_INDEX | wc'",
        "neap submit -- sh -c 'index=1; echo ${index}'",
        "neap submit -- echo {}",
        "seq 2 | while read number; do neap submit -- true; exit; done",
    ] {
        let warnings = cluster.shell(line).exits(0, "the cluster has no nodes").stderr;
        assert_eq!(warnings.lines().count(), 1, "{warnings}");
    }
}

#[test]
fn ctrl_c_at_the_terminal_ends_a_shell_loop() {
    let cluster = up("");
    for command in ["neap run", "neap hold --mem 1M"] {
        cluster.write("rounds", "");
        cluster.write(
            "loop",
            format!("for n in 1 2; do {command} -- sh -c 'echo $0 >> rounds; [ $0 = 2 ] || exec sleep 1000' $n; done"),
        );
        let keyboard = "until [ -s rounds ]; do sleep 0.05; done; printf '\\003'";
        cluster
            .shell(&format!("{{ {keyboard}; }} | script -qec 'exec env --default-signal bash loop' /dev/null"))
            .exits(130, "");
        assert_eq!(cluster.read("rounds"), "1\n", "{command}");
    }
    assert_eq!(cluster.json("status 1")["state"], "cancelled");
    assert!(cluster.neap("why 1").ok().contains("it was cancelled by "));
}
