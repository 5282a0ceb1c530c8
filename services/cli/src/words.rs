//! Phrases that several commands share.

use std::collections::BTreeMap;

use neap_messages::{
    Counts, JobId, Label, Memory, Millis, Reason, Resources, State, Timestamp,
    incidents::Restart,
    resize::Axis,
    shorten,
    upgrade::Capabilities,
    view::{JobView, TaskView},
};
use nix::sys::signal::Signal;

const SECOND: Millis = Millis::secs(1);
const MINUTE: Millis = Millis::secs(60);
const HOUR: Millis = Millis::secs(60 * 60);
const DAY: Millis = Millis::secs(24 * 60 * 60);
/// How much of a task's `NEAP_LINE` is shown.
pub const LINE_BYTES_SHOWN: usize = 60;

/// "1 task", "2 tasks".
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The value as text, or an empty string if there is none.
pub fn cell(value: Option<impl ToString>) -> String {
    value.as_ref().map(ToString::to_string).unwrap_or_default()
}

/// The amount as text, or an empty string if it is zero.
pub fn unless_zero(amount: &Resources) -> String {
    if *amount == Resources::default() { String::new() } else { amount.to_string() }
}

/// "0.5 of 16 CPUs, 2G of 64G".
pub fn share(part: &Resources, whole: &Resources) -> String {
    format!("{} of {} CPUs, {} of {}", part.cpu, whole.cpu, part.mem, whole.mem)
}

/// "2 of 8 gpu".
pub fn counted_share(part: &Resources, whole: &Resources) -> String {
    let shares = whole.counted.iter().map(|(name, count)| format!("{} of {count} {name}", part.count(name)));
    shares.collect::<Vec<_>>().join(", ")
}

pub fn capabilities(capabilities: &Capabilities) -> String {
    capabilities.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

pub fn labels(labels: &BTreeMap<Label, Label>) -> String {
    labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(" ")
}

/// "3 running, 7 succeeded".
pub fn tally(counts: &Counts) -> String {
    let present = State::ALL.into_iter().filter(|state| counts.of(*state) > 0);
    let parts: Vec<String> = present.map(|state| format!("{} {state}", counts.of(state))).collect();
    if parts.is_empty() { "no tasks".into() } else { parts.join(", ") }
}

/// The time from `began` until `ended` or now. The longer it is, the coarser it is rounded down.
pub fn span(began: Timestamp, ended: Option<Timestamp>) -> String {
    let time = Millis::from(ended.unwrap_or_else(neap_bus::wall).since(began));
    let unit = if time >= DAY {
        HOUR
    } else if time >= HOUR {
        MINUTE
    } else if time >= SECOND {
        SECOND
    } else {
        Millis(1)
    };
    Millis(time.0 - time.0 % unit.0).to_string()
}

/// A sentence on how a job has ended.
pub fn verdict(job: &JobView) -> String {
    let id = job.id;
    let tally = tally(&job.counts);
    if let Some(note) = &job.note {
        return format!("job {id} ended as {}: {note}", job.state);
    }
    match job.state {
        State::Failed => format!("job {id} failed ({tally}); `neap why {id}` says more"),
        State::Cancelled => format!("job {id} was cancelled ({tally})"),
        State::Succeeded => {
            format!("job {id} succeeded: {} in {}", count(job.counts.total(), "task"), span(job.submitted, job.ended))
        }
        State::Pending | State::Running => format!("job {id} is {} ({tally})", job.state),
    }
}

/// A few words on why a job's tasks wait, and why they run slowly.
pub fn hindrance(job: &JobView) -> String {
    let reasons = [job.held_back.as_ref().map(ToString::to_string), job.waiting.as_ref().map(ToString::to_string)];
    reasons.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

/// What a job that has succeeded used, and what it could be given next time.
///
/// The top stays as it was. A program may size itself by its limit, as a JVM does, and then fail under a lower one.
pub fn hindsight(job: &JobView) -> Option<String> {
    let peak = job.peak.as_ref()?;
    let enough = job.enough.as_ref()?;
    let top = job.size.mem().top();
    let low_end = enough.mem.0 / Memory::mib(1).0;
    let mem = if top == Memory::OPEN {
        format!("{low_end}M..")
    } else if enough.mem < top {
        format!("{low_end}M..{}", top.exact())
    } else if job.size.max_mem.is_some() {
        format!("{}..{}", job.size.least.mem.exact(), top.exact())
    } else {
        top.exact()
    };
    Some(format!("its tasks used at most {peak}: --cpu {} --mem {mem} would have been enough", enough.cpu))
}

/// A sentence on how a task's latest finished attempt ended.
pub fn ending(job: JobId, task: &TaskView) -> String {
    let line = task.line.as_ref().map_or(String::new(), |line| format!(" ({:?})", shorten(line, LINE_BYTES_SHOWN)));
    let what = match task.reason {
        None => "was never started".into(),
        Some(Reason::Oom) => match task.range.max_mem {
            None => format!("ran out of memory (oom) at its limit of {}: give it more with --mem", task.size.mem),
            Some(_) if task.note.is_some() => "ran out of memory (oom)".into(),
            Some(top) => format!("ran out of memory (oom) at {top}, the top of its range: raise that with --mem"),
        },
        Some(Reason::Evicted) if task.note.is_none() => "was evicted, because its machine ran short of memory".into(),
        Some(reason) => how_it_ended(reason, task.exit_code, task.signal),
    };
    format!("task {job}/{}{line} {what}{}", task.index, after_colon(task.note.as_deref()))
}

/// A sentence on an attempt after which its task ran again.
pub fn restart(job: JobId, restart: &Restart) -> String {
    let Restart { index, attempt, node, note, .. } = restart;
    let what = how_it_ended(restart.reason, restart.exit_code, restart.signal);
    format!("attempt {attempt} of task {job}/{index} on {node} {what}{}", after_colon(note.as_deref()))
}

fn how_it_ended(reason: Reason, exit_code: Option<i32>, signal: Option<i32>) -> String {
    match reason {
        Reason::Exited => format!("exited with code {}", cell(exit_code)),
        Reason::Signalled => format!("was killed by {}", cell(signal.map(signal_name))),
        Reason::Oom => "ran out of memory (oom)".into(),
        Reason::Evicted => "was evicted".into(),
        Reason::Preempted => "was preempted".into(),
        Reason::TimeLimit => "was stopped at its time limit".into(),
        Reason::LaunchFailed => "could not be started".into(),
        Reason::NodeLost => "was lost with its node".into(),
        Reason::Cancelled => "was cancelled".into(),
        Reason::Unknown => "ended for a reason that this release of neap does not know".into(),
    }
}

fn after_colon(note: Option<&str>) -> String {
    note.map_or(String::new(), |note| format!(": {note}"))
}

pub fn signal_name(number: i32) -> String {
    Signal::try_from(number).map_or(format!("signal {number}"), |signal| signal.to_string())
}
