//! Input that is streamed to a task, and commands inside a task.

use std::{io::Write, process::Stdio};

use super::*;

/// Sends random bytes through `neap WORDS -- cat` while one part of the cluster after another is killed.
fn pipe_through_faults(cluster: &Cluster, words: &str) {
    const PIECE_BYTES: usize = 3 << 20;
    let (input, mut writer) = std::io::pipe().unwrap();
    let mut command = cluster.program("sh");
    let running = Running::start(command.args(["-c", &format!("neap {words} -- cat > copy")]).stdin(input));
    drop(command);
    let mut random = fastrand::Rng::with_seed(1);
    let mut sent = Vec::new();
    for fault in ["nats", "control", "node-1", "keeper", "nats"] {
        let start = sent.len();
        sent.extend(std::iter::repeat_with(|| random.u8(..)).take(PIECE_BYTES));
        // The write returns while the end of the piece is still on its way.
        writer.write_all(&sent[start..]).unwrap();
        if fault == "keeper" {
            crate::keeper::hand_over(cluster);
        } else {
            cluster.kill(fault);
        }
    }
    drop(writer);
    running.finish().ok();
    assert!(std::fs::read(cluster.path("copy")).unwrap() == sent, "the copy differs");
}

#[test]
fn a_pipe_through_a_task_loses_and_repeats_no_byte_while_the_cluster_restarts() {
    let cluster = up("");
    pipe_through_faults(&cluster, "run -i");
    assert_eq!(cluster.task("1")["attempt"], 1);
}

#[test]
fn a_pipe_through_a_command_in_a_task_loses_and_repeats_no_byte_while_the_cluster_restarts() {
    let cluster = up("");
    cluster.started(&cluster.submit("", UNTIL_GO));
    pipe_through_faults(&cluster, "exec -i 1");
}

#[test]
fn a_task_answers_each_line_before_its_input_has_ended() {
    let cluster = up("");
    let mut cat = cluster.command("run -i -- cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut answers = std::io::BufRead::lines(std::io::BufReader::new(cat.stdout.take().unwrap()));
    for line in ["one", "two"] {
        writeln!(cat.stdin.as_mut().unwrap(), "{line}").unwrap();
        assert_eq!(answers.next().unwrap().unwrap(), line);
    }
    assert!(cat.wait().unwrap().success());
}

#[test]
fn endless_input_is_read_only_as_fast_as_the_task_takes_it() {
    let cluster = up("");
    assert_eq!(cluster.shell("yes | neap run -i -- head -n 2").ok(), "y\ny\n");

    // The file is sparse, and the shell's offset in it says how much neap has read.
    let line = "truncate -s 10G big; exec < big; neap run -i -- sleep 2; grep ^pos: /proc/$$/fdinfo/0";
    let bytes_read: u64 = cluster.shell(line).ok().trim_start_matches("pos:").trim().parse().unwrap();
    assert!((1..4 << 20).contains(&bytes_read), "{bytes_read}");
}

#[test]
fn an_attempt_that_runs_again_gets_the_whole_input_or_the_run_fails() {
    let cluster = up("");
    let script = "'[ $NEAP_ATTEMPT = 2 ] && exec wc -c; cat > /dev/null; exit 1'";
    let run = |bytes| cluster.shell(&format!("head -c {bytes} /dev/zero | neap run -i --retries 1 -- sh -c {script}"));
    assert_eq!(run("3M").ok(), "3145728\n");
    assert_eq!(run("257M").exits(125, "its input cannot be repeated").stdout, "");
    cluster.task_when("2", |task| task["state"] == "cancelled");
}

#[test]
fn input_that_breaks_off_is_never_taken_for_the_whole() {
    let cluster = up("");
    cluster.shell("neap run -i -- sh -c 'cat; touch finished' < /").exits(125, "cannot read standard input");
    cluster.task_when("1", |task| task["state"] == "cancelled");

    let (input, _writer) = std::io::pipe().unwrap();
    let killed = Running::start(cluster.script("run -i", "cat; touch finished").stdin(input));
    wait_until("it has been submitted", || cluster.neap("status 2").code == Some(0));
    cluster.started("2");
    drop(killed);
    cluster.run("", "sleep 1").ok();
    assert_eq!(cluster.task("2")["state"], "running");
    assert!(!cluster.path("finished").exists());
}

#[test]
fn a_command_passes_its_streams_and_its_end_on() {
    let cluster = up("");
    cluster.started(&cluster.submit("--stdout task.out", UNTIL_GO));
    let exec = |script| Running::start(&mut cluster.script("exec 1", script)).finish();
    assert_eq!(exec("cat; echo out; echo err >&2; exit 3").exits(3, "err\n").stdout, "out\n");
    exec("kill -SEGV $$").exits(139, "SIGSEGV");
    assert_eq!(exec("sleep 1000 >/dev/null 2>&1 & echo left").ok(), "left\n");
    cluster.neap("exec 1 -- no-such-program").exits(127, "no such program is on PATH");
    assert_eq!(cluster.shell("neap exec 1 -- yes | head -n 1").ok(), "y\n");
    assert_fields(&cluster.json("exec 1 -- true"), json!({ "code": 0, "signal": null }));
    assert_eq!(cluster.read("task.out"), "");
}

#[test]
fn a_command_is_hung_up_on_when_its_client_is_told_to_stop() {
    let cluster = up("");
    cluster.started(&cluster.submit("", UNTIL_GO));
    let client = Running::start(&mut cluster.script("exec 1", "echo $$ > pid; exec sleep 1000"));
    let pid = eventually("it has started", || cluster.read("pid").trim().parse().ok());
    signal(client.pid(), Signal::TERM);
    client.finish().exits(143, "");
    wait_until("the command has ended", || !is_alive(pid));
}

#[test]
fn a_command_needs_one_running_task() {
    let cluster = up("");
    cluster.submit("--array 1-3 --max-parallel 2", UNTIL_GO);
    cluster.started("1/1");
    cluster.started("1/2");
    cluster.neap("exec 1 -- true").exits(125, "name one, like 1/1");
    cluster.neap("exec 1/1-2 -- true").exits(125, "takes one task");
    cluster.neap("exec 1/3 -- true").exits(125, "is not running");
    cluster.neap("exec 1/4 -- true").exits(125, "has no task 4");
    cluster.neap("suspend 1/2").ok();
    wait_until("the node refuses", || cluster.neap("exec 1/2 -- true").stderr.contains("is suspended"));
}

#[test]
fn a_task_runs_a_command_in_another_task_of_its_job_on_another_node() {
    let cluster = up("--nodes 2");
    let script = format!(
        r#"[ $NEAP_INDEX = 2 ] && {{ {UNTIL_GO}; exit; }}
        until echo from $NEAP_NODE | neap exec -i $NEAP_JOB/2 -- sh -c 'cat; echo to $NEAP_NODE' 2> /dev/null; do sleep 0.05; done
        touch go"#
    );
    let said = cluster.run("--array 1-2 --cpu 3", &script).ok();
    assert!(["from node-1\nto node-2\n", "from node-2\nto node-1\n"].contains(&said.as_str()), "{said}");
}

#[test]
fn a_command_shares_the_private_folders_of_its_task() {
    if !may_unshare() {
        return;
    }
    let cluster = up("");
    cluster.submit(
        "--private-shm --scratch",
        &format!("echo a > /dev/shm/x; echo b > \"$TMPDIR/y\"; touch ready; {UNTIL_GO}"),
    );
    wait_until("the task has written", || cluster.path("ready").exists());
    cluster.started("1");
    assert_eq!(Running::start(&mut cluster.script("exec 1", "cat /dev/shm/x \"$TMPDIR/y\"")).finish().ok(), "a\nb\n");

    cluster.submit("--private-shm", &format!("exec unshare --user --mount sh -c 'touch moved; {UNTIL_GO}'"));
    wait_until("the task has namespaces of its own", || cluster.path("moved").exists());
    cluster.started("2");
    cluster.neap("exec 2 -- true").exits(125, "a namespace of its own making");
}

#[test]
fn a_command_has_not_ended_until_what_it_left_running_has_closed_its_output() {
    let cluster = up("");
    cluster.started(&cluster.submit("", UNTIL_GO));
    assert_eq!(cluster.shell("neap exec 1 -- sh -c '(sleep 2; echo late) & echo early'").ok(), "early\nlate\n");
}
