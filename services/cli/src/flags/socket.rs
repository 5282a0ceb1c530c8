//! The flag that names the socket of the agent on this machine.

use std::path::PathBuf;

use clap::Args;
use neap_messages::NodeName;
use neap_ops::{Error, agent_socket::AgentSocket};

#[derive(Args)]
pub struct SocketArgs {
    /// The agent's socket, if it is neither in NEAP_DIR nor where `neap deploy` puts it
    #[arg(long, env = "NEAP_NODE_SOCKET", value_name = "PATH")]
    socket: Option<PathBuf>,
}

impl SocketArgs {
    pub fn find(&self, node: Option<&NodeName>) -> Result<AgentSocket, Error> {
        AgentSocket::find(self.socket.clone(), node)
    }
}
