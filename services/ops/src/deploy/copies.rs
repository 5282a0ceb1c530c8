//! Whether the servers have caught up on every stream, so that one of them can be reloaded or taken away.

use std::{collections::BTreeSet, time::Duration};

use neap_bus::server::{Group, Server, Stream};
use tokio::time::sleep;

use super::progress::not_yet;
use crate::error::Error;

/// A busy copy of a stream is often a write behind, so it is looked at several times.
const LOOKS: usize = 10;
const LOOK_PAUSE: Duration = Duration::from_millis(200);
/// What an error calls JetStream's meta group.
const META_GROUP: &str = "the list of servers";

/// Each stream must be current on every server that keeps it and is `staying`. If `needs_all_copies`, those must be all
/// that it should have.
pub async fn check(servers: &[Server], staying: &BTreeSet<String>, needs_all_copies: bool) -> Result<(), Error> {
    let mut lagging = lagging_groups(servers, staying, needs_all_copies).await?;
    for _ in 1..LOOKS {
        if lagging.is_empty() {
            break;
        }
        sleep(LOOK_PAUSE).await;
        let still_lagging = lagging_groups(servers, staying, needs_all_copies).await?;
        lagging.retain(|group| still_lagging.contains(group));
    }
    if lagging.is_empty() {
        return Ok(());
    }
    let lagging = Vec::from_iter(lagging).join(", ");
    Err(not_yet(format!("the servers have not all caught up on {lagging}; try again in a moment")))
}

/// The names of the Raft groups that have no leader, or whose leader says that a member is behind.
async fn lagging_groups(
    servers: &[Server],
    staying: &BTreeSet<String>,
    needs_all_copies: bool,
) -> Result<BTreeSet<String>, Error> {
    let mut groups = BTreeSet::from([META_GROUP.to_owned()]);
    let mut current = BTreeSet::new();
    for server in servers {
        let name = server.name();
        let storage = server.storage().await.map_err(|error| not_yet(format!("cannot ask {name}: {error}")))?;
        if current_members(&storage.meta_cluster, &name).is_superset(staying) {
            current.insert(META_GROUP.to_owned());
        }
        for account in &storage.account_details {
            for stream in &account.stream_detail {
                let group = format!("{} of {}", stream.name, account.name);
                if is_current(stream, &name, staying, needs_all_copies) {
                    current.insert(group.clone());
                }
                groups.insert(group);
            }
        }
    }
    Ok(&groups - &current)
}

/// Only the stream's leader can say that it is.
fn is_current(stream: &Stream, asked: &str, staying: &BTreeSet<String>, needs_all_copies: bool) -> bool {
    let members = current_members(&stream.cluster, asked);
    if members.is_empty() {
        return false;
    }
    for member in &stream.cluster.replicas {
        if !member.current && staying.contains(&member.name) {
            return false;
        }
    }
    !needs_all_copies || members.intersection(staying).count() >= stream.config.num_replicas
}

/// The members that are current, the leader included. There are none unless the server that was `asked` leads.
fn current_members(group: &Group, asked: &str) -> BTreeSet<String> {
    let mut members = BTreeSet::new();
    if group.leader.as_deref() != Some(asked) {
        return members;
    }
    members.insert(asked.to_owned());
    for member in &group.replicas {
        if member.current {
            members.insert(member.name.clone());
        }
    }
    members
}
