//! Whether a cluster is empty, so that a restore may replace its store.

use neap_bus::{Store, backup::is_blank};
use neap_ledger::Ledger;
use neap_messages::{Code, QueueName, journal::Entry, queue::Queue, queue_rules::QueueRules};

use super::following::Following;
use crate::error::Error;

/// While a restore is under way, the bucket of uploads has an object of this name.
pub const UNFINISHED_RESTORE: &str = "unfinished-restore";

/// A cluster is empty if it has never had a job, and has no queue, rule or profile. What an interrupted restore has left counts
/// as empty too. `if_unreadable` says what the user can do about a store that cannot be read.
pub async fn must_be_empty(store: &Store, if_unreadable: &str) -> Result<(), Error> {
    if is_blank(store).await? || is_unfinished_restore(store).await? {
        return Ok(());
    }
    let mut following = Following::new(&store.journal);
    loop {
        let entry = following.next().await.map_err(|error| {
            let cause = error.to_string();
            let cause = cause.split(". ").next().unwrap_or_default();
            Code::Conflict.because(format!("the cluster may not be empty: {cause}. {if_unreadable}"))
        })?;
        if let Some(contents) = contents(following.replica.ledger()) {
            let problem = format!("the cluster is not empty: it has {contents}. A restore needs an empty one");
            return Err(Code::Conflict.because(problem).into());
        }
        if entry == Entry::CaughtUp {
            return Ok(());
        }
    }
}

async fn is_unfinished_restore(store: &Store) -> Result<bool, Error> {
    // The marker is stored after the journal has been made unusable, and no service can run until there is a snapshot.
    let has_marker = store.uploads.get(UNFINISHED_RESTORE).await?.is_some();
    Ok(has_marker && store.snapshots.revisions().await?.is_empty())
}

fn contents(ledger: &Ledger) -> Option<&'static str> {
    // The history always keeps the latest job. `last_job` would not do, since a node of an earlier cluster raises it.
    if !ledger.jobs().is_empty() {
        return Some("jobs");
    }
    let default_queue = QueueName::default();
    if ledger.queue_names().len() > 1 || *ledger.queue(&default_queue) != Queue::default() {
        return Some("queues");
    }
    if ledger.own_rules(&default_queue) != QueueRules::default() {
        return Some("rules for its default queue");
    }
    if !ledger.profiles().is_empty() {
        return Some("profiles");
    }
    None
}
