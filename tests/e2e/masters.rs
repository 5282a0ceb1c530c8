//! Masters that are written with the Rust library.

use std::{fs, path::Path};

use neap_master::{Error, Session};
use neap_messages::{Ask, Code, JobSpec, Launch, Millis, event::What};

use super::*;

#[test]
fn the_pool_example_follows_its_backlog_and_finds_its_workers_after_a_crash() {
    let cluster = up("");
    cluster.shell("mkdir -p spool/todo spool/doing").ok();
    let item = |number| format!("until [ -e ../go ]; do sleep 0.05; done; echo {number} >> ../done");
    for number in 0..12 {
        cluster.write(&format!("spool/todo/{number}"), item(number));
    }
    let pool = Path::new(NEAP).with_file_name("examples/pool");
    Running::start(cluster.command("submit --master --cpu 0.1 --").arg(pool).arg("spool")).finish().ok();
    let running = || cluster.json("status 1")["counts"]["running"].clone();
    wait_until("it has three workers", || running() == 4);
    let workers = || [1, 2, 3].map(|index| cluster.started(&format!("1/{index}")));
    let before = workers();

    signal(cluster.started("1/0"), Signal::KILL);
    wait_until("it has attached again", || cluster.neap("logs 1/0").ok().contains("found 3 workers"));
    assert_eq!(workers(), before);

    cluster.write("go", "");
    wait_until("the pool has shrunk to nothing", || running() == 1);
    cluster.write("spool/stop", "");
    cluster.neap("wait 1").ok();
    assert_eq!(cluster.read("done").lines().count(), 12);
    assert_eq!(fs::read_dir(cluster.path("spool/doing")).unwrap().count(), 0);
}

#[test]
fn an_outside_master_is_fenced_by_the_next_and_its_job_ends_when_that_stays_away() {
    let cluster = up("");
    let access = wire::access(&cluster);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let pid = runtime.block_on(async {
        let job = JobSpec { master_timeout: Millis::secs(5), ..JobSpec::outside() };
        let mut old = Session::start(&access, job).await.unwrap();
        let tasks = old.ask(1, Ask::new(Launch::new(["sleep", "1000"]))).await.unwrap();
        let What::TaskStarted { pid, .. } = old.next().await.unwrap() else { panic!("nothing else has happened") };

        let new = Session::attach(&access, old.job()).await.unwrap();
        assert_eq!(new.found()[0].pid, Some(pid));
        assert!(matches!(old.release(tasks).await, Err(Error::Refused(refusal)) if refusal.code == Code::Conflict));
        assert!(matches!(old.next().await, Err(Error::Fenced(_))));
        pid
    });
    cluster.neap("wait 1").exits(1, "its master stayed away for more than 5s");
    assert!(!is_alive(pid));
}

#[test]
fn a_master_has_its_owners_login_and_its_exit_is_the_jobs() {
    let cluster = up("");
    let ran = cluster.run("--master", "stat -c %a \"$NEAP_CREDS\"; neap ps --json; exit 3").exits(3, "");
    assert!(ran.stdout.starts_with("600\n{\"jobs\":[{"), "{}", ran.stdout);
    assert_eq!(cluster.run("", "echo \"[$NEAP_CREDS]\"").ok(), "[]\n");
}
