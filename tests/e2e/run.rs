use super::*;

#[test]
fn run_passes_on_both_streams_and_the_exit_code() {
    let cluster = up("");
    let ran = cluster.run("--cpu 0.5 --mem 128M", "echo hello; echo oops >&2; exit 3");
    assert_eq!(ran.code, Some(3));
    assert_eq!(ran.stdout, "hello\n");
    assert_eq!(ran.stderr, "oops\n");
    let size = json!({ "cpu_millis": 500, "mem_bytes": 128 << 20, "resources": {} });
    assert_fields(
        &cluster.task("1"),
        json!({ "state": "failed", "reason": "exited", "exit_code": 3, "signal": null, "size": size }),
    );

    cluster.run("", "kill -USR1 $$").exits(138, "SIGUSR1");
    assert_fields(&cluster.task("2"), json!({ "reason": "signalled", "exit_code": null, "signal": libc::SIGUSR1 }));
}

#[test]
fn a_program_that_cannot_be_started_ends_as_it_would_in_a_shell() {
    let cluster = up("");
    cluster.write("plain.txt", "");
    cluster.neap("run -- no-such-program").exits(127, "\"no-such-program\"");
    cluster.neap("run -- ./plain.txt").exits(126, "Permission denied");
    cluster.neap("run --stdout . -- true").exits(125, "Is a directory");
    cluster.neap("run -- ./plain.txt/x").exits(126, "Not a directory");
    assert_fields(&cluster.task("1"), json!({ "state": "failed", "reason": "launch_failed", "pid": null }));
}

#[test]
fn a_start_that_blocks_holds_up_no_other_and_is_not_charged_the_keepers_memory() {
    let cluster = up("--no-cgroups");
    cluster.shell("mkfifo first second").ok();
    let [released, cancelled] =
        ["first", "second"].map(|fifo| cluster.submit(&format!("--mem 1M --stdout {fifo}"), "echo through"));
    let small = cluster.submit("", "sleep 0.5");
    cluster.neap(&format!("wait {small}")).ok();
    assert!(cluster.task(&small)["peak"]["mem_bytes"].as_u64().unwrap() < 5 << 20);
    cluster.neap(&format!("cancel {cancelled}")).ok();
    cluster.task_when(&cancelled, |task| task["state"] == "cancelled");
    assert_eq!(cluster.shell("cat first").ok(), "through\n");
    cluster.neap(&format!("wait {released}")).ok();
}

#[test]
fn a_task_gets_a_clean_environment_with_what_was_asked_for() {
    let cluster = up("");
    let names = |options: &str| {
        let printed = cluster.shell(&format!("SECRET=s LANG=C neap run {options} -- env")).ok();
        printed.lines().map(|line| line.split('=').next().unwrap().to_owned()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(
        names(""),
        "HOME LANG LOGNAME NEAP_ATTEMPT NEAP_CPUS NEAP_INDEX NEAP_JOB NEAP_MEM_MIB NEAP_NODE NEAP_NODE_SOCKET \
         NEAP_SIZE_FILE NEAP_TASK_LOGIN PATH PWD USER"
    );
    assert!(names("--env SECRET").contains("SECRET") && names("--env-all").contains("SECRET"));

    let script = r#"echo "$A $NEAP_JOB $NEAP_INDEX $NEAP_ATTEMPT $NEAP_NODE"; cat "$NEAP_SIZE_FILE" -"#;
    let expected = "x=$(y) 4 0 1 node-1\n{\"cpu_millis\":1000,\"mem_bytes\":268435456,\"resources\":{}}\n";
    assert_eq!(cluster.run("--env A=x=$(y)", script).ok(), expected);
}

#[test]
fn a_task_inherits_no_files_and_no_ignored_signals() {
    let cluster = Cluster::new(NEAP);
    cluster.shell("trap '' HUP QUIT; neap up 7</dev/null").ok();
    assert_eq!(cluster.neap("run -- ls /proc/self/fd").ok(), "0\n1\n2\n3\n");
    let masks = cluster.neap("run -- grep -E Sig(Ign|Blk) /proc/self/status").ok();
    assert!(masks.lines().map(|line| line.ends_with("0000000")).eq([true, true]), "{masks}");
}

#[test]
fn a_task_runs_in_the_submitters_folder_or_the_one_named() {
    let cluster = up("");
    cluster.shell("mkdir sub && echo here > a && echo there > sub/a").ok();
    assert_eq!(cluster.neap("run -- cat a").ok(), "here\n");
    assert_eq!(cluster.neap("run --cwd sub -- cat a").ok(), "there\n");
}

#[test]
fn output_goes_to_the_files_named_and_a_retry_adds_to_them() {
    let cluster = up("");
    cluster.write("out-1-2", "from an earlier run\n");
    let options = "--array 1-2 --retries 1 --stdout out-{job}-{index} --stderr err-{index}.{attempt}";
    let script = "echo out $NEAP_ATTEMPT; echo err $NEAP_ATTEMPT >&2; [ $NEAP_ATTEMPT = 2 ]";
    assert_eq!(cluster.run(options, script).ok(), "");
    assert_eq!(cluster.read("out-1-2"), "out 1\nout 2\n");
    assert_eq!(cluster.read("err-1.2"), "err 2\n");

    cluster.run("--stdout both --stderr both", "echo a; echo b >&2; echo c").ok();
    assert_eq!(cluster.read("both"), "a\nb\nc\n");
}

#[test]
fn each_line_gives_each_task_its_line_however_the_file_was_saved() {
    let cluster = up("");
    let lines = ["plain", "", "two words", "  ", "日本語 $(touch x) 'q' \\n"];
    let utf16 = format!("\u{feff}{}", lines.join("\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [(lines.join("\n") + "\n").into_bytes(), format!("\u{feff}{}", lines.join("\r\n")).into_bytes(), utf16]
    {
        cluster.write("list", saved);
        let printed =
            cluster.run("--each-line list --max-parallel 1", r#"printf '%s:%s|\n' $NEAP_INDEX "$NEAP_LINE""#).ok();
        assert_eq!(printed, format!("1:plain|\n3:two words|\n5:{}|\n", lines[4]));
    }
    assert_eq!(cluster.task("3/3")["line"], "two words");
    assert_eq!(cluster.shell("echo piped | neap run --each-line - -- printenv NEAP_LINE").ok(), "piped\n");
}

#[test]
fn a_list_larger_than_a_message_reaches_every_task() {
    let cluster = up("");
    let lines: Vec<String> = (1..=60).map(|number| format!("{number} {}", "x".repeat(40_000))).collect();
    cluster.write("list", lines.join("\n"));
    cluster.run("--each-line list", r#"[ "${NEAP_LINE%% *}" = $NEAP_INDEX ] && [ ${#NEAP_LINE} -gt 40000 ]"#).ok();
    let listed = cluster.json("status 1");
    assert!(listed["tasks"].as_array().unwrap().iter().map(|task| task["line"].as_str().unwrap()).eq(&lines));
}

#[test]
fn an_array_fails_if_any_task_does_and_says_which() {
    let cluster = up("");
    let ran =
        cluster.run("--array 1-9:2", "printf 'task '; sleep 0.1; echo $NEAP_INDEX; [ $NEAP_INDEX != 7 ] || exit 42");
    let ran = ran.exits(1, "task 1/7 exited with code 42");
    let mut lines: Vec<&str> = ran.stdout.lines().collect();
    lines.sort();
    assert_eq!(lines, ["task 1", "task 3", "task 5", "task 7", "task 9"]);
}

#[test]
fn an_array_shows_a_progress_bar_on_a_terminal() {
    let cluster = up("");
    let command = "neap run --array 1-3 --max-parallel 1 -- sleep 0.5";
    let screen = cluster.shell(&format!("TERM=xterm script -qec 'stty cols 100 rows 24; {command}' /dev/null")).ok();
    assert!(screen.contains("/3 in ") && screen.contains("job 1 succeeded: 3 tasks"), "{screen}");
}

#[test]
fn run_shows_the_output_of_every_attempt() {
    let cluster = up("");
    let ran = cluster.run("--retries 2", "echo attempt $NEAP_ATTEMPT; exit 9").exits(9, "");
    assert_eq!(ran.stdout, "attempt 1\nattempt 2\nattempt 3\n");
}

#[test]
fn at_its_time_limit_a_task_gets_sigterm_and_then_sigkill() {
    let cluster = up("");
    let stubborn = "trap 'echo terminated' TERM; while :; do sleep 0.05; done";
    let ran = cluster.run("--time-limit 2s --stop-timeout 2s", stubborn).exits(137, "time limit");
    assert_eq!(ran.stdout, "terminated\n");

    cluster.run("--time-limit 2s", "trap 'exit 0' TERM; sleep 100 & wait").exits(1, "time limit");
    assert_fields(&cluster.task("2"), json!({ "state": "failed", "reason": "time_limit", "exit_code": 0 }));
}

#[test]
fn a_signal_to_run_cancels_the_job() {
    let cluster = up("");
    for (job, sent, code) in [("1", Signal::INT, 130), ("2", Signal::TERM, 143), ("3", Signal::HUP, 129)] {
        // Under `nohup`, the tests would hand on an ignored hang-up, and neap would respect that.
        let words = ["--default-signal", NEAP, "run", "--", "sh", "-c", "touch $NEAP_JOB; exec sleep 1000"];
        let run = Running::start(cluster.program("env").args(words));
        wait_until("the task runs", || cluster.path(job).exists());
        let task = cluster.started(job);
        signal(run.pid(), sent);
        run.finish().exits(code, "cancelled");
        assert_fields(&cluster.task(job), json!({ "state": "cancelled", "reason": "cancelled" }));
        assert!(!is_alive(task));
    }
}

#[test]
fn run_cancels_the_job_when_its_reader_goes_away() {
    let cluster = up("");
    assert_eq!(cluster.shell("neap run -- yes | head -n 2").ok(), "y\ny\n");
    cluster.neap("wait 1").exits(1, "cancelled");
}

#[test]
fn the_tail_of_a_pipeline_may_outlast_the_first_process_a_little() {
    let cluster = up("");
    assert_eq!(cluster.run("--stderr /dev/stdout", "(sleep 0.1; echo late >&2) &").ok(), "late\n");
}

#[test]
fn a_worker_behind_a_shell_gets_the_stop_timeout_to_clean_up() {
    let cluster = up("");
    cluster.write("worker", "trap 'sleep 2; touch cleaned; exit' TERM; touch ready; while :; do sleep 0.05; done");
    cluster.submit("--stop-timeout 60s", "sh worker; true");
    wait_until("the worker runs", || cluster.path("ready").exists());
    cluster.neap("cancel 1").ok();
    cluster.neap("wait 1").exits(1, "cancelled");
    assert!(cluster.path("cleaned").exists());
}
