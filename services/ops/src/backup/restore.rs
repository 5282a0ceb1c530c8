//! Writing a backup into a store.

use std::{num::NonZeroUsize, time::Duration};

use neap_bus::{
    Store,
    backup::{Filler, Server, delete_store, is_blank, next_announced},
};
use neap_messages::Code;

use super::{
    check::Backup,
    file::Record,
    logins::Logins,
    vacancy::{UNFINISHED_RESTORE, must_be_empty},
};
use crate::{config::Config, error::Error, target::Target};

/// A scheduler that runs writes a batch within this time, even if it has to take over first.
const SCHEDULER_WRITES_WITHIN: Duration = Duration::from_secs(3);
const HOW_TO_CLEAR: &str = "To clear the store, stop NATS on all servers, move the folder `jetstream` out of each \
                            one's `store_dir`, and start them again";

/// Restores a cluster whose NATS runs, and whose control services do not. Returns how many servers keep a copy of the journal.
///
/// Without `replicas`, that number comes from the `control.toml` beside the credentials, or else from the store that is replaced.
pub async fn restore(target: &Target, backup: &Backup, replicas: Option<NonZeroUsize>) -> Result<usize, Error> {
    let replicas = match replicas {
        Some(replicas) => Some(replicas),
        None => configured_replicas(target)?,
    };
    let logins = Logins::of(target).await?;
    let mut store = logins.create_store(replicas.map_or(1, usize::from)).await?;
    let found_replicas = store.journal.replicas().await?;
    let replicas = replicas.map_or(found_replicas, usize::from);

    // The wait also outlasts a stale server, and no job can arrive after it.
    let scheduler_runs = next_announced(&logins.admin, SCHEDULER_WRITES_WITHIN).await.is_some();
    must_be_empty(&store, HOW_TO_CLEAR).await?;
    if scheduler_runs {
        let problem =
            "a scheduler is running: stop the control services on all hosts, and start them after the restore";
        return Err(Code::Conflict.because(problem).into());
    }
    if !is_blank(&store).await? || replicas != found_replicas {
        if !delete_store(&logins.scheduler).await? {
            let problem = format!(
                "the cluster has no jobs, but services or an interrupted restore have written to its store, and NATS does not \
                 let neap delete it. {HOW_TO_CLEAR}"
            );
            return Err(Code::Conflict.because(problem).into());
        }
        store = logins.create_store(replicas).await?;
    }
    fill(&logins, &store, backup, Server::RunsOn).await.map_err(|error| {
        Error::broken(format!("{error}. The restore is not complete: clear the store, and repeat it"))
    })?;
    Ok(replicas)
}

fn configured_replicas(target: &Target) -> Result<Option<NonZeroUsize>, Error> {
    let Some(credentials) = &target.creds else { return Ok(None) };
    let settings = credentials.with_file_name("control.toml");
    if !settings.exists() {
        return Ok(None);
    }
    Ok(Config::load(&settings)?.control.and_then(|control| control.replicas))
}

/// Fills a blank store. The journal is cut off from its beginning first, and the snapshot that leads up to it is stored last.
/// In between, every service finds the store damaged, so none can take a part of the backup for the whole.
pub async fn fill(logins: &Logins, store: &Store, backup: &Backup, server: Server) -> Result<(), Error> {
    let base = &backup.base;
    let mut journal = Filler::of_journal(&logins.scheduler, &logins.admin, base.revision, server).await?;
    let mut events = Filler::of_events(&logins.admin);
    store.uploads.put(UNFINISHED_RESTORE, &[]).await?;

    let mut reader = backup.reader()?;
    for position in 1.. {
        match reader.read().map_err(|flaw| backup.refuse(flaw))? {
            Record::Batch(batch) if position > base.position => journal.push(batch).await?,
            Record::Batch(_) | Record::Start(_) => {}
            Record::Input { name, bytes } => store.uploads.put(&name, &bytes).await?,
            Record::Events(message) => events.push(message).await?,
            Record::End { .. } => break,
        }
    }
    journal.flush().await?;
    events.flush().await?;
    if reader.checksum() != backup.checksum {
        return Err(backup.refuse("it was changed during the restore"));
    }
    store.snapshots.save(base.revision, &base.snapshot).await?;
    // The restore is complete even if this fails, and admin sweeps the marker away later.
    _ = store.uploads.delete(UNFINISHED_RESTORE).await;
    Ok(())
}
