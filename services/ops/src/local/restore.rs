//! Restoring a backup as the local cluster. The new store is built beside the old one, and takes its place only when whole.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::symlink,
    path::Path,
};

use neap_bus::backup::Server;
use neap_messages::Code;
use tokio::{select, sync::mpsc};

use super::{child::Child, lock::FolderLock, nats::Nats, shape::Shape, stop, store};
use crate::{
    backup::{Backup, Logins, fill, must_be_empty},
    error::Error,
    local_dir::LocalDir,
    private::make_private,
    signals::Signals,
    target::Target,
};

/// If the cluster was running, it is stopped, and the options with which to start it again are returned.
pub async fn restore(dir: &LocalDir, backup: &Backup) -> Result<Option<Shape>, Error> {
    let if_unreadable = format!("If it holds nothing that you need, run `neap down` and move {dir}/store away");
    let is_empty = async |logins: Logins| must_be_empty(&logins.create_store(1).await?, &if_unreadable).await;
    dir.create()?;
    let mut shape = None;
    if dir.running_credentials().is_ok() {
        is_empty(Logins::unrestricted(&Target::default().access()?).await?).await?;
        shape = Some(Shape::load(dir).unwrap_or_default());
        stop::stop(dir).await;
    }
    let mut signals = Signals::new()?;
    let Some(_lock) = FolderLock::take(dir).await? else {
        return Err(Code::Conflict.because(format!("a cluster is starting in {dir}, or another restore runs")).into());
    };
    // A restore that was killed has left its server running.
    stop::services(dir).await;

    let store = dir.root().join("store");
    if store::copy_file(dir).exists() {
        let problem = format!("the cluster may not be empty, since its store is being repaired. {if_unreadable}");
        return Err(Code::Conflict.because(problem).into());
    }
    // A cluster that was running is checked again, since a job may have arrived before it stopped.
    if store.join("jetstream").exists() {
        with_nats(dir, &store, &mut signals, is_empty).await?;
    }

    let draft = store.join("restoring");
    remove(&draft)?;
    make_private(&draft)?;
    let fill_draft =
        async |logins: Logins| fill(&logins, &logins.create_store(1).await?, backup, Server::WillRestart).await;
    let restored = with_nats(dir, &draft, &mut signals, fill_draft)
        .await
        .and_then(|()| take_over_nodes(dir, backup))
        .and_then(|()| put_in_place(&draft, &store).map_err(Error::io("replace", &store)));
    remove(&draft)?;
    restored.map(|()| shape)
}

/// Runs a NATS server on the folder `store` for as long as `work` takes. No credentials are published, so nothing else finds it.
async fn with_nats(
    dir: &LocalDir,
    store: &Path,
    signals: &mut Signals,
    work: impl AsyncFnOnce(Logins) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut nats = Nats::configure(dir)?;
    let server = Child::new(dir, "nats", nats.program.clone(), nats.args(store));
    let (report_death, mut deaths) = mpsc::channel(1);
    let connect_and_work = async {
        nats.wait_for_port().await?;
        work(Logins::unrestricted(&nats.access()).await?).await
    };
    let outcome = select! {
        biased;
        () = server.keep_running(|death| _ = report_death.try_send(death)) => unreachable!("it never returns"),
        Some(death) = deaths.recv() => Err(death),
        _ = signals.next() => Err(Error::broken("the restore was interrupted, and the cluster's store is as it was")),
        outcome = connect_and_work => outcome,
    };
    stop::services(dir).await;
    outcome
}

/// Gives this folder's nodes the identities that the nodes of those names have in the backup. Otherwise the scheduler would
/// turn them away until the others had timed out.
fn take_over_nodes(dir: &LocalDir, backup: &Backup) -> Result<(), Error> {
    for (name, identity) in &backup.nodes {
        if !name.as_str().starts_with("node-") {
            continue;
        }
        let node = dir.node(name);
        make_private(&node.0)?;
        let link = node.0.join("identity");
        _ = fs::remove_file(&link);
        symlink(identity.to_string(), &link).map_err(Error::io("write", &link))?;
    }
    Ok(())
}

/// If this is interrupted between its two renames, the cluster has no store, and so is as empty as it was.
fn put_in_place(draft: &Path, store: &Path) -> io::Result<()> {
    // NATS does not sync its files when it stops.
    rustix::fs::syncfs(File::open(draft)?)?;
    if store.join("jetstream").exists() {
        fs::rename(store.join("jetstream"), draft.join("replaced"))?;
    }
    fs::rename(draft.join("jetstream"), store.join("jetstream"))?;
    File::open(store)?.sync_all()
}

fn remove(folder: &Path) -> Result<(), Error> {
    if folder.exists() {
        fs::remove_dir_all(folder).map_err(Error::io("remove", folder))?;
    }
    Ok(())
}
