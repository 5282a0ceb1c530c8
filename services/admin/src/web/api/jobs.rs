//! A page of the jobs that match the reader's filters.

use std::{cmp::Reverse, collections::BTreeSet};

use neap_bus::wall;
use neap_ledger::Job;
use neap_messages::{
    BadValue, Code, JobId, Millis, QueueName, Refusal, State, Timestamp, UserName, command::Caller, limits,
    search::JobFilter, view::JobView,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Page, parse};
use crate::Views;

const JOBS_PER_PAGE: usize = 25;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Query {
    /// A part of a name, a pattern for a whole one, or an id.
    name: String,
    /// States, with commas between them.
    state: String,
    user: Option<UserName>,
    queue: Option<QueueName>,
    /// A length of time before now, or an RFC 3339 time.
    since: Option<String>,
    page: usize,
}

pub fn jobs(views: &Views, query: &str) -> Result<Value, Refusal> {
    let query: Query = parse(query)?;
    let filter = filter_of(&query).map_err(|bad| Code::Invalid.because(bad.to_string()))?;
    filter.validate()?;
    let jobs = search(views, &filter, query.name.trim());
    let page = Page::new(query.page, JOBS_PER_PAGE, jobs.len());
    let items: Vec<Value> =
        page.of(&jobs).iter().map(|job| describe(&views.job_view(&Caller::monitor(), job))).collect();

    let mut users = BTreeSet::new();
    let mut queues = BTreeSet::new();
    for job in views.ledger().jobs().values() {
        users.insert(&job.owner);
        queues.insert(&job.spec.queue);
    }
    let queues: BTreeSet<QueueName> = queues.into_iter().flat_map(QueueName::lineage).collect();
    Ok(json!({
        "jobs": page.with_items(&items),
        "users": users.iter().take(limits::PAGE_ITEMS).collect::<Vec<_>>(),
        "queues": queues.iter().take(limits::QUEUES).collect::<Vec<_>>(),
        "now": wall(),
    }))
}

fn filter_of(query: &Query) -> Result<JobFilter, BadValue> {
    let mut filter = JobFilter::default();
    filter.users.extend(query.user.clone());
    filter.queues.extend(query.queue.clone());
    for name in query.state.split_terminator(',') {
        filter.states.push(parse_state(name)?);
    }
    if let Some(since) = &query.since {
        filter.since = Some(parse_since(since)?);
    }
    let text = query.name.trim();
    if text.contains(['*', '?']) {
        filter.name = Some(text.to_owned());
    } else if !text.is_empty() {
        filter.name = Some(format!("*{text}*"));
    }
    Ok(filter)
}

fn parse_state(text: &str) -> Result<State, BadValue> {
    let named = State::ALL.into_iter().find(|state| state.to_string() == text);
    named.ok_or_else(|| BadValue::new(text, "a state", "choose one from the menu"))
}

fn parse_since(text: &str) -> Result<Timestamp, BadValue> {
    if let Ok(time) = text.parse() {
        return Ok(Timestamp(time));
    }
    let ago: Millis = text.parse()?;
    Ok(wall().0.checked_sub(ago.duration()).map(Timestamp).unwrap_or_default())
}

/// The job whose id is `text` comes first, then the unfinished jobs, then the others, each newest first.
fn search<'a>(views: &'a Views, filter: &'a JobFilter, text: &str) -> Vec<&'a Job> {
    let mut jobs: Vec<&Job> = views.matching(filter).collect();
    jobs.sort_by_key(|job| (job.ended.is_some(), Reverse(job.id)));
    if let Ok(id) = text.parse()
        && let Ok(job) = views.ledger().job(JobId(id))
    {
        let mut any_name = filter.clone();
        any_name.name = None;
        if views.matching(&any_name).any(|other| other.id == job.id) {
            jobs.retain(|other| other.id != job.id);
            jobs.insert(0, job);
        }
    }
    jobs
}

/// A job with the words that the command line has for it.
pub(super) fn describe(job: &JobView) -> Value {
    let mut why = Vec::new();
    if let Some(note) = &job.note {
        why.push(note.clone());
    }
    if let Some(waiting) = &job.waiting {
        why.push(format!("waiting: {waiting:#}"));
    }
    if let Some(held_back) = &job.held_back {
        why.push(format!("{held_back:#}"));
    }
    let words = json!({
        "state": job.state_in_words(),
        "counts": job.counts.to_string(),
        "size": job.size.to_string(),
        "why": why,
    });
    json!({ "view": job, "words": words })
}
