//! These also run on a cgroup v2 kernel, under `tests/cgroup2/run.sh`. They may use only what busybox has.

use std::{env, fs, io::Write, os::unix::process::CommandExt, path::PathBuf};

use neap_harness::Enclosure;
use neap_keeper::isolation::{Controllers, Home};

use super::*;

/// Written past the test runner's capture, so that it is seen. In CI nothing may be skipped.
pub fn skip(why: &str) {
    assert!(env::var_os("CI").is_none(), "cannot run here: {why}");
    _ = writeln!(std::io::stderr(), "\nSKIPPED {}: {why}", std::thread::current().name().unwrap());
}

pub fn with_cgroups() -> Option<Cluster> {
    let cluster = up("");
    let isolation = cluster.json("nodes")["nodes"][0]["isolation"].take();
    env::var("NEAP_TEST_ISOLATION").inspect(|expected| assert_eq!(isolation, **expected)).ok();
    if isolation == "none" {
        skip("there is no writable cgroup");
        return None;
    }
    Some(cluster)
}

/// Makes two tests of one: with cgroups, and with process trees.
macro_rules! with_each_isolation {
    ($($name:ident),*) => {
        mod in_cgroups {
            $(#[test] fn $name() { super::with_cgroups().inspect(super::$name); })*
        }
        mod in_process_trees {
            $(#[test] fn $name() { super::$name(&super::up("--no-cgroups")); })*
        }
    };
}

mod controls;
mod elastic;
mod handover;
mod harvest;
mod neighbours;
mod resize;

with_each_isolation!(
    a_task_past_its_memory_limit_ends_whole_as_oom,
    use_and_peak_are_measured,
    page_cache_is_not_use,
    with_yield_on_tasks_go_last,
    a_killed_keeper_is_replaced_and_leaves_nothing_behind,
    nothing_remains_of_a_task_after_a_cancel,
    nothing_remains_of_a_task_after_its_first_process_exits
);

/// Holds this much anonymous memory, blocked on a pipe that nobody reads.
pub fn hold(mib: u32) -> String {
    format!("dd if=/dev/zero bs={mib}M count=1 iflag=fullblock 2>/dev/null | sleep 1000")
}

/// The same, until the test creates the file `go`.
fn hold_until_go(mib: u32) -> String {
    hold(mib).replace("sleep 1000", UNTIL_GO)
}

fn has_page_cache(cluster: &Cluster) -> bool {
    let in_memory = rustix::fs::statfs(cluster.root()).unwrap().f_type == 0x0102_1994;
    in_memory.then(|| skip("the temporary folder is in memory")).is_none()
}

pub fn mib(amount: &Value) -> u64 {
    amount["mem_bytes"].as_u64().unwrap_or(0) >> 20
}

fn a_task_past_its_memory_limit_ends_whole_as_oom(cluster: &Cluster) {
    let bystander = cluster.started(&cluster.submit("--mem 64M", &hold(32)));
    cluster.run("--mem 32M", &hold(100)).exits(137, "out of memory");
    assert_fields(&cluster.task("2"), json!({"state": "failed", "reason": "oom"}));
    assert!(is_alive(bystander));

    cluster.run("--mem 32M", "kill -9 $$").exits(137, "SIGKILL");
    assert_eq!(cluster.task("3")["reason"], "signalled");
}

#[test]
fn the_script_of_sbatch_outlives_an_oom_kill_and_its_job_still_ends_as_out_of_memory() {
    let Some(cluster) = with_cgroups().map(slurm::with_commands) else { return };
    // The sleep is longer than the keeper takes to notice.
    let script = "dd if=/dev/zero of=/dev/null bs=200M count=1 iflag=fullblock; code=$?; sleep 1; echo $code > code";
    slurm::slurm(&cluster, &format!("sbatch --wait --mem 64M --wrap '{script}'")).exits(253, "");
    assert_eq!(cluster.read("code"), "137\n");
    assert_eq!(slurm::slurm(&cluster, "sacct -X -n -P -o State,ExitCode").ok(), "OUT_OF_MEMORY|0:125\n");
}

#[test]
fn without_cgroups_a_job_of_sbatch_is_killed_whole_at_its_memory_limit() {
    let cluster = slurm::with_commands(up("--no-cgroups"));
    slurm::slurm(&cluster, &format!("sbatch --wait --mem 64M --wrap '{}'", hold(200))).exits(253, "");
}

fn use_and_peak_are_measured(cluster: &Cluster) {
    let job = cluster.submit("", &format!("{} & while :; do :; done", hold(64)));
    cluster
        .task_when(&job, |task| (64..90).contains(&mib(&task["use"])) && task["use"]["cpu_millis"].as_u64() > Some(50));
    assert!(mib(&cluster.json("nodes")["nodes"][0]["use"]) >= 64);
    cluster.neap("cancel 1").ok();
    let ended = cluster.task_when(&job, |task| task["state"] == "cancelled");
    assert!((64..90).contains(&mib(&ended["peak"])) && ended["use"].is_null(), "{ended}");

    // A short spike is seen only if it is larger than the keeper, of which a debug build takes about 50 MiB.
    cluster.run("", "dd if=/dev/zero of=/dev/null bs=120M count=1").ok();
    let spiked = cluster.task("2");
    assert!((119..140).contains(&mib(&spiked["peak"])), "{spiked}");
}

fn page_cache_is_not_use(cluster: &Cluster) {
    if !has_page_cache(cluster) {
        return;
    }
    // Below the keeper's own size, cache cannot be told from a short spike. A debug keeper takes over 40M.
    let job =
        cluster.submit("--mem 96M", "dd if=/dev/zero of=big bs=1M count=192 conv=fsync; cat big >/dev/null; sleep 1");
    cluster.neap(&format!("wait {job}")).ok();
    // Also less than the keeper's size, which the kernel counts for each process that it starts.
    let task = cluster.task(&job);
    assert!(mib(&task["peak"]) < 10, "{task}");
}

/// Leaves an orphan in a session of its own, which ignores SIGTERM and holds standard output open.
const ESCAPE: &str = r#"(setsid sh -c 'trap "" TERM; echo $$ > escaped; while :; do sleep 1; done' &)"#;

fn escaped(cluster: &Cluster) -> u32 {
    eventually("the orphan runs", || cluster.read("escaped").trim().parse().ok())
}

fn nothing_remains_of_a_task_after_a_cancel(cluster: &Cluster) {
    let job = cluster.submit("--stop-timeout 500ms", &format!("trap '' TERM; {ESCAPE}; sleep 1000"));
    let processes = [escaped(cluster), cluster.started(&job)];
    cluster.neap("cancel 1").ok();
    cluster.neap("wait 1").exits(1, "cancelled");
    assert_eq!(processes.map(is_alive), [false, false]);
    assert_fields(&cluster.task(&job), json!({"reason": "cancelled", "signal": 9}));
}

fn nothing_remains_of_a_task_after_its_first_process_exits(cluster: &Cluster) {
    let run = Running::start(&mut cluster.script("run", &format!("{ESCAPE}; {UNTIL_GO}; echo done")));
    let orphan = escaped(cluster);
    cluster.run("", "true").ok();
    assert!(is_alive(orphan), "another task's end killed it");
    cluster.write("go", "");
    assert_eq!(run.finish().ok(), "done\n");
    assert!(!is_alive(orphan));
}

fn groups_of(cluster: &Cluster, container: u32) -> Vec<PathBuf> {
    cluster.top_groups("node-1").iter().map(|top| top.join(format!("container-{container}"))).collect()
}

fn setting(groups: &[PathBuf], names: [&str; 2]) -> String {
    let files = groups.iter().flat_map(|group| names.map(|name| group.join(name)));
    files.filter_map(|file| fs::read_to_string(file).ok()).next().unwrap().trim().into()
}

fn memory_limit(cluster: &Cluster, container: u32) -> u64 {
    setting(&groups_of(cluster, container), ["memory.max", "memory.limit_in_bytes"]).parse().unwrap()
}

#[test]
fn a_group_passes_on_only_from_a_task_that_left_nothing_in_it() {
    let Some(cluster) = with_cgroups() else { return };
    let groups = |script: &str| {
        let script = format!("{script}; grep -m 1 -o 'container-[0-9]*' /proc/self/cgroup >> groups");
        cluster.write("groups", "");
        cluster.run("--array 1-10 --max-parallel 1 --mem 64M", &script).ok();
        cluster.read("groups").lines().collect::<std::collections::BTreeSet<_>>().len()
    };
    assert!(groups("true") < 10);
    let shared = tempfile::tempdir_in("/dev/shm").unwrap();
    assert_eq!(groups(&format!("head -c 3000000 /dev/zero > {}/$NEAP_INDEX", shared.path().display())), 10);
}

#[test]
fn the_kernel_is_given_the_size_and_the_groups_are_removed_afterwards() {
    let Some(cluster) = with_cgroups() else { return };
    let pid = cluster.started(&cluster.submit("--cpu 0.5 --mem 100M --cpu-cap", "exec sleep 1000"));
    cluster.started(&cluster.submit("--cpu 2", "exec sleep 1000"));
    let capped = groups_of(&cluster, 1);
    let shared = groups_of(&cluster, 2);

    assert_eq!(setting(&capped, ["cgroup.procs"; 2]), pid.to_string());
    assert_eq!(memory_limit(&cluster, 1), 100 << 20);
    let [small, large] =
        [&capped, &shared].map(|groups| setting(groups, ["cpu.weight", "cpu.shares"]).parse::<u32>().unwrap());
    assert_eq!(4 * small, large);
    let [quota, none] = [&capped, &shared].map(|groups| setting(groups, ["cpu.max", "cpu.cfs_quota_us"]));
    assert!(matches!((&*quota, &*none), ("50000 100000", "max 100000") | ("50000", "-1")), "{quota}, {none}");

    cluster.neap("cancel 1").ok();
    cluster.neap("wait 1").exits(1, "");
    assert!(capped.iter().all(|group| !group.exists()));
    cluster.neap("down").ok();
    assert!(shared.iter().all(|group| !group.parent().unwrap().exists()));
}

#[test]
fn a_file_in_tmpfs_is_use() {
    let Some(cluster) = with_cgroups() else { return };
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    let job =
        cluster.submit("", &format!("dd if=/dev/zero of={}/file bs=1M count=40; sleep 1000", folder.path().display()));
    cluster.task_when(&job, |task| mib(&task["use"]) >= 40);
}

fn a_killed_keeper_is_replaced_and_leaves_nothing_behind(cluster: &Cluster) {
    let job = cluster.submit("", &format!("[ $NEAP_ATTEMPT = 2 ] || {{ {ESCAPE}; sleep 1000; }}"));
    let processes = [escaped(cluster), cluster.started(&job)];
    signal(cluster.pid("nodes/node-1/keeper.pid"), Signal::KILL);
    cluster.neap("wait 1").ok();
    assert_eq!(processes.map(is_alive), [false, false]);
    assert!(cluster.events("").iter().any(|event| event["reason"] == "node_lost"));
}

/// A cluster that has a group with this limit on memory to itself. The cluster must be dropped first.
fn enclosed(name: &str, limit: u64, options: &str) -> (Enclosure, Cluster) {
    let (Home::V1(Controllers { memory: home, .. }) | Home::V2(home)) = Home::find().unwrap();
    let group = Enclosure::below(&home, name);
    let cluster = Cluster::new(NEAP);
    group.limit_memory(limit);
    group.up(&cluster, options);
    (group, cluster)
}

/// As under systemd, or in a container: the cluster has a limited group to itself.
#[test]
fn a_cluster_works_inside_its_own_cgroup_and_follows_its_size() {
    let Some(_) = with_cgroups() else { return };
    let (group, cluster) = enclosed("sized", 2 << 30, "--yield off");
    let node = cluster.json("nodes")["nodes"][0].take();
    assert_eq!((mib(&node["physical"]), mib(&node["offered"])), (2048, 1843));
    let memberships = cluster.neap("run -- cat /proc/self/cgroup").ok();
    assert!(memberships.contains(&format!("neap-test-sized-{}/neap-node-1-", std::process::id())), "{memberships}");

    let waiting = cluster.submit("--mem 3G", "true");
    assert_eq!(cluster.task(&waiting)["state"], "pending");
    group.limit_memory(4 << 30);
    cluster.neap(&format!("wait {waiting}")).ok();
}

#[test]
fn a_user_without_a_writable_cgroup_is_warned_and_still_has_limits() {
    const NOBODY: u32 = 65534;
    if !rustix::process::geteuid().is_root() {
        return skip("only root can become another user");
    }
    let cluster = Cluster::new(NEAP);
    let nats = neap_harness::nats_server().display();
    cluster.shell(&format!("cp '{NEAP}' '{nats}' . && chown -R {NOBODY} ..")).ok();
    let as_nobody = |line: &str| {
        let mut shell = cluster.program("/bin/sh");
        Running::start(
            shell
                .args(["-c", line])
                .env_remove("NEAP_NATS_SERVER")
                .env("PATH", "/usr/bin:/bin")
                .uid(NOBODY)
                .gid(NOBODY),
        )
        .finish()
    };
    as_nobody("./neap up").exits(0, "isolation is none");
    assert_eq!(as_nobody("./neap run -- id -u").ok().trim(), NOBODY.to_string());
    as_nobody(&format!("./neap run --mem 32M -- sh -c '{}'", hold(100))).exits(137, "out of memory");
}

#[test]
fn together_containers_are_capped_at_the_larger_of_capacity_and_allocation() {
    let Some(cluster) = with_cgroups() else { return };
    cluster.started(&cluster.submit("--cpu 0.6", "exec sleep 1000"));
    let tops = cluster.top_groups("node-1");
    let quota_becomes = |expected: &[&str]| {
        let quota = || setting(&tops, ["cpu.max", "cpu.cfs_quota_us"]);
        wait_until("the quota is as expected", || expected.contains(&quota().split(' ').next().unwrap()));
    };
    for (cpu, quota) in [("0.8", &["80000"][..]), ("0.2", &["60000"]), ("1000", &["max", "-1"])] {
        cluster.neap(&format!("node set node-1 --cpu {cpu}")).ok();
        quota_becomes(quota);
    }
}

fn with_yield_on_tasks_go_last(cluster: &Cluster) {
    cluster.neap("node set node-1 --yield on").ok();
    let how = eventually("the node yields", || {
        Some(cluster.json("node show node-1")["yield"].take()).filter(|how| how != "off")
    });
    let pid = cluster.started(&cluster.submit("", "exec sleep 1000"));
    assert_eq!(cluster.shell(&format!("ionice -p {pid}")).ok(), "best-effort: prio 7\n");

    // On a busy machine a task that starts is given its floor, and yields again only after some seconds of sleep.
    wait_until("the process has the priority that the method calls for", || {
        let stat = procfs::process::Process::new(pid as i32).unwrap().stat().unwrap();
        // An ordinary user's task could not leave the idle class again, so it gets a nice value instead.
        let is_nice = !rustix::process::geteuid().is_root() && stat.nice == 10;
        (stat.policy == Some(libc::SCHED_IDLE as u32) || is_nice) == (how == "idle_tasks")
    });
    if how == "idle_group" {
        let tops = cluster.top_groups("node-1");
        wait_until("the group is in the idle class", || setting(&tops, ["cpu.idle"; 2]) == "1");
        cluster.neap("node set node-1 --yield off").ok();
        wait_until("the group has left the idle class", || setting(&tops, ["cpu.idle"; 2]) == "0");
    }
}

#[test]
fn below_the_top_level_a_quota_that_follows_foreign_use_does_the_yielding() {
    let Some(_) = with_cgroups() else { return };
    let (Home::V1(Controllers { cpu: home, .. }) | Home::V2(home)) = Home::find().unwrap();
    let group = Enclosure::below(&home, "nested");
    let cluster = Cluster::new(NEAP);
    group.up(&cluster, "");
    cluster.neap("node set node-1 --floor-cpu 0.1").ok();

    let _neighbour = Running::start(cluster.program("sh").args(["-c", "while :; do :; done"]));
    let tops = cluster.top_groups("node-1");
    wait_until("there is a quota", || setting(&tops, ["cpu.max", "cpu.cfs_quota_us"]).starts_with(char::is_numeric));
    assert_eq!(cluster.json("node show node-1")["yield"], "quota");
}
