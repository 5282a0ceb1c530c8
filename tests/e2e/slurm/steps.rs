//! `srun`, on one node and on several.

use super::*;

#[test]
fn each_task_runs_in_the_member_on_its_node_and_can_reach_the_cluster() {
    let cluster = with_commands(up("--nodes 2"));
    let task = "echo $SLURM_PROCID $SLURMD_NODENAME $NEAP_NODE $NEAP_INDEX $(squeue -h -o %D)";
    let output = batch(&cluster, "-N 2 --ntasks-per-node 2", &format!("srun sh -c '{task}'"));
    let [first, second] = ["1/0", "1/1"].map(|member| cluster.task(member)["node"].as_str().unwrap().to_owned());
    let line = |task: u32, node: &str| format!("{task} {node} {node} {} 2", task / 2);
    assert_eq!(sorted(&output), [line(0, &first), line(1, &first), line(2, &second), line(3, &second)]);
}

#[test]
fn large_input_reaches_every_node_and_large_output_comes_back_in_whole_lines() {
    let cluster = with_commands(up("--nodes 2"));
    let output = slurm(&cluster, "seq 200000 | srun -N 2 -n 4 --label cat").ok();
    for task in 0..4 {
        let label = format!("{task}: ");
        let numbers =
            output.lines().filter_map(|line| line.strip_prefix(&label)).map(|line| line.parse::<u32>().unwrap());
        assert!(numbers.eq(1..=200_000), "task {task}");
    }
}

#[test]
fn steps_wait_for_cpus_and_each_gets_a_gpu_of_its_own() {
    let cluster = with_commands(up(""));
    cluster.neap("node set node-1 --resource gpu=2").ok();
    // `mkdir` fails if another step has the same device.
    let task = "mkdir gpu-$CUDA_VISIBLE_DEVICES && sleep 0.2 && rmdir gpu-$CUDA_VISIBLE_DEVICES && echo done";
    let script = format!("for _ in {{1..6}}; do srun -Q -n 1 --gres gpu:1 sh -c '{task}' & done; wait");
    assert_eq!(batch(&cluster, "-n 4 --gres gpu:2", &script), "done\n".repeat(6));

    let script = "for _ in {1..4}; do srun -Q sh -c 'mkdir cpu && sleep 0.2 && rmdir cpu && echo done' & done; wait";
    assert_eq!(batch(&cluster, "-n 1", script), "done\n".repeat(4));
}

#[test]
fn a_cancel_reaches_each_task_once_and_leaves_it_time_to_clean_up() {
    let cluster = with_commands(up("--nodes 2"));
    let task = "trap 'echo stopped; left=10' TERM; touch ready-$SLURM_PROCID; left=100000
        while [ $((left -= 1)) -gt 0 ]; do sleep 0.05; done 2>/dev/null; echo cleaned up";
    cluster.write("task.sh", task);
    slurm(&cluster, "sbatch -N 2 -o out --wrap 'srun sh task.sh; true'").ok();
    wait_until("both tasks run", || cluster.path("ready-0").exists() && cluster.path("ready-1").exists());
    slurm(&cluster, "scancel 1").ok();
    cluster.neap("wait 1").exits(1, "cancelled");
    assert_eq!(sorted(&cluster.read("out")), ["cleaned up", "cleaned up", "stopped", "stopped"]);
}

#[test]
fn a_step_fails_and_does_not_hang_when_the_agent_on_another_node_is_killed() {
    let cluster = with_commands(up("--nodes 2"));
    let task = "if [ $SLURM_PROCID = 1 ]; then kill -9 $PPID; fi; sleep 1000";
    let ran = slurm(&cluster, &format!("srun -N 2 sh -c '{task}'")).exits(143, "its tasks were killed");
    assert_eq!(cluster.json("status 1")["state"], "failed", "{ran:?}");
}

#[test]
fn an_srun_that_is_interrupted_or_loses_its_reader_leaves_no_job() {
    let cluster = with_commands(up(""));
    let srun = Running::start(&mut shell_command(&cluster, "exec srun sh -c 'touch started; sleep 1000'"));
    wait_until("its task runs", || cluster.path("started").exists());
    signal(srun.pid(), Signal::INT);
    srun.finish().exits(130, "");
    cluster.neap("wait 1").exits(1, "cancelled");

    assert_eq!(slurm(&cluster, "srun -n 2 yes | head -n 1").ok(), "y\n");
    cluster.neap("wait 2").exits(1, "");
}

#[test]
fn a_shell_on_a_terminal_has_job_control_and_can_run_steps() {
    let cluster = with_commands(up(""));
    let line = "PS1='ready> ' HISTFILE=/dev/null exec srun -n 2 --pty bash --norc";
    let mut terminal = Terminal::start(shell_command(&cluster, line));
    terminal.see("ready> ");
    wait_until("keys go to the task", || terminal.passes_signal_keys_on());
    terminal.press("stty size; sh -c 'echo wait$((1 + 1)); exec sleep 1000'\r");
    terminal.see("30 100");
    terminal.see("wait2");
    terminal.press("\x03");
    terminal.see("ready> ");
    terminal.press("srun -n 2 --label printenv SLURM_JOB_ID </dev/null | sort; exit 7\r");
    terminal.see("0: 1\r\n1: 1");
    assert_eq!(terminal.wait().code(), Some(7));
    assert!(terminal.is_cooked());
}

#[test]
fn a_step_can_be_added_to_a_running_job_from_outside() {
    let cluster = with_commands(up(""));
    slurm(&cluster, &format!("sbatch --wrap 'touch started; srun sh -c \"{UNTIL_GO}\"'")).ok();
    wait_until("it runs", || cluster.path("started").exists());
    assert_eq!(slurm(&cluster, "srun --jobid 1 --overlap printenv SLURM_JOB_ID").ok(), "1\n");
    slurm(&cluster, "srun --jobid 9 true").exits(1, "job 9 does not exist");
}

#[test]
fn sacct_has_no_line_for_a_scripts_step_and_does_not_answer_with_the_jobs() {
    let cluster = with_commands(up(""));
    batch(&cluster, "", "srun false; true");
    assert_eq!(slurm(&cluster, "sacct -n -P -j 1 -o JobID,State").ok(), "1|COMPLETED\n1.batch|COMPLETED\n");
    assert_eq!(slurm(&cluster, "sacct -n -P -j 1.0 -o JobID,State").ok(), "");
}

#[test]
fn a_signal_reaches_a_task_once_whether_it_is_sent_to_srun_or_to_every_process() {
    let cluster = with_commands(up(""));
    cluster.write("task.sh", format!("trap 'echo USR1' USR1; trap 'echo USR2' USR2; touch ready; {UNTIL_GO}"));
    // `srun` leads a session of its own here, as under many tools.
    cluster.write(
        "job.sh",
        "#!/bin/sh\ntrap : USR1; setsid srun sh task.sh 2>/dev/null & echo $! > srun.pid; until wait; do :; done",
    );
    slurm(&cluster, "sbatch -o out job.sh").ok();
    wait_until("the task has its traps", || cluster.path("ready").exists());
    slurm(&cluster, "scancel --full --signal USR1 1").ok();
    wait_until("the task has had the first", || cluster.read("out").contains("USR1"));
    slurm(&cluster, "kill -USR2 $(cat srun.pid)").ok();
    wait_until("the task has had the second", || cluster.read("out").contains("USR2"));
    assert_eq!(cluster.read("out"), "USR1\nUSR2\n");
}

#[test]
fn a_step_whose_output_is_blocked_can_be_cancelled_without_its_job() {
    let cluster = with_commands(up(""));
    let step = "srun sh -c 'echo $$ > task-$SLURM_PROCID; exec yes' | sleep 1000";
    cluster.write("job.sh", format!("#!/bin/sh\n{step}\n"));
    slurm(&cluster, "sbatch -n 2 job.sh").ok();
    let task: u32 = eventually("the task runs", || cluster.read("task-1").trim().parse().ok());
    wait_until("the pipes are full", || {
        std::fs::read_to_string(format!("/proc/{task}/stat")).is_ok_and(|stat| stat.contains("(yes) S"))
    });
    slurm(&cluster, "scancel --full 1.0").ok();
    wait_until("the task has gone", || !is_alive(task));
    assert_eq!(cluster.json("status 1")["state"], "running");
}

#[test]
fn srun_leaves_the_commands_own_words_alone_and_runs_nothing_that_it_cannot_honour() {
    let cluster = with_commands(up(""));
    assert_eq!(slurm(&cluster, "srun -n 1 -K1 echo -K1 -- --help").ok(), "-K1 -- --help\n");
    slurm(&cluster, "srun -n 1 echo a : -n 1 echo b").exits(1, "a heterogeneous job is not supported");
    slurm(&cluster, "srun -n 2 --input 5 cat").exits(1, "no task 5");
    assert_eq!(batch(&cluster, "", "srun --test-only echo ran"), "");
}
