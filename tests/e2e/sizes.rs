//! What is learnt about sizes, what a task is told of its own, and what is advised afterwards.

use super::*;
use crate::isolation::mib;

const USE_100M: &str = "dd if=/dev/zero of=/dev/null bs=100M count=1 2>/dev/null";
/// It fails, and so teaches its kind nothing.
const PRINT_SIZE: &str = "echo $NEAP_MEM_MIB; false";

fn first_mib(cluster: &Cluster, options: &str) -> u64 {
    cluster.run(options, PRINT_SIZE).stdout.trim().parse().unwrap()
}

#[test]
fn a_kind_s_size_is_learnt_shown_kept_through_a_restart_and_forgotten() {
    let cluster = up("");
    assert!(cluster.neap("sizes").ok().contains("no sizes yet"));
    cluster.run("--kind align/big", USE_100M).ok();
    cluster.neap("down").ok();
    cluster.neap("up").ok();

    let learnt = first_mib(&cluster, "--kind align/big");
    assert!((110..140).contains(&learnt), "{learnt}");
    assert_eq!(first_mib(&cluster, "--kind align/big --mem 256M.."), 256);
    assert_eq!(first_mib(&cluster, "--kind other"), 256);
    let listed = cluster.json("sizes")["kinds"].take();
    assert_fields(&listed[0], json!({"kind": "align/big", "tasks": 1, "start_bytes": learnt << 20}));
    assert!(cluster.neap("status 1").ok().contains("kind: align/big"));

    cluster.neap("sizes forget align/big").ok();
    assert_eq!(first_mib(&cluster, "--kind align/big"), 256);
    cluster.neap("sizes forget align/big").exits(1, "`neap sizes` lists them");
    cluster.neap("submit --kind= -- true").exits(2, "1 to 200 bytes");
}

#[test]
fn a_task_is_told_its_size_and_thread_counts_follow_a_stated_cpu() {
    let cluster = up("");
    let told = |options: &str| {
        let script = "echo $NEAP_CPUS,$NEAP_MEM_MIB,$NEAP_MEM_LIMIT_MIB,$OMP_NUM_THREADS,$OPENBLAS_NUM_THREADS,$GOMAXPROCS; false";
        cluster.run(options, script).stdout.trim().to_owned()
    };
    assert_eq!(told(""), "1,256,,,,");
    assert_eq!(told("--cpu 1 --mem 100M"), "1,100,100,1,1,1");
    assert_eq!(told("--cpu 0.5..2.5 --mem 64M..1G"), "3,64,1024,3,3,3");
    assert_eq!(told("--cpu 2 --env OMP_NUM_THREADS=7"), "2,256,,7,,2");

    let nested = cluster.run("--cpu 1", "neap run --cpu 2 --env-all -- printenv OMP_NUM_THREADS");
    assert_eq!(nested.ok(), "2\n");
}

#[test]
fn a_task_that_has_long_been_asleep_grows_when_it_wakes() {
    let cluster = up("");
    let job = cluster.submit("--mem 32M..1G", "sleep 3; dd if=/dev/zero bs=200M count=1 | sleep 1000");
    let task = cluster.task_when(&format!("{job}/0"), |task| mib(&task["size"]) > 200);
    assert_fields(&task, json!({"state": "running", "attempt": 1}));
}

#[test]
fn advice_keeps_the_limit_and_none_comes_from_a_failure() {
    let cluster = up("");
    cluster.run("--mem 1G", USE_100M).ok();
    let enough = mib(&cluster.json("status 1")["enough"]);
    assert!(cluster.neap("why 1").ok().contains(&format!("--mem {enough}M..1G would have been enough")));

    assert_eq!(cluster.run("--mem 1G", &format!("{USE_100M}; exit 3")).code, Some(3));
    assert_eq!(cluster.json("status 2")["enough"], Value::Null);
    assert!(!cluster.neap("why 2").ok().contains("enough"));
}

#[test]
fn a_task_that_had_to_wait_for_the_cpu_is_advised_a_whole_one() {
    let cluster = up("");
    let job = cluster.submit("--cpu 0.2 --cpu-cap", "until [ -e go ]; do :; done");
    cluster.task_when(&job, |task| task["peak"]["cpu_millis"].as_u64() >= Some(800));
    cluster.write("go", "");
    let advised = cluster.json("wait 1")["jobs"][0]["enough"]["cpu_millis"].as_u64().unwrap();
    assert!((800..=1100).contains(&advised), "{advised}");
}

#[test]
fn a_workflow_is_replayed_as_requested_and_as_neap_would_size_it() {
    let cluster = Cluster::new(NEAP);
    let rows = "ALIGN (s)\tCOMPLETED\t1m 40s\t2\t12 GB\t1.5 GB\r\n".repeat(8);
    cluster.write("trace.txt", format!("name\tstatus\trealtime\tcpus\tmemory\tpeak_rss\r\n{rows}"));
    let report = cluster.json("simulate --workflow trace.txt --cpu 4 --mem 16G");
    let seconds = |run: &str| report[run]["seconds"].as_f64().unwrap() as u64;
    assert_eq!(seconds("as_requested"), 800);
    assert_eq!(seconds("sized"), 400);
    assert_eq!(report["sized"]["restarts"], 0);
    assert_eq!(cluster.read("simulation.svg").matches("<polygon").count(), 4);

    cluster.neap("simulate --workflow trace.txt --cpu 4 --mem 8G").exits(0, "more than the node has: 8");
    cluster.neap("simulate --workflow trace.txt --cpu 4 --mem 1G").exits(1, "used 1.5G, so it cannot run on 1G");
    cluster.neap("simulate --workflow trace.txt").exits(2, "--cpu 64 --mem 128G");
    cluster.neap("simulate --workflow trace.txt --cpu 4 --mem 8G --admit 0.5").exits(2, "cannot be used with");
}
