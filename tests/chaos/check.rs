//! Holding what the tasks themselves wrote against every acknowledged command.

use std::{collections::BTreeMap, ffi::OsStr, fs};

use neap_harness::wait_until;
use serde_json::Value;

use crate::{
    load::Submitted,
    site::{Kind, Site},
};

/// How often each of `start`, `end` and `overlap` was written, by job, index and attempt.
type Record = BTreeMap<(String, [u64; 3]), usize>;

pub fn everything(site: &Site, commands: &[Submitted], keepers_killed: usize) {
    wait_until("every job has ended", || site.read("ps")[0]["jobs"][0].is_null());
    nothing_leaks(site);
    let (events, mut record) = (site.read("events"), Record::new());
    assert!(events.iter().zip(1..).all(|(event, seq)| event["seq"] == seq), "the events have a gap");
    for line in site.cluster.read("record").lines() {
        let mut words = line.split(' ');
        let what = words.next().unwrap().into();
        *record.entry((what, [(); 3].map(|()| words.next().unwrap().parse().unwrap()))).or_default() += 1;
    }
    commands.iter().for_each(|command| took_effect_once(command, &events, &record));
    let again = ran_again_only_for_cause(&events, &record, keepers_killed);

    let count = |kind: &str| events.iter().filter(|event| event["kind"] == kind).count();
    let acknowledged = commands.iter().filter(|command| command.id.is_some()).count();
    assert!(acknowledged > 0);
    println!(
        "all is well: {acknowledged} of {} submits acknowledged, {} attempts, {again} of them after a lost one; {} leaders, {} nodes lost",
        commands.len(),
        count("task_started"),
        count("leader_elected"),
        count("node_lost")
    );
}

fn attempt_of(event: &Value) -> [u64; 3] {
    ["job", "index", "attempt"].map(|key| event[key].as_u64().unwrap())
}

fn took_effect_once(Submitted { name, id, stops, resized, cancelled }: &Submitted, events: &[Value], record: &Record) {
    let submits: Vec<u64> =
        events.iter().filter(|event| event["name"] == **name).filter_map(|event| event["job"].as_u64()).collect();
    assert!(
        id.map_or(submits.len() <= 1, |id| submits == [id]),
        "{name} was acknowledged as {id:?}, and is there as {submits:?}"
    );
    let Some(&job) = submits.first() else { return };
    let of = |kind: &'static str| events.iter().filter(move |event| event["job"] == job && event["kind"] == kind);

    let (resizes, cancels) = (of("resize_requested").count(), of("cancel_requested").count());
    assert!(
        resizes <= resized.iter().count() && resizes >= usize::from(*resized == Some(true)),
        "job {job} was resized {resizes} times"
    );
    assert!(
        cancels <= cancelled.iter().count() && cancels >= usize::from(*cancelled == Some(true)),
        "job {job} was cancelled {cancels} times"
    );
    let succeeded =
        of("task_ended").filter(|event| event["reason"] == "exited" && event["exit_code"] == 0).map(attempt_of);
    let succeeded =
        succeeded.inspect(|attempt| assert!(record.contains_key(&("end".into(), *attempt)), "{attempt:?} never ended"));
    let tasks = of("job_submitted").map(|event| event["tasks"].as_u64().unwrap() as usize).sum::<usize>();
    assert!(succeeded.count() == tasks || cancels == 1, "not every task of job {job} has succeeded once");
    let overlaps = record.keys().any(|(what, attempt)| what == "overlap" && attempt[0] == job);
    assert!(!(*stops && overlaps), "attempts of a task of job {job} have overlapped");
}

/// Returns how many attempts followed another.
fn ran_again_only_for_cause(events: &[Value], record: &Record, keepers_killed: usize) -> usize {
    let lost: Vec<[u64; 3]> = events.iter().filter(|event| event["reason"] == "node_lost").map(attempt_of).collect();
    let starts =
        || record.iter().filter(|((what, _), _)| what == "start").map(|((_, attempt), times)| (*attempt, *times));
    // A keeper that is killed between making a process and its record of that leaves no trace of the start.
    let repeats: Vec<_> = starts().filter(|(_, times)| *times > 1).collect();
    assert!(repeats.len() <= keepers_killed, "these attempts were started more than once: {repeats:?}");
    let later =
        starts().filter(|([.., number], _)| *number > 1).map(|([job, index, number], _)| [job, index, number - 1]);
    later
        .inspect(|earlier| assert!(lost.contains(earlier), "the task of {earlier:?} was run again without cause"))
        .count()
}

fn nothing_leaks(site: &Site) {
    wait_until("every node is ready and empty", || {
        let is_empty =
            |node: &Value| node["state"] == "ready" && node["containers"] == 0 && node["allocated"]["mem_bytes"] == 0;
        site.read("nodes")[0]["nodes"].as_array().unwrap().iter().all(is_empty)
    });
    wait_until("no task's process is left", || {
        let mut processes = procfs::process::all_processes().unwrap().flatten();
        !processes
            .any(|process| process.environ().is_ok_and(|variables| variables.contains_key(OsStr::new("NEAP_JOB"))))
    });
    for node in site.hosts.iter().filter(|host| host.kind == Kind::Node) {
        let dir = site.cluster.state(&format!("nodes/{}", node.name));
        let groups = fs::read_to_string(dir.join("cgroups")).unwrap();
        wait_until("no cgroup is left", || {
            !groups.lines().flat_map(|top| fs::read_dir(top).unwrap()).flatten().any(|entry| entry.path().is_dir())
        });
        wait_until("no record is left", || fs::read_dir(dir.join("containers")).unwrap().next().is_none());
    }
    assert!(site.hosts.iter().all(|host| host.is_running()), "a service has died by itself");
}
