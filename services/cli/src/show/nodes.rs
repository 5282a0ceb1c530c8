//! `neap nodes`.

use neap_messages::{Refusal, Resources, admin::Nodes, view::NodeView};
use serde_json::json;

use super::{
    terminal::{json, line, table},
    words::{cell, counted_share, labels, share},
};
use crate::{
    client::Client,
    failure::{Outcome, exit},
};

pub async fn all_nodes(client: &Client) -> Result<Vec<NodeView>, Refusal> {
    let (mut nodes, mut from) = (Vec::new(), None);
    loop {
        let page = client.ask(Nodes { from }).await?;
        nodes.extend(page.nodes);
        from = page.next;
        if from.is_none() {
            return Ok(nodes);
        }
    }
}

pub async fn nodes(client: &Client) -> Outcome {
    let nodes = all_nodes(client).await?;
    if client.json {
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
