//! `neap nodes`.

use neap_messages::{Resources, view::NodeView};
use serde_json::json;

use crate::{
    failure::{Outcome, exit},
    global::Global,
    print::{json, line, table},
    words::{cell, counted_share, labels, share},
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
                "ROOM FOR MORE",
                "LABELS",
                "NOTE",
            ],
            nodes.iter().map(row),
        );
    }
    Ok(exit::DONE)
}

fn row(node: &NodeView) -> [String; 12] {
    [
        node.name.to_string(),
        node.state.to_string(),
        node.isolation.to_string(),
        node.containers.to_string(),
        format!("{} of {}", node.allocated.cpu, node.capacity.cpu),
        format!("{} of {}", node.allocated.mem, node.capacity.mem),
        counted_share(&node.allocated, &node.capacity),
        cell(node.used.as_ref().map(|used| share(used, &node.capacity))),
        cell(Some(&node.opportunistic).filter(|sizes| **sizes != Resources::default())),
        cell(node.headroom.as_ref().map(|headroom| &headroom.room)),
        labels(&node.labels),
        cell(node.set_aside.as_ref().map(|_| "set aside").or(node.file_problem.as_ref().map(|_| "its file is broken"))),
    ]
}
