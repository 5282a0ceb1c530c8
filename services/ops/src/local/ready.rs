//! Waiting until the local cluster can take jobs.

use std::time::Duration;

use neap_client::Client;
use neap_messages::{
    Refusal,
    admin::{Overview, Ping},
    view::NodeView,
};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::{shape::Shape, upgrade};
use crate::error::Error;

const POLL_EVERY: Duration = Duration::from_millis(5);

/// A local cluster that can take jobs.
#[derive(Serialize, Deserialize)]
pub struct Ready {
    pub nodes: Vec<NodeView>,
    /// The dashboard's address.
    pub dashboard: Option<String>,
    pub unfinished_jobs: u64,
    /// Why the cluster's level could not be raised. The cluster works all the same.
    pub upgrade_refusal: Option<Refusal>,
    /// What was found damaged in the store, and what was done about it.
    #[serde(default)]
    pub repairs: Vec<String>,
}

/// How a supervisor's start went.
#[derive(Serialize, Deserialize)]
pub enum Started {
    Ready(Ready),
    /// Another supervisor has the cluster's folder.
    AlreadyRunning,
}

/// Returns once a scheduler leads, the upgrade is finished if it can be, and all the nodes of `shape` have joined.
pub async fn wait_until_ready(client: &Client, shape: &Shape) -> Result<Ready, Error> {
    let pong = client.keep_asking(Ping {}).await?;
    let upgrade_refusal = upgrade::finish_if_current(client, &pong).await.err();
    loop {
        let nodes = client.nodes().await?;
        let has_joined = |name| nodes.iter().any(|node| node.name == name && node.state.is_present());
        if shape.node_names().all(has_joined) {
            let unfinished_jobs = client.ask(Overview {}).await?.jobs;
            return Ok(Ready {
                nodes,
                dashboard: pong.dashboard,
                unfinished_jobs,
                upgrade_refusal,
                repairs: Vec::new(),
            });
        }
        sleep(POLL_EVERY).await;
    }
}
