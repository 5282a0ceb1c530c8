use super::*;
use crate::isolation::mib;

#[test]
fn the_guide_to_not_guessing_memory_works_as_written() {
    let expected = [
        "would have been enough",
        "STARTS AT",
        "limit: 1024",
        "sized by neap",
        "has 1 CPU, 1G",
        "told: ",
        "the top of its range",
    ];
    follow_guide(include_str!("../../docs/guides/stop-guessing-memory.md"), &expected);
}

#[test]
fn an_increase_that_does_not_fit_says_why_and_is_withdrawn_at_the_timeout() {
    let cluster = up("");
    for job in [(); 2].map(|()| cluster.submit("--mem 800M", "exec sleep 1000")) {
        cluster.started(&job);
    }
    cluster.neap("resize 1 --mem 1500M --timeout 1s").exits(124, "700M more, and node-1 has");
    assert_eq!(mib(&cluster.task("1")["wanted"]), 800);
    assert_eq!(cluster.json("node show node-1")["reservation"], Value::Null);

    let resize = Running::start(&mut cluster.command("resize 1 --mem 1500M"));
    wait_until("room is kept for it", || mib(&cluster.json("node show node-1")["reserved"]) == 448);
    assert!(cluster.neap("why 1").ok().contains("reserved for it"));
    cluster.neap("cancel 2").ok();
    assert_eq!(resize.finish().ok(), "task 1/0 has 1 CPU, 1.5G\n");
}

#[test]
fn a_job_is_resized_whole_or_by_task_whether_they_run_or_wait() {
    let cluster = up("");
    cluster.submit("--array 1-3 --max-parallel 2 --mem 100M", "exec sleep 1000");
    cluster.started("1/1");
    cluster.started("1/2");
    cluster.neap("resize 1 --mem 200M").ok();
    cluster.neap("resize 1/2 --mem 300M").ok();
    assert_eq!(["1/1", "1/2", "1/3"].map(|task| mib(&cluster.task(task)["size"])), [200, 300, 200]);
}

#[test]
fn a_resize_that_cannot_be_is_refused_with_its_cause() {
    let cluster = up("");
    cluster.started(&cluster.submit("", "exec sleep 1000"));
    cluster.run("", "true").ok();
    for (words, code, saying) in [
        ("1 --mem 3G", 1, "can never have"),
        ("1/4 --mem 1G", 1, "no task 4"),
        ("2 --mem 1G", 1, "has ended"),
        ("9 --mem 1G", 1, "does not exist"),
        ("1 --mem 2G..1G", 2, "low end comes first"),
        ("1 --mem 512", 2, "add a unit"),
        ("1", 2, "--mem"),
    ] {
        cluster.neap(&format!("resize {words}")).exits(code, saying);
    }
}
