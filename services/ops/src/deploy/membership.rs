//! Taking servers out of JetStream's cluster. Otherwise they would count against its quorum for ever.

use neap_bus::server::Server;

use super::{
    host::Host,
    plan::Plan,
    progress::{connect, not_yet},
};
use crate::error::Error;

pub async fn expel(plan: &Plan, hosts: &[Host]) -> Result<(), Error> {
    if hosts.is_empty() {
        return Ok(());
    }
    match any_server(plan, hosts).await {
        Some(server) => expel_through(&server, hosts).await,
        None => Err(not_yet("no server takes the login with which a server is removed")),
    }
}

/// If no server has been installed for the rotation, none has let a new one join.
pub async fn expel_if_joined(plan: &Plan, hosts: &[Host]) -> Result<(), Error> {
    if hosts.is_empty() {
        return Ok(());
    }
    match any_server(plan, hosts).await {
        Some(server) => expel_through(&server, hosts).await,
        None => Ok(()),
    }
}

async fn any_server(plan: &Plan, except: &[Host]) -> Option<Server> {
    for host in &plan.running_servers() {
        if !except.contains(host)
            && let Ok(server) = connect(plan, host).await
        {
            return Some(server);
        }
    }
    None
}

async fn expel_through(server: &Server, hosts: &[Host]) -> Result<(), Error> {
    for host in hosts {
        let expelled = server.expel(&host.server_name()).await;
        expelled.map_err(|error| not_yet(format!("cannot take {host} out of the cluster: {error}; try again")))?;
    }
    Ok(())
}
