//! Users who submit, resize and cancel, and note what was acknowledged.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread::sleep,
    time::Duration,
};

use fastrand::Rng;
use neap_harness::Running;

use crate::site::Site;

/// Each attempt writes its own start and end. The lock shows whether another attempt of its task still runs.
const TASK: &str = r#"me="$NEAP_JOB $NEAP_INDEX $NEAP_ATTEMPT"; echo "start $me" >> record
    exec 9> "lock-$NEAP_JOB-$NEAP_INDEX"; flock --nonblock 9 || echo "overlap $me" >> record
    sleep "$0" && echo "end $me" >> record"#;

pub struct Submitted {
    pub name: String,
    /// `None` if the submit was not acknowledged.
    pub id: Option<u64>,
    pub stops: bool,
    /// `None` if no resize was sent, and otherwise whether it was acknowledged.
    pub resized: Option<bool>,
    /// `None` if no cancel was sent, and otherwise whether it was acknowledged as having cancelled a task.
    pub cancelled: Option<bool>,
}

pub fn work(site: &Site, user: u64, seed: u64, calm: &AtomicBool) -> Vec<Submitted> {
    let mut random = Rng::with_seed(!(seed + user));
    let mut jobs = Vec::new();
    while !calm.load(Ordering::Relaxed) {
        let name = format!("job-{user}-{}", jobs.len());
        let stops = random.bool();
        let seconds = if random.u32(..12) == 0 { 25.0 } else { 2.0 * random.f64() };
        let options = format!(
            "--name {name} --array 1-{} --mem 32M --cpu 0.5 --on-node-lost {}",
            random.u32(1..4),
            if stops { "stop" } else { "keep" }
        );
        let mut submit = site.command(&format!("submit {options} -- sh -c"));
        let id: Option<u64> =
            Running::start(submit.args([TASK, &format!("{seconds:.2}")])).finish().stdout.trim().parse().ok();
        let mut perhaps = |words: &str| {
            sleep(Duration::from_millis(random.u64(..600)));
            let id = id?;
            if random.u32(..5) != 0 {
                return None;
            }
            Some(site.neap(&format!("--json {words} {id}")))
        };
        let resized = perhaps("resize --no-wait --mem 48M").map(|ran| ran.code == Some(0));
        let cancelled = perhaps("cancel").map(|ran| ran.code == Some(0) && !ran.stdout.contains("\"tasks\":0"));
        jobs.push(Submitted { name, id, stops, resized, cancelled });
    }
    jobs
}
