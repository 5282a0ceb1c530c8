//! The cluster's totals, and a page each of its nodes and its queues.

use neap_bus::{now, wall};
use neap_ledger::Node;
use neap_messages::{Refusal, queue::QueueView};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Page, parse};
use crate::{
    Views,
    web::{activity::Activity, history::History},
};

const NODES_PER_PAGE: usize = 12;
const QUEUES_PER_PAGE: usize = 25;
const DEFAULT_SECONDS: u32 = 120;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Query {
    /// Only nodes whose name, or one of whose labels or counted resources, contains this text are shown.
    node: String,
    busiest: bool,
    node_page: usize,
    queue_page: usize,
    /// How far back the charts reach.
    seconds: Option<u32>,
}

pub fn cluster(views: &Views, history: &History, activity: &Activity, query: &str) -> Result<Value, Refusal> {
    let query: Query = parse(query)?;
    let seconds = query.seconds.unwrap_or(DEFAULT_SECONDS);
    let overview = views.totals();
    Ok(json!({
        "trouble": activity.trouble(now().mono),
        "series": history.of_cluster(seconds, &overview.levels, wall()),
        "overview": overview,
        "nodes": nodes(views, history, &query, seconds),
        "queues": queues(views, query.queue_page),
    }))
}

fn nodes(views: &Views, history: &History, query: &Query, seconds: u32) -> Value {
    let mut nodes = if query.busiest { views.busiest_first() } else { views.ledger().nodes().values().collect() };
    let text = query.node.trim().to_lowercase();
    if !text.is_empty() {
        nodes.retain(|node| is_found_by(node, &text));
    }
    let page = Page::new(query.node_page, NODES_PER_PAGE, nodes.len());
    let mut items = Vec::new();
    for node in page.of(&nodes) {
        let series = history.of_node(&node.name, seconds, &views.levels(node), wall());
        items.push(json!({ "view": views.node_view(node), "series": series }));
    }
    page.with_items(&items)
}

/// `text` is in lower case.
fn is_found_by(node: &Node, text: &str) -> bool {
    let contains_it = |name: &str| name.to_lowercase().contains(text);
    for (key, value) in &node.terms.lending.labels {
        let Some(value) = value else { continue };
        let label = format!("{key}={value}");
        // A whole label must match exactly, or `rack=1` would find `rack=12` too.
        let is_whole_label = text.contains('=') && !text.ends_with('=');
        let matches = if is_whole_label { label.eq_ignore_ascii_case(text) } else { contains_it(&label) };
        if matches {
            return true;
        }
    }
    contains_it(node.name.as_str()) || node.offered().counted.keys().any(|name| contains_it(name.as_str()))
}

fn queues(views: &Views, number: usize) -> Value {
    let queues: Vec<QueueView> = views.queue_views().into_values().collect();
    let page = Page::new(number, QUEUES_PER_PAGE, queues.len());
    page.with_items(page.of(&queues))
}
