//! Finding and asking the agent on this machine.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use clap::Args;
use neap_messages::{Code, NodeName, Refusal};
use neap_node::local::{self, Addressed, Answer, Request};
use tokio::time::{sleep, timeout};

use crate::{deploy, failure::Failure, local::LocalDir};

/// Longer than an agent takes to restart.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct SocketArgs {
    /// The agent's socket, if it is neither in NEAP_DIR nor where `neap deploy` puts it
    #[arg(long, env = "NEAP_NODE_SOCKET", value_name = "PATH")]
    socket: Option<PathBuf>,
}

pub struct Socket {
    path: PathBuf,
    node: Option<NodeName>,
}

impl SocketArgs {
    pub fn find(&self, node: Option<&NodeName>) -> Result<Socket, Failure> {
        Ok(Socket { path: self.path(node)?, node: node.cloned() })
    }

    fn path(&self, node: Option<&NodeName>) -> Result<PathBuf, Failure> {
        if let Some(socket) = &self.socket {
            return Ok(socket.clone());
        }
        let (dir, deployed) = (LocalDir::find()?, PathBuf::from(deploy::DATA_DIR).join(deploy::SOCKET));
        let mut nodes = node.map_or_else(|| dir.running_nodes(), |node| vec![dir.node(node)]);
        nodes.retain(|node| node.agent_socket().try_exists().unwrap_or(true));
        match (&nodes[..], node) {
            ([only], _) => Ok(only.agent_socket()),
            ([], _) if deployed.exists() => Ok(deployed),
            ([], Some(node)) => {
                Err(Code::NotFound.because(format!("there is no node named {node} in {dir}: give --socket")).into())
            }
            ([], None) => {
                Err(Failure::broken(format!("no node is running in {dir}: start one with `neap up`, or give --socket")))
            }
            (_, _) => Err(Code::Ambiguous.because("several nodes run on this machine: choose one with --node").into()),
        }
    }
}

impl Socket {
    pub async fn ask(&self, request: &Request) -> Result<Answer, Refusal> {
        let (began, request) = (Instant::now(), Addressed { node: self.node.clone(), request: request.clone() });
        loop {
            let silent = |_| Code::Unavailable.because("the node's agent does not answer");
            match timeout(PATIENCE, local::ask(&self.path, request.clone())).await.map_err(silent).flatten() {
                Err(refusal) if refusal.code == Code::Unavailable && began.elapsed() < PATIENCE => {}
                answer => return answer,
            }
            sleep(Duration::from_millis(50)).await;
        }
    }
}
