//! Taking servers out of JetStream's cluster. Otherwise they would count against its quorum for ever.

use neap_bus::server::Server;

use super::{
    host::Host,
    plan::Plan,
    progress::{connect, not_yet},
};
use crate::error::Error;

pub async fn expel(plan: &Plan, hosts: &[Host]) -> Result<(), Error> {
    if !try_to_expel(plan, hosts).await? {
        return Err(not_yet("no server takes the login with which a server is removed"));
    }
    Ok(())
}

/// Returns `false`, and does nothing, if no other server takes the rotation's system login.
pub async fn try_to_expel(plan: &Plan, hosts: &[Host]) -> Result<bool, Error> {
    if hosts.is_empty() {
        return Ok(true);
    }
    let Some(server) = any_server(plan, hosts).await else { return Ok(false) };
    for host in hosts {
        let expelled = server.expel(&host.server_name()).await;
        expelled.map_err(|error| not_yet(format!("cannot take {host} out of the cluster: {error}; try again")))?;
    }
    Ok(true)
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
