//! Commands inside a task, and suspension.

use super::*;
use crate::keeper::hand_over;

with_each_isolation!(
    a_command_has_the_folder_environment_and_limit_of_its_task_and_ends_with_it,
    a_suspended_task_stands_still_with_its_memory_through_a_handover
);

fn a_command_has_the_folder_environment_and_limit_of_its_task_and_ends_with_it(cluster: &Cluster) {
    fs::create_dir(cluster.path("folder")).unwrap();
    let pid = cluster.started(&cluster.submit("--mem 100M --cwd folder --env COLOUR=red", "exec sleep 1000"));
    let exec = |script: &str| Running::start(&mut cluster.script("exec 1", script));
    let said = exec("basename \"$PWD\"; echo $COLOUR $NEAP_JOB; cat /proc/self/cgroup").finish().ok();
    assert_eq!(said, format!("folder\nred 1\n{}", fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap()));

    exec(&format!("{{ {}; }} > /dev/null 2>&1 & echo $! > orphan", hold(40))).finish().ok();
    cluster.task_when("1", |task| mib(&task["use"]) >= 40);
    exec(&hold(100)).finish().exits(137, "SIGKILL");
    cluster.task_when("1", |task| task["reason"] == "oom");
    assert!(!is_alive(cluster.read("folder/orphan").trim().parse().unwrap()));
}

fn a_suspended_task_stands_still_with_its_memory_through_a_handover(cluster: &Cluster) {
    let script = format!("{} & (while :; do echo >> ticks; sleep 0.02; done) & {UNTIL_GO}", hold(40));
    let job = cluster.submit("", &script);
    cluster.task_when(&job, |task| mib(&task["use"]) >= 40);
    let ticks_while_another_task_runs = || {
        let before = cluster.read("ticks").len();
        cluster.run("", "sleep 1").ok();
        cluster.read("ticks").len() - before
    };
    cluster.neap("suspend 1").ok();
    wait_until("it stands still", || ticks_while_another_task_runs() == 0);
    hand_over(cluster);
    cluster.write("go", "");
    assert_eq!(ticks_while_another_task_runs(), 0);
    let task = cluster.task(&job);
    assert!(task["suspended"] == true && mib(&task["use"]) >= 40, "{task}");

    cluster.neap("continue 1").ok();
    cluster.neap("wait 1").ok();
}
