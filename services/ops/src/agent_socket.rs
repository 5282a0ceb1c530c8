//! Finding and asking the agent on this machine.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use neap_messages::{Code, NodeName, Refusal};
use neap_node::local::{self, Addressed, Answer, Request};
use tokio::time::{sleep, timeout};

use crate::{deploy, error::Error, local_dir::LocalDir};

/// How long a request is repeated. This is longer than an agent takes to restart.
const PATIENCE: Duration = Duration::from_secs(5);
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(50);

pub struct AgentSocket {
    path: PathBuf,
    /// If a node is named, any other agent refuses the requests.
    node: Option<NodeName>,
}

impl AgentSocket {
    /// Without a `path`, it looks in the local cluster's folder, and then where `neap deploy` puts the socket.
    pub fn find(path: Option<PathBuf>, node: Option<&NodeName>) -> Result<Self, Error> {
        let path = match path {
            Some(path) => path,
            None => search(node)?,
        };
        Ok(Self { path, node: node.cloned() })
    }

    pub async fn ask(&self, request: &Request) -> Result<Answer, Refusal> {
        let request = Addressed { node: self.node.clone(), request: request.clone() };
        let began = Instant::now();
        loop {
            let Ok(answer) = timeout(PATIENCE, local::ask(&self.path, request.clone())).await else {
                return Err(Code::Unavailable.because("the node's agent does not answer"));
            };
            match answer {
                Err(refusal) if refusal.code == Code::Unavailable && began.elapsed() < PATIENCE => {
                    sleep(ASK_AGAIN_AFTER).await;
                }
                answer => return answer,
            }
        }
    }
}

fn search(node: Option<&NodeName>) -> Result<PathBuf, Error> {
    let dir = LocalDir::find()?;
    let mut candidates = match node {
        Some(node) => vec![dir.node(node)],
        None => dir.running_nodes(),
    };
    candidates.retain(|node| node.agent_socket().try_exists().unwrap_or(true));
    let deployed = PathBuf::from(deploy::DATA_DIR).join(deploy::SOCKET);
    match (&candidates[..], node) {
        ([only], _) => Ok(only.agent_socket()),
        ([], _) if deployed.exists() => Ok(deployed),
        ([], Some(node)) => {
            Err(Code::NotFound.because(format!("there is no node named {node} in {dir}: give --socket")).into())
        }
        ([], None) => {
            Err(Error::broken(format!("no node is running in {dir}: start one with `neap up`, or give --socket")))
        }
        (_, _) => Err(Code::Ambiguous.because("several nodes run on this machine: choose one with --node").into()),
    }
}
