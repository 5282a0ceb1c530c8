//! `neap nodes`.

use neap_messages::{Refusal, admin::Nodes, view::NodeView};
use serde_json::json;

use super::{
    terminal::{json, line, table},
    words::cell,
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
            ["NODE", "STATE", "ISOLATION", "TASKS", "CPUS ALLOCATED", "MEMORY ALLOCATED", "IN USE"],
            nodes.iter().map(row),
        );
    }
    Ok(exit::DONE)
}

fn row(node: &NodeView) -> [String; 7] {
    [
        node.name.to_string(),
        node.state.to_string(),
        node.isolation.to_string(),
        node.containers.to_string(),
        format!("{} of {}", node.allocated.cpu, node.capacity.cpu),
        format!("{} of {}", node.allocated.mem, node.capacity.mem),
        cell(node.used.as_ref()),
    ]
}
