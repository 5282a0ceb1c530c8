//! One job, with a page of its tasks.

use neap_bus::wall;
use neap_ledger::Job;
use neap_messages::{
    Indices, JobId, Reason, Refusal, State, TaskIndex,
    admin::TaskFilter,
    command::Caller,
    incidents::Incidents,
    resize::Holdup,
    view::{JobView, TaskView},
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Page, jobs, parse};
use crate::Views;

const TASKS_PER_PAGE: usize = 40;
const RESTARTS_SHOWN: usize = 3;
/// What went wrong comes first, and what went well last.
const ORDER: [State; 5] = [State::Failed, State::Running, State::Pending, State::Cancelled, State::Succeeded];

#[derive(Deserialize)]
struct Query {
    id: JobId,
    state: Option<State>,
    #[serde(default)]
    page: usize,
}

pub fn job(views: &Views, query: &str) -> Result<Value, Refusal> {
    let query: Query = parse(query)?;
    let job = views.ledger().job(query.id)?;
    let groups = groups(views, job, query.state);
    let total: u64 = groups.iter().map(Indices::len).sum();
    let page = Page::new(query.page, TASKS_PER_PAGE, total as usize);
    let shown: Vec<TaskIndex> =
        groups.iter().flat_map(Indices::iter).skip(page.places.start).take(page.places.len()).collect();

    // `Views::tasks` takes out what a monitor may not see, so every word below is made from its answer.
    let filter = TaskFilter { tasks: Some(shown.iter().copied().collect()), ..TaskFilter::default() };
    let mut listed = views.tasks(&Caller::monitor(), job, &filter);
    listed.tasks.sort_by_key(|task| shown.iter().position(|index| *index == task.index));
    let tasks: Vec<Value> = listed.tasks.iter().map(|task| describe(job.id, task)).collect();
    Ok(json!({
        "job": jobs::describe(&listed.job),
        "incidents": describe_incidents(&listed.job, &listed.incidents.unwrap_or_default()),
        "tasks": page.with_items(&tasks),
        "now": wall(),
    }))
}

/// The tasks to list, in groups that are listed one after the other.
fn groups(views: &Views, job: &Job, only: Option<State>) -> Vec<Indices> {
    let mut groups = Vec::new();
    for state in ORDER {
        if only.is_some_and(|only| only != state) {
            continue;
        }
        let mut tasks = job.in_state(state).into_owned();
        if state == State::Running {
            let hindered = hindered(views, job).common(&tasks);
            tasks.remove_all(&hindered);
            groups.push(hindered);
        }
        groups.push(tasks);
    }
    groups
}

/// The tasks that have been warned, or that wait for another size.
fn hindered(views: &Views, job: &Job) -> Indices {
    let mut hindered = Indices::default();
    for id in job.containers(None) {
        let container = &views.ledger().containers()[&id];
        if container.preempt_at.is_some() {
            hindered.insert(container.attempt.index);
        }
    }
    let held_up = TaskFilter { held_up: true, ..TaskFilter::default() };
    for task in views.tasks(&Caller::monitor(), job, &held_up).tasks {
        // Every resize waits a moment for its node. To count that would shuffle the list.
        if !matches!(task.holdup, Some(Holdup::Node { .. })) {
            hindered.insert(task.index);
        }
    }
    hindered
}

/// A task with the words that the command line has for it.
fn describe(job: JobId, task: &TaskView) -> Value {
    let mut why = Vec::new();
    if let Some(holdup) = &task.holdup {
        why.push(holdup.to_string());
    }
    let needs_no_words = task.state == State::Succeeded || task.reason == Some(Reason::Cancelled);
    if task.reason.is_some() && !needs_no_words {
        let when = if task.state.is_final() { "" } else { " [an earlier attempt]" };
        why.push(format!("{}{when}", task.ending(job)));
    }
    let size = task.size.to_string();
    let unless_the_size = |text: String| if text == size { None } else { Some(text) };
    let words = json!({
        "state": task.state_in_words(),
        "last_end": task.last_end(),
        "address": task.endpoint.as_ref().map(ToString::to_string),
        "size": size,
        "wanted": unless_the_size(task.wanted.to_string()),
        "range": unless_the_size(task.range.to_string()),
        "why": why,
    });
    json!({ "view": task, "words": words })
}

fn describe_incidents(job: &JobView, incidents: &Incidents) -> Vec<String> {
    let mut sentences = Vec::new();
    if let Some(user) = &incidents.cancelled_by {
        let what = if job.counts.cancelled == job.counts.total() { "it was" } else { "tasks were" };
        sentences.push(format!("{what} cancelled by {user}"));
    }
    for failure in &incidents.launch_failures {
        sentences.push(format!("it {failure}"));
    }
    let latest = &incidents.latest_restarts[incidents.latest_restarts.len().saturating_sub(RESTARTS_SHOWN)..];
    if incidents.restarts > latest.len() as u64 {
        sentences.push(format!("it has had {} restarts, of which the last {} were:", incidents.restarts, latest.len()));
    }
    for restart in latest {
        sentences.push(restart.ending(job.id));
    }
    sentences
}
