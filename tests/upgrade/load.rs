//! Work that goes on throughout an upgrade, and the check that none of it was restarted or lost.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use neap_harness::{Running, assert_no_gap, is_alive};
use serde_json::Value;

use crate::{
    Version::{self, New, Old},
    site::{Client, Site},
};

/// Every attempt writes down its own start, so the check does not depend on what neap says.
const NOTE_START: &str = r#"echo "$NEAP_JOB $NEAP_INDEX $NEAP_ATTEMPT" >> starts"#;
const SMALL: &str = "--cpu 0.1 --mem 32M";
const PAUSE_BETWEEN_SUBMITS: Duration = Duration::from_millis(400);

pub struct Load {
    long_tasks: Vec<LongTask>,
    attached: Running,
    submitters: Submitters,
}

/// It runs until the test creates the file `end-HOST`.
struct LongTask {
    job: String,
    pid: u32,
}

/// A job whose submit was acknowledged.
struct ShortJob {
    id: String,
    tasks: u32,
    /// How many attempts each task needs.
    attempts: u32,
}

/// The threads stop when this is dropped, also in a panic.
struct Submitters {
    stop: Arc<AtomicBool>,
    threads: Vec<JoinHandle<Vec<ShortJob>>>,
}

impl Drop for Submitters {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
    }
}

impl Load {
    pub fn start(site: &Site) -> Self {
        let client = &site.client;
        let long_task = |host: usize, options: &str, body: &str| {
            let script = format!("{NOTE_START}; until [ -e end-{host} ]; do {body}; done");
            let job = client.submit(Old, &format!("--node {} {options}", site.hosts[host]), &script);
            LongTask { pid: client.started(&job), job }
        };
        let swinging_memory = "dd if=/dev/zero bs=80M count=1 2>/dev/null | sleep 2; sleep 2";
        let long_tasks = vec![
            long_task(0, SMALL, "sleep 0.2"),
            long_task(1, &format!("{SMALL} --on-node-lost stop"), "sleep 0.2"),
            long_task(1, "--cpu 0.1 --mem 16M..", swinging_memory),
        ];
        let count = format!(
            "{NOTE_START}; n=0; until [ -e end-1 ]; do n=$((n+1)); echo $n; sleep 0.2; done; echo $n > counted"
        );
        let attached = client.script(Old, &format!("run {SMALL} --node {}", site.hosts[1]), &count);

        site.cluster().write("lines", "a\nb\n");
        let stop = Arc::new(AtomicBool::new(false));
        let submitter = |version| {
            let client = client.clone();
            let stop = stop.clone();
            thread::spawn(move || submit_until(&client, version, &stop))
        };
        let threads = vec![submitter(Old), submitter(New)];
        Self { long_tasks, attached, submitters: Submitters { stop, threads } }
    }

    /// The job of a task with a fixed size.
    pub fn resizable(&self) -> &str {
        &self.long_tasks[0].job
    }

    #[track_caller]
    pub fn assert_long_tasks_run(&self, site: &Site) {
        for LongTask { job, pid } in &self.long_tasks {
            let task = site.client.task(job);
            assert!(is_alive(*pid) && task["state"] == "running" && task["pid"] == *pid, "job {job}: {task}");
        }
    }

    /// Stops submitting, and waits until every short job has succeeded. Returns the attempts that they must have made.
    pub fn finish_short_jobs(&mut self, site: &Site) -> BTreeSet<String> {
        self.submitters.stop.store(true, Ordering::Relaxed);
        let mut attempts = BTreeSet::new();
        for thread in self.submitters.threads.drain(..) {
            let jobs = thread.join().unwrap();
            println!("one command line had {} submits acknowledged", jobs.len());
            let ids: Vec<&str> = jobs.iter().map(|job| job.id.as_str()).collect();
            site.client.neap(Old, &format!("wait {}", ids.join(" "))).ok();
            for job in &jobs {
                for index in 1..=job.tasks {
                    attempts.extend((1..=job.attempts).map(|attempt| format!("{} {index} {attempt}", job.id)));
                }
            }
        }
        attempts
    }

    /// Call this once the files `end-0` and `end-1` exist.
    pub fn check(self, site: &Site, short_attempts: BTreeSet<String>) {
        let printed = self.attached.finish().ok();
        let counted: u32 = site.cluster().read("counted").trim().parse().unwrap();
        assert_eq!(printed, (1..=counted).map(|number| format!("{number}\n")).collect::<String>());

        let mut expected = short_attempts;
        for LongTask { job, .. } in &self.long_tasks {
            site.client.neap(Old, &format!("wait {job}")).ok();
            expected.insert(format!("{job} 0 1"));
        }
        let starts = site.cluster().read("starts");
        let mut others: Vec<&str> = starts.lines().collect();
        for attempt in &expected {
            let found = others.iter().position(|start| start == attempt);
            others.swap_remove(found.unwrap_or_else(|| panic!("the attempt {attempt} never started")));
        }
        assert!(
            matches!(others[..], [attached] if attached.ends_with(" 0 1")),
            "only `neap run` may be left: {others:?}"
        );

        let events = site.client.neap(New, "events --json").ok();
        let events: Vec<Value> = events.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert_no_gap(&events);
        let interrupted = |event: &&Value| event["kind"] == "task_ended" && event["reason"] != "exited";
        assert_eq!(events.iter().find(interrupted), None);
        assert_eq!(events.iter().find(|event| event["kind"] == "node_lost"), None);

        let elastic: u64 = self.long_tasks[2].job.parse().unwrap();
        assert!(events.iter().any(|event| event["kind"] == "task_resized" && event["job"] == elastic));
        println!("{} attempts, {} events", starts.lines().count(), events.len());
    }
}

/// A restart is brief, and the command line repeats a submit. So each must be acknowledged.
fn submit_until(client: &Client, version: Version, stop: &AtomicBool) -> Vec<ShortJob> {
    let mut jobs = Vec::new();
    while !stop.load(Ordering::Relaxed) {
        let submit = |options: &str, ending: &str| {
            client.submit(version, &format!("{SMALL} {options}"), &format!("{NOTE_START}; {ending}"))
        };
        jobs.push(match jobs.len() % 3 {
            0 => ShortJob { id: submit("--array 1-3", "sleep 0.5"), tasks: 3, attempts: 1 },
            1 => ShortJob { id: submit("--array 1 --retries 1", "[ $NEAP_ATTEMPT = 2 ]"), tasks: 1, attempts: 2 },
            _ => ShortJob { id: submit("--each-line lines", "[ -n \"$NEAP_LINE\" ]"), tasks: 2, attempts: 1 },
        });
        thread::sleep(PAUSE_BETWEEN_SUBMITS);
    }
    jobs
}
