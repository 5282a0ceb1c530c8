//! Work that goes on while a deployment is changed, and shows whether any of it was lost, stopped or repeated.

use std::{collections::BTreeSet, time::Instant};

use super::machines::{Machines, parsed};
use crate::*;

const TASKS_PER_JOB: usize = 8;
const LONG_TASKS: usize = 2;

/// Long tasks with leases, which their node kills if it is cut off for long, and one job of short tasks after another.
/// Each task writes a line into `starts`, and another into `ends`.
pub struct Load {
    submitter: Running,
    began: Instant,
}

impl Load {
    pub fn start(machines: &Machines) -> Self {
        let cluster = &machines.cluster;
        let task = |work: &str| {
            format!("echo $NEAP_JOB/$NEAP_INDEX $(date +%s%3N) >>starts\n{work}\necho $NEAP_JOB/$NEAP_INDEX >>ends\n")
        };
        cluster.write("long.sh", task("until [ -e go ]; do sleep 0.2; done"));
        cluster.write("short.sh", task("sleep 0.2"));
        let size = "--cpu 0.5 --mem 32M";
        machines.as_ann(&format!("submit --array 1-{LONG_TASKS} {size} --on-node-lost stop -- sh long.sh")).ok();
        wait_until("the long tasks run", || cluster.read("starts").lines().count() == LONG_TASKS);

        // Each command reads Ann's file anew, as she would.
        let submit = format!(
            "export NEAP_CREDS=site/people/ann.creds
             until [ -e go ]; do
               job=$(neap submit --array 1-{TASKS_PER_JOB} {size} -- sh short.sh) || exit
               echo $job
               neap wait $job >/dev/null || exit
             done"
        );
        let submitter = Running::start(cluster.program("sh").args(["-c", &submit]));
        Self { submitter, began: Instant::now() }
    }

    /// Waits for more tasks, to show that the cluster still works, and then checks all that have run.
    pub fn finish(self, machines: &Machines) {
        let cluster = &machines.cluster;
        let ended = cluster.read("ends").lines().count();
        wait_until("another job has run", || {
            cluster.read("ends").lines().count() > ended + TASKS_PER_JOB || !is_alive(self.submitter.pid())
        });
        cluster.write("go", "");
        let jobs = self.submitter.finish().ok();
        machines.as_ann("wait 1").ok();

        let mut expected = BTreeSet::from_iter((1..=LONG_TASKS).map(|index| format!("1/{index}")));
        for job in jobs.lines() {
            expected.extend((1..=TASKS_PER_JOB).map(|index| format!("{job}/{index}")));
        }
        let expected = Vec::from_iter(expected);
        for file in ["starts", "ends"] {
            let text = cluster.read(file);
            let mut tasks = Vec::from_iter(text.lines().map(|line| line.split(' ').next().unwrap()));
            tasks.sort();
            assert_eq!(tasks, expected, "each task must be in `{file}` once");
        }
        let listed = parsed(machines.as_ann("ps --all --json"));
        assert_eq!(listed["jobs"].as_array().unwrap().len(), 1 + jobs.lines().count());

        let events = machines.as_ann("events --json").ok();
        let events: Vec<Value> = events.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert_no_gap(&events);
        assert_eq!(events.iter().filter(|event| event["kind"] == "task_ended").count(), expected.len());
        eprintln!(
            "{} tasks ran once each in {} s; the longest pause between two starts was {} ms",
            expected.len(),
            self.began.elapsed().as_secs(),
            longest_pause(&cluster.read("starts"))
        );
    }
}

/// In milliseconds.
fn longest_pause(starts: &str) -> u64 {
    let mut times: Vec<u64> = starts.lines().map(|line| line.split_once(' ').unwrap().1.parse().unwrap()).collect();
    times.sort();
    times.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap()
}
