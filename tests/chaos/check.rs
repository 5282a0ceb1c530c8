//! Holding what the tasks themselves wrote against every acknowledged command.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsStr,
    fs,
};

use neap_harness::{assert_no_gap, wait_until};
use serde_json::Value;

use crate::{
    load::Submitted,
    site::{Kind, Site},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Attempt {
    job: u64,
    index: u64,
    number: u64,
}

/// What the tasks wrote about themselves.
#[derive(Default)]
struct Record {
    /// How often each attempt started.
    starts: BTreeMap<Attempt, usize>,
    ends: BTreeSet<Attempt>,
    /// The line, and the checksum of the shipped file, that each attempt got.
    inputs: BTreeMap<Attempt, String>,
    /// The attempts that found another attempt of their task still running.
    overlaps: BTreeSet<Attempt>,
}

impl Record {
    fn parse(text: &str) -> Self {
        let mut record = Self::default();
        for line in text.lines() {
            let words: Vec<&str> = line.split(' ').collect();
            let [job, index, number] = [1, 2, 3].map(|position| words[position].parse().unwrap());
            let attempt = Attempt { job, index, number };
            match words[0] {
                "start" => *record.starts.entry(attempt).or_default() += 1,
                "end" => {
                    record.ends.insert(attempt);
                }
                "inputs" => {
                    record.inputs.insert(attempt, words[4..].join(" "));
                }
                "overlap" => {
                    record.overlaps.insert(attempt);
                }
                _ => panic!("a task wrote {line:?}"),
            }
        }
        record
    }
}

pub fn everything(site: &Site, commands: &[Submitted], keepers_killed: usize) {
    wait_until("every job has ended", || site.read("ps")[0]["jobs"][0].is_null());
    nothing_leaks(site);
    let events = site.read("events");
    assert_no_gap(&events);
    let record = Record::parse(&site.cluster.read("record"));
    for command in commands {
        took_effect_once(command, &events, &record);
    }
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

fn attempt_of(event: &Value) -> Attempt {
    let field = |key: &str| event[key].as_u64().unwrap();
    Attempt { job: field("job"), index: field("index"), number: field("attempt") }
}

fn took_effect_once(submitted: &Submitted, events: &[Value], record: &Record) {
    let Submitted { name, id, stops, inputs, resized, cancelled } = submitted;
    let submits: Vec<u64> =
        events.iter().filter(|event| event["name"] == **name).filter_map(|event| event["job"].as_u64()).collect();
    assert!(
        id.map_or(submits.len() <= 1, |id| submits == [id]),
        "{name} was acknowledged as {id:?}, and is there as {submits:?}"
    );
    let Some(&job) = submits.first() else { return };
    let of = |kind: &'static str| events.iter().filter(move |event| event["job"] == job && event["kind"] == kind);

    let resizes = of("resize_requested").count();
    let cancels = of("cancel_requested").count();
    assert!(is_possible(*resized, resizes), "job {job} was resized {resizes} times");
    assert!(is_possible(*cancelled, cancels), "job {job} was cancelled {cancels} times");

    let has_succeeded = |event: &&Value| event["reason"] == "exited" && event["exit_code"] == 0;
    let succeeded: Vec<Attempt> = of("task_ended").filter(has_succeeded).map(attempt_of).collect();
    for attempt in &succeeded {
        assert!(record.ends.contains(attempt), "{attempt:?} never ended");
        assert_eq!(record.inputs[attempt], inputs.expected(attempt.index), "{attempt:?} had the wrong inputs");
    }
    let tasks = of("job_submitted").map(|event| event["tasks"].as_u64().unwrap() as usize).sum::<usize>();
    assert!(succeeded.len() == tasks || cancels == 1, "not every task of job {job} has succeeded once");
    if *stops {
        assert!(
            !record.overlaps.iter().any(|attempt| attempt.job == job),
            "attempts of a task of job {job} have overlapped"
        );
    }
}

/// Whether a command can have taken effect so many times. `acknowledged` is `None` if the command was not sent.
fn is_possible(acknowledged: Option<bool>, effects: usize) -> bool {
    match acknowledged {
        None => effects == 0,
        Some(false) => effects <= 1,
        Some(true) => effects == 1,
    }
}

/// Returns how many attempts followed another.
fn ran_again_only_for_cause(events: &[Value], record: &Record, keepers_killed: usize) -> usize {
    // A keeper that is killed between making a process and its record of that leaves no trace of the start.
    let repeats: Vec<_> = record.starts.iter().filter(|(_, times)| **times > 1).collect();
    assert!(repeats.len() <= keepers_killed, "these attempts were started more than once: {repeats:?}");

    let lost: Vec<Attempt> = events.iter().filter(|event| event["reason"] == "node_lost").map(attempt_of).collect();
    let later: Vec<&Attempt> = record.starts.keys().filter(|attempt| attempt.number > 1).collect();
    for attempt in &later {
        let earlier = Attempt { number: attempt.number - 1, ..**attempt };
        assert!(lost.contains(&earlier), "the task of {earlier:?} was run again without cause");
    }
    later.len()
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
