//! `neap nodes`.

use neap_messages::view::NodeView;
use serde_json::json;

use crate::{
    failure::{Outcome, exit},
    global::Global,
    print::{json, line, table},
    words::{cell, counted_share, labels, share, unless_zero},
};

pub async fn nodes(global: &Global) -> Outcome {
    let client = &global.connect().await?;
    let nodes = client.nodes().await?;
    if global.json {
        json(&json!({ "nodes": nodes }));
    } else if nodes.is_empty() {
        line("no node has joined; `neap serve node` starts one");
    } else {
        table(
            [
                "NODE",
                "STATE",
                "ISOLATION",
                "TASKS",
                "CPUS ALLOCATED",
                "MEMORY ALLOCATED",
                "OTHER ALLOCATED",
                "IN USE",
                "OPPORTUNISTIC",
                "OPPORTUNISTIC ROOM",
                "LABELS",
                "NOTE",
            ],
            nodes.iter().map(row),
        );
    }
    Ok(exit::DONE)
}

fn row(node: &NodeView) -> [String; 12] {
    let note = if node.set_aside.is_some() {
        "set aside"
    } else if node.file_problem.is_some() {
        "its file is broken"
    } else {
        ""
    };
    [
        node.name.to_string(),
        node.state.to_string(),
        node.isolation.to_string(),
        node.containers.to_string(),
        format!("{} of {}", node.allocated.cpu, node.capacity.cpu),
        format!("{} of {}", node.allocated.mem, node.capacity.mem),
        counted_share(&node.allocated, &node.capacity),
        cell(node.used.as_ref().map(|used| share(used, &node.capacity))),
        unless_zero(&node.opportunistic),
        cell(node.headroom.as_ref().map(|headroom| &headroom.room)),
        labels(&node.labels),
        note.into(),
    ]
}
