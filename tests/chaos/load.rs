//! Users who submit, resize and cancel, and note what was acknowledged.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread::sleep,
    time::Duration,
};

use fastrand::Rng;
use neap_harness::Running;

use crate::site::Site;

/// Each attempt writes its own start and end, and the inputs that it got. The lock shows whether another attempt of its task
/// still runs. `$1` is the folder of the record, since a task with shipped files runs in another. It uses a little CPU all
/// the while.
const TASK: &str = r#"me="$NEAP_JOB $NEAP_INDEX $NEAP_ATTEMPT"; echo "start $me" >> "$1/record"
    exec 9> "$1/lock-$NEAP_JOB-$NEAP_INDEX"; flock --nonblock 9 || echo "overlap $me" >> "$1/record"
    echo "inputs $me ${NEAP_LINE:--} $([ -e "$2" ] && cksum < "$2" || echo -)" >> "$1/record"
    sleep "$0" &
    while kill -0 $! 2>/dev/null; do i=0; while [ $i -lt 1000 ]; do i=$((i + 1)); done; sleep 0.25; done
    wait $! && echo "end $me" >> "$1/record""#;
/// This takes a few pieces.
const MAX_SHIPPED_BYTES: usize = 400_000;

pub struct Submitted {
    pub name: String,
    /// `None` if the submit was not acknowledged.
    pub id: Option<u64>,
    pub stops: bool,
    pub inputs: Inputs,
    /// `None` if no resize was sent, and otherwise whether it was acknowledged.
    pub resized: Option<bool>,
    /// `None` if no cancel was sent, and otherwise whether it was acknowledged as having cancelled a task.
    pub cancelled: Option<bool>,
}

/// What a job was submitted with.
pub struct Inputs {
    /// Empty for an array.
    lines: Vec<String>,
    /// What `cksum` says of the shipped file.
    checksum: Option<String>,
}

impl Inputs {
    /// Writes the job's files, and returns the options that name them.
    fn make(site: &Site, job: &str, random: &mut Rng) -> (Self, String) {
        let tasks = random.u32(1..4);
        let mut inputs = Self { lines: Vec::new(), checksum: None };
        let mut options = format!("--array 1-{tasks}");
        if random.bool() {
            inputs.lines = (1..=tasks).map(|line| format!("{job}-line-{line}")).collect();
            site.cluster.write(&format!("{job}.lines"), inputs.lines.join("\n"));
            options = format!("--each-line {job}.lines");
        }
        if random.u32(..3) == 0 {
            let mut bytes = vec![0; random.usize(..MAX_SHIPPED_BYTES)];
            random.fill(&mut bytes);
            site.cluster.write(&format!("{job}.data"), bytes);
            inputs.checksum = Some(site.cluster.shell(&format!("cksum < {job}.data")).ok().trim().into());
            options += &format!(" --ship {job}.data");
        }
        (inputs, options)
    }

    /// What the task with this index must write about its inputs.
    pub fn expected(&self, index: u64) -> String {
        let line = self.lines.get(index as usize - 1).map_or("-", String::as_str);
        format!("{line} {}", self.checksum.as_deref().unwrap_or("-"))
    }
}

pub fn work(site: &Site, user: u64, seed: u64, calm: &AtomicBool) -> Vec<Submitted> {
    let mut random = Rng::with_seed(!(seed + user));
    let mut jobs = Vec::new();
    while !calm.load(Ordering::Relaxed) {
        let name = format!("job-{user}-{}", jobs.len());
        let stops = random.bool();
        let seconds = if random.u32(..12) == 0 { 25.0 } else { 2.0 * random.f64() };
        let (inputs, input_options) = Inputs::make(site, &name, &mut random);
        let on_node_lost = if stops { "stop" } else { "keep" };
        let options = format!("--name {name} {input_options} --mem 32M --cpu 0.5 --on-node-lost {on_node_lost}");
        let mut submit = site.command(&format!("submit {options} -- sh -c"));
        submit.arg(TASK).arg(format!("{seconds:.2}")).arg(site.cluster.path("")).arg(format!("{name}.data"));
        let id: Option<u64> = Running::start(&mut submit).finish().stdout.trim().parse().ok();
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
        jobs.push(Submitted { name, id, stops, inputs, resized, cancelled });
    }
    jobs
}
