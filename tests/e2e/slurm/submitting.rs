//! What becomes of a job's options in neap.

use super::*;

const MIB: u64 = 1 << 20;

#[test]
fn memory_is_a_promised_top_unless_the_site_wants_fixed_sizes() {
    let cluster = with_commands(up(""));
    slurm(&cluster, &format!("for _ in 1 2 3; do sbatch --mem 1500M --wrap '{UNTIL_GO}'; done")).ok();
    for job in ["1", "2", "3"] {
        cluster.started(job);
    }
    assert_eq!(cluster.json("status 1")["size"]["max_mem_bytes"], 1500 * MIB);
    slurm(&cluster, "scancel --me").ok();

    // Only a promised top has to be within reach.
    cluster.neap("submit --service --mem 1G -- sleep 1000").ok();
    cluster.started("4");
    slurm(&cluster, "sbatch --mem 1500M --wrap true").exits(0, "the top of this job's range");

    slurm(&cluster, "NEAP_SLURM_SIZES=fixed sbatch --hold --mem-per-cpu 100 -c 2 --wrap true").ok();
    assert_fields(&cluster.json("status 6")["size"], json!({ "mem_bytes": 200 * MIB, "max_mem_bytes": null }));
    slurm(&cluster, "NEAP_SLURM_SIZES=fix sbatch --wrap true").exits(1, "set it to fixed or elastic");
}

#[test]
fn an_interrupted_job_is_pending_again_unless_it_has_no_requeue() {
    let cluster = with_commands(up(""));
    let script = format!("echo \"restarts: $SLURM_RESTART_COUNT\"; {UNTIL_GO}");
    slurm(&cluster, &format!("sbatch --mem 1G --wrap '{script}'; sbatch --no-requeue --wrap '{script}'")).ok();
    cluster.started("1");
    cluster.started("2");
    cluster.neap("node drain node-1 --grace 0").ok();
    let states = || slurm(&cluster, "sacct -X -n -P -o JobID,State").ok();
    wait_until("both have been stopped", || states() == "1|PENDING\n2|PREEMPTED\n");

    cluster.write("go", "");
    cluster.neap("node resume node-1").ok();
    cluster.neap("wait 1").ok();
    assert_eq!(cluster.read("slurm-1.out"), "restarts: 1\n");
}

#[test]
fn a_script_from_another_site_runs_with_warnings() {
    let cluster = with_commands(up(""));
    cluster.neap("node set node-1 --resource gpu=2").ok();
    let options =
        ["-p gpu_long", "-A proj-17", "--qos=high", "-C skylake", "--gres=gpu:A100_80GB:2", "--mail-type=END"];
    let lines: String = options.iter().map(|option| format!("#SBATCH {option}\n")).collect();
    cluster.write("job.sh", format!("#!/bin/sh\n{lines}echo $CUDA_VISIBLE_DEVICES\n"));
    let ran = slurm(&cluster, "sbatch --wait job.sh").exits(0, "");
    for ignored in
        ["--partition gpu_long", "--account proj-17", "--qos", "--constraint skylake", "A100_80GB", "--mail-type"]
    {
        assert!(ran.stderr.contains(&format!("{ignored} is ignored")), "{ignored}: {}", ran.stderr);
    }
    assert_eq!(cluster.read("slurm-1.out"), "0,1\n");
}

#[test]
fn a_partition_or_an_account_chooses_a_queue_and_a_constraint_a_label() {
    let cluster = with_commands(up("--nodes 2"));
    cluster.neap("queue set lab.vision").ok();
    cluster.neap("node set node-2 --label disk=ssd").ok();
    let cases = [
        ("-p lab", "lab"),
        ("-p other -A lab", "lab"),
        ("-p default -A lab", "lab"),
        ("-p lab -A lab.vision", "lab.vision"),
    ];
    for (options, queue) in cases {
        assert_eq!(batch(&cluster, options, "echo $SLURM_JOB_PARTITION").trim(), queue, "{options}");
    }
    assert_eq!(batch(&cluster, "-C ssd", "echo $SLURMD_NODENAME"), "node-2\n");
    assert_eq!(batch(&cluster, "--exclude node-1", "echo $SLURMD_NODENAME"), "node-2\n");
    let accounts = slurm(&cluster, "sacctmgr -n -s list user $(id -un) format=account%256").ok();
    assert_eq!(sorted(&accounts), ["default", "lab", "lab.vision"]);
}

#[test]
fn what_neap_cannot_honour_is_refused_by_name() {
    let cluster = with_commands(up("--nodes 3"));
    slurm(&cluster, "sbatch --hold --array 1-2 --wrap true").ok();
    for (options, name) in [
        ("--deadline 23:00", "--deadline"),
        ("--container /image", "--container"),
        ("--dependency after:1", "--dependency after"),
        ("--dependency 'afterok:1?afterany:1'", "--dependency with ?"),
        ("--dependency afterok:1_2", "--dependency on one task of an array"),
        ("--array 1-2 --nodes 2", "--array with several nodes"),
    ] {
        slurm(&cluster, &format!("sbatch {options} --wrap true")).exits(1, &format!("{name} is not supported"));
    }
    assert_eq!(cluster.json("ps --all")["jobs"].as_array().unwrap().len(), 1);
}

#[test]
fn a_name_stays_text_whatever_neap_would_take_it_for() {
    let cluster = with_commands(up(""));
    for name in ["123", "self", "runs/a *", "$(touch hacked)"] {
        let id = slurm(&cluster, &format!("sbatch --parsable --hold -J '{name}' --wrap true")).ok();
        let listed = slurm(&cluster, &format!("squeue -h --name '{name}' -o '%j %i'")).ok();
        assert_eq!(listed, format!("{name} {id}"));
    }
    assert!(!cluster.path("hacked").exists());
}

#[test]
fn a_script_may_be_large_and_need_not_be_utf8_and_shell_functions_go_along() {
    let cluster = with_commands(up(""));
    let comment = [&b"# caf\xe9 "[..], &[b'.'; 1 << 20], b"\n"].concat();
    cluster.write("job.sh", [&b"#!/bin/bash\n"[..], &comment, b"#SBATCH -o out\nmodule load gcc\n"].concat());
    slurm(&cluster, r#"bash -c 'module() { echo "module $*"; }; export -f module; sbatch --wait job.sh'"#).ok();
    assert_eq!(cluster.read("out"), "module load gcc\n");
    slurm(&cluster, "(echo '#!/bin/sh'; yes) | sbatch").exits(1, "a script is limited to 4M");
}

#[test]
fn a_job_that_is_submitted_from_a_job_gets_variables_of_its_own() {
    let cluster = with_commands(up(""));
    let inner = "echo [$SLURM_ARRAY_TASK_ID] [$SLURM_CPUS_PER_TASK] $OMP_NUM_THREADS $SLURM_JOB_ID";
    batch(&cluster, "--array 7 -c 2", &format!("sbatch --wait -o inner --wrap '{inner}'"));
    assert_eq!(cluster.read("inner"), "[] [] 1 2\n");
}

#[test]
fn the_last_task_of_an_array_has_the_arrays_own_id() {
    let cluster = with_commands(up(""));
    slurm(&cluster, "sbatch --wait --array 1-2 --wrap true").ok();
    assert_eq!(slurm(&cluster, "sacct -X -n -P -o JobID,JobIDRaw").ok(), "1_1|10000000001\n1_2|1\n");
}

#[test]
fn a_script_that_requeues_itself_at_its_signal_is_stopped_at_once_and_not_signalled_again() {
    let cluster = with_commands(up(""));
    let trap = "trap 'echo saved; scontrol requeue $SLURM_JOB_ID' USR1";
    let lines = format!("{trap}; [ -z $SLURM_RESTART_COUNT ] || exit 0; kill -USR1 $$; while :; do sleep 0.05; done");
    assert_eq!(batch(&cluster, "--open-mode append --time 10 --signal B:USR1@120", &lines).matches("saved").count(), 1);
}

#[test]
fn a_script_that_fails_after_its_signal_has_failed_and_not_timed_out() {
    let cluster = with_commands(up(""));
    let script = r#"trap "exit 3" USR1; while :; do sleep 0.05; done"#;
    slurm(&cluster, &format!("sbatch --wrap '{script}' --time 10 --signal B:USR1@300")).ok();
    let pid = cluster.started("1");
    let catches_usr1 = |status: procfs::process::Status| status.sigcgt & (1 << (libc::SIGUSR1 - 1)) != 0;
    let status = || procfs::process::Process::new(pid as i32).and_then(|script| script.status());
    wait_until("it has its trap", || status().is_ok_and(catches_usr1));
    slurm(&cluster, "scontrol update JobId=1 TimeLimit=-4:00").ok();
    assert_eq!(cluster.json("status 1")["time_limit_ms"], 360_000);
    cluster.neap("update 1 --time-limit 301s").ok();
    cluster.neap("wait 1").exits(1, "");
    assert_eq!(slurm(&cluster, "sacct -X -n -P -o State,ExitCode").ok(), "FAILED|3:0\n");
}

#[test]
fn an_empty_argument_does_not_make_scancel_take_all_jobs() {
    let cluster = with_commands(up(""));
    slurm(&cluster, "sbatch --hold --wrap true").ok();
    slurm(&cluster, "scancel --me ''").exits(1, "Invalid job id");
    slurm(&cluster, "scancel --me --nodelist ''").exits(1, "names no node");
    assert_eq!(cluster.json("status 1")["state"], "pending");
}

#[test]
fn a_job_keeps_to_its_listed_nodes_and_off_its_excluded_ones() {
    let cluster = with_commands(up("--nodes 3"));
    cluster.neap("node drain node-1").ok();
    slurm(&cluster, &format!("sbatch --hold --array 1-3 -c 4 --exclude node-1 --wrap '{UNTIL_GO}'")).ok();
    cluster.neap("node resume node-1").ok();
    slurm(&cluster, "scontrol release 1").ok();
    let listing = || slurm(&cluster, "squeue -h -o '%R'").ok();
    wait_until("the third task waits beside an empty node", || {
        sorted(&listing()) == ["(Resources)", "node-2", "node-3"]
    });
    assert_eq!(slurm(&cluster, "srun printenv SLURMD_NODENAME").ok(), "node-1\n");
    cluster.write("go", "");

    let nodes = batch(&cluster, "--nodelist node-1,node-3", "srun printenv SLURMD_NODENAME");
    assert_eq!(sorted(&nodes), ["node-1", "node-3"]);
}

#[test]
fn a_token_request_of_memory_is_no_limit() {
    let cluster = with_commands(up(""));
    let script = "dd if=/dev/zero of=/dev/null bs=50M count=1";
    slurm(&cluster, &format!("sbatch --wait --mem 1 --chdir= --wrap '{script}'")).exits(0, "1M of memory is ignored");
}
