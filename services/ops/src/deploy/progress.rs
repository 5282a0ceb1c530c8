//! Asking the servers whether a stage of a rotation is installed. Going on before that would cut hosts off.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    path::Path,
};

use neap_bus::{Access, ConnectError, server::Server};
use neap_messages::Code;

use super::{
    copies,
    host::Host,
    login::Login,
    nsc,
    plan::Plan,
    stage::{Rotation, Stage},
};
use crate::error::Error;

/// How many connections an error names.
const NAMED: usize = 10;

pub fn not_yet(problem: impl Display) -> Error {
    Code::Conflict.because(format!("this stage is not complete: {problem}")).into()
}

pub async fn check(dir: &Path, plan: &Plan) -> Result<(), Error> {
    let Some(rotation) = &plan.rotation else { return Ok(()) };
    if !plan.has_own_servers() {
        return check_existing(dir, plan, rotation).await;
    }
    let mut servers = Vec::new();
    for host in &plan.setup.servers {
        let server = connect(plan, host).await.map_err(|error| match error {
            ConnectError::Denied { .. } => not_yet(format!("{host} has not been installed from its new folder")),
            error => not_yet(error),
        })?;
        if rotation.stage >= Stage::Retire
            && let Some(identity) = plan.identity(host)
            && !server.presents(&identity.certificate)
        {
            return Err(not_yet(format!("{host} still presents its old certificate: install its whole folder")));
        }
        servers.push(server);
    }
    let staying = BTreeSet::from_iter(servers.iter().map(Server::name));
    if rotation.stage == Stage::Accept {
        for host in &plan.leaving_servers() {
            match connect(plan, host).await {
                Ok(server) => servers.push(server),
                Err(ConnectError::Denied { .. }) => {
                    return Err(not_yet(format!("{host} still runs, so install its new folder too, or stop it")));
                }
                // A server is often replaced because it is dead.
                Err(_) => {}
            }
        }
    }
    if rotation.stage == Stage::Switch {
        check_stopped(plan).await?;
        check_connections(plan, rotation, &servers).await?;
    }
    if staying.len() > 1 {
        copies::check(&servers, &staying, rotation.stage >= Stage::Retire).await?;
    }
    Ok(())
}

/// Logs in to one server with the system login of the present stage.
pub async fn connect(plan: &Plan, host: &Host) -> Result<Server, ConnectError> {
    Server::connect(&Access { url: Some(host.url(plan.port)), ..plan.system_access().unwrap_or_default() }).await
}

/// A server that is stopped hands the streams that it leads to the others. One that is taken out of the cluster while it
/// runs does not, and nothing can be written until the others have noticed and voted.
async fn check_stopped(plan: &Plan) -> Result<(), Error> {
    for host in &plan.leaving_servers() {
        if matches!(connect(plan, host).await, Ok(_) | Err(ConnectError::Denied { .. })) {
            return Err(not_yet(format!("NATS still runs on {host}")));
        }
    }
    Ok(())
}

/// Nobody may still be connected with a login that the next stage refuses.
async fn check_connections(plan: &Plan, rotation: &Rotation, servers: &[Server]) -> Result<(), Error> {
    let old_logins = rotation.before.logins_not_in(&plan.setup);
    let old_users = BTreeMap::from_iter(old_logins.iter().map(|login| (login.user(&plan.cluster), &login.sender)));
    let mut laggards = BTreeSet::new();
    for server in servers {
        let connections = server.connections().await;
        for connection in connections.map_err(|error| not_yet(format!("cannot ask {}: {error}", server.name())))? {
            if let Some(sender) = old_users.get(&connection.authorized_user) {
                laggards.insert(format!("the {sender} (from {})", connection.ip));
            }
        }
    }
    if laggards.is_empty() {
        return Ok(());
    }
    let mut named = Vec::from_iter(laggards.iter().take(NAMED).cloned()).join(", ");
    if laggards.len() > NAMED {
        named += &format!(" and {} more", laggards.len() - NAMED);
    }
    Err(not_yet(format!("these are still connected with their old credentials: {named}")))
}

/// Without the system account, all that can be learned is which logins the servers take.
async fn check_existing(dir: &Path, plan: &Plan, rotation: &Rotation) -> Result<(), Error> {
    for url in &plan.setup.urls {
        for login in plan.setup.logins_not_in(&rotation.before) {
            if !is_taken(dir, plan, login, url).await? {
                return Err(not_yet(format!("{url} does not take the new login of the {}", login.sender)));
            }
        }
        if rotation.stage >= Stage::Retire {
            for login in rotation.before.logins_not_in(&plan.setup) {
                if is_taken(dir, plan, login, url).await? {
                    return Err(not_yet(format!("{url} still takes the old login of the {}", login.sender)));
                }
            }
        }
    }
    Ok(())
}

async fn is_taken(dir: &Path, plan: &Plan, login: &Login, url: &str) -> Result<bool, Error> {
    let mut access = plan.access(login);
    if plan.nsc_account.is_some() {
        let Some(issued) = nsc::credentials(dir, plan, login)? else { return Ok(false) };
        access = Access::parse(&issued).map_err(Error::broken)?;
    }
    // From the third stage on, the servers must have certificates of the new authority.
    let has_retired = plan.rotation.as_ref().is_some_and(|rotation| rotation.stage >= Stage::Retire);
    let ca = if has_retired { plan.setup.ca.clone() } else { plan.trusted() };
    match Server::connect(&Access { url: Some(url.into()), ca, ..access }).await {
        Ok(_) => Ok(true),
        Err(ConnectError::Denied { .. }) => Ok(false),
        Err(error) => Err(not_yet(error)),
    }
}
