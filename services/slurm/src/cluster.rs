//! Reaching the cluster, and the names of its users.

use std::time::{Duration, Instant};

use neap_client::{Access, Client, Patience};
use neap_messages::UserName;
use nix::unistd::{Uid, User};
use tokio::time::sleep;

use crate::failure::Failure;

const RECONNECT_AFTER: Duration = Duration::from_millis(100);

/// Connects to the cluster that `neap` would use. A workflow tool may give up at the first error, so this waits for a
/// server or an agent that is being restarted.
pub async fn connect() -> Result<Client, Failure> {
    let began = Instant::now();
    loop {
        match Client::connect(&access()?).await {
            Err(error) if error.is_transient() && began.elapsed() < Patience::FAILOVER.limit() => {}
            connected => return connected.map_err(Failure::new),
        }
        sleep(RECONNECT_AFTER).await;
    }
}

fn access() -> Result<Access, Failure> {
    let advice = "start a cluster with `neap up`, or name one in NEAP_CREDS";
    Access::from_env().map_err(|error| Failure::new(format!("{error}: {advice}")))
}

pub fn cluster_name() -> Result<String, Failure> {
    Ok(access()?.cluster.to_string())
}

/// The name under which the cluster knows the caller.
pub fn own_user() -> Result<UserName, Failure> {
    Ok(access()?.sender().name.into())
}

/// The name of the account that runs this process.
pub fn own_account() -> String {
    let uid = Uid::effective();
    User::from_uid(uid).ok().flatten().map_or(uid.to_string(), |user| user.name)
}

/// The users that `--user` and `--me` name. A number stands for the account with that uid.
pub fn users_named_exactly(names: &[String], me: bool) -> Result<Vec<UserName>, Failure> {
    let mut users = Vec::new();
    for name in names {
        let account = name.parse().ok().and_then(|uid| User::from_uid(Uid::from_raw(uid)).ok().flatten());
        users.push(account.map_or(name.clone(), |account| account.name).parse().map_err(Failure::new)?);
    }
    if me {
        users.push(own_user()?);
    }
    Ok(users)
}

/// The same for a listing. Tools look for their jobs under their account, which need not be the name of their login.
pub fn users_named(names: &[String], me: bool) -> Result<Vec<UserName>, Failure> {
    users_named_exactly(names, me || names.contains(&own_account()))
}

/// The uid of a user's account on this machine, or that of `nobody`.
pub fn uid_of(user: &UserName) -> u32 {
    const NOBODY: u32 = 65534;
    User::from_name(user.as_str()).ok().flatten().map_or(NOBODY, |account| account.uid.as_raw())
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
