//! The latest events that match the reader's choice.

use neap_bus::wall;
use neap_messages::{
    JobId, Refusal,
    event::{Event, What},
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::parse;
use crate::web::{
    changes::capacity_after,
    feed::{Feed, is_failure},
};

const EVENTS_SHOWN: usize = 50;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Query {
    group: Option<Group>,
    /// A job's id, or else a part of a node's name.
    about: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Group {
    Failures,
    Capacity,
    Nodes,
    Jobs,
    Tasks,
    Cluster,
}

impl Group {
    fn has(self, what: &What) -> bool {
        match self {
            Self::Failures => is_failure(what),
            Self::Capacity => capacity_after(what).is_some(),
            Self::Nodes | Self::Jobs | Self::Tasks | Self::Cluster => self == Self::by_subject(what),
        }
    }

    fn by_subject(what: &What) -> Self {
        let topic = what.topic();
        if topic.kind.starts_with("task_") {
            Self::Tasks
        } else if topic.job.is_some() {
            Self::Jobs
        } else if topic.node.is_some() {
            Self::Nodes
        } else {
            Self::Cluster
        }
    }
}

pub fn events(feed: &Feed, query: &str) -> Result<Value, Refusal> {
    let Query { group, about } = parse(query)?;
    let about = about.trim().to_lowercase();
    let job = about.parse().ok().map(JobId);
    let is_about_it = |what: &What| {
        let topic = what.topic();
        if job.is_some() {
            return topic.job == job;
        }
        about.is_empty() || topic.node.is_some_and(|node| node.as_str().to_lowercase().contains(&about))
    };
    let events = feed.newest_first(|what| group.is_none_or(|group| group.has(what)) && is_about_it(what));
    let shown: Vec<Value> = events.iter().take(EVENTS_SHOWN).map(|event| describe(event)).collect();
    Ok(json!({ "events": shown, "more": events.len() > EVENTS_SHOWN, "now": wall() }))
}

fn describe(event: &Event) -> Value {
    let outcome = match &event.what {
        What::JobEnded { state, counts, .. } => Some(format!("{state} ({counts})")),
        What::TaskEnded { reason, exit_code, signal, .. } => Some(reason.in_words(*exit_code, *signal)),
        _ => None,
    };
    json!({ "view": event, "outcome": outcome, "is_failure": is_failure(&event.what) })
}
