//! Phrases that several commands share.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use neap_messages::{
    Label, Memory, Millis, Resources, State, Timestamp,
    resize::Axis,
    upgrade::Capabilities,
    view::{JobView, Waiting},
};

const SECOND: Millis = Millis::secs(1);
const MINUTE: Millis = Millis::secs(60);
const HOUR: Millis = Millis::secs(60 * 60);
const DAY: Millis = Millis::secs(24 * 60 * 60);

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

/// "2030-01-31 22:00:05", in the user's time zone.
pub fn date(time: Timestamp) -> String {
    time.0.to_zoned_datetime(TimeZone::system()).strftime("%F %T").to_string()
}

/// Why a job waits, in full, and with any time in the user's time zone.
pub fn waiting(why: &Waiting) -> String {
    match why {
        Waiting::NotBefore { time } => format!("until {}", date(*time)),
        Waiting::Gang(shortage) => match shortage.starts_by {
            Some(time) => format!("{shortage}, and time limits free enough by {}", date(time)),
            None => shortage.to_string(),
        },
        _ => format!("{why:#}"),
    }
}

/// The time from `began` until `ended` or now.
pub fn span(began: Timestamp, ended: Option<Timestamp>) -> String {
    rounded(ended.unwrap_or_else(neap_bus::wall).since(began).into())
}

/// A length of time. The longer it is, the coarser it is rounded down.
pub fn rounded(time: Millis) -> String {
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
    let tally = job.counts;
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
    let briefly = |why: &Waiting| if matches!(why, Waiting::NotBefore { .. }) { waiting(why) } else { why.to_string() };
    let reasons = [job.held_back.as_ref().map(ToString::to_string), job.waiting.as_ref().map(briefly)];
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
