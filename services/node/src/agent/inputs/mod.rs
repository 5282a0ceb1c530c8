//! Getting a task what its launch only refers to: its line, its shipped files, its login, and its image.

mod account;
mod archives;
mod bounds;
mod images;
mod lines;
mod unpack;

use std::{
    collections::BTreeSet,
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    rc::Rc,
    time::{Duration, SystemTime},
};

use neap_bus::Bus;
use neap_client::{Client, Patience};
use neap_keeper::{Fault, NodeDir, RunAs, dir::remove_tree, fault::Doing};
use neap_keeper_core::protocol::{Inputs, StartOrder};
use neap_messages::{Code, Login, Refusal, Shipment};
use rustix::process::geteuid;
use tokio::task::spawn_blocking;
use tracing::warn;

pub use self::images::Images;
use self::{archives::Archives, lines::LinePages, unpack::Unpacking};
use crate::Settings;

/// An archive is kept for this long after a task last needed it.
const ARCHIVES_KEPT: Duration = Duration::from_secs(600);

/// Fetches inputs from admin.
pub struct Fetcher {
    bus: Bus,
    dir: NodeDir,
    run_as: RunAs,
    pages: LinePages,
    archives: Archives,
    pub images: Rc<Images>,
}

impl Fetcher {
    pub fn new(bus: Bus, settings: &Settings) -> Self {
        let admin = Client::new(bus.clone()).with_patience(Patience::FOREVER);
        Self {
            bus,
            dir: settings.dir.clone(),
            run_as: settings.run_as,
            pages: LinePages::new(admin.clone()),
            images: Images::new(admin.clone(), settings),
            archives: Archives::new(admin, settings.dir.clone()),
        }
    }

    /// Waits for as long as admin or the store is away. A refusal with the code `Unavailable` is no fault of the job's.
    pub async fn fetch(&self, order: &StartOrder) -> Result<Inputs, Refusal> {
        let StartOrder { id, launch, .. } = order;
        let mut inputs = Inputs::default();
        if let Some(image) = &order.image {
            inputs.image = Some(Box::new(self.images.fetch(order, image).await?));
        }
        if launch.ship.is_some() || launch.login.is_some() {
            let folder = self.dir.inputs(*id);
            on_disk(move || make_private(&folder).at("create", &folder)).await?;
        }
        if let Some(lines) = &launch.lines {
            inputs.env.insert("NEAP_LINE".into(), self.pages.line(order, lines).await?);
        }
        if let Some(shipment) = launch.ship {
            inputs.folder = Some(self.shipped_files(order, shipment).await?);
        }
        if let Some(Login { credentials }) = &launch.login {
            let file = self.dir.inputs(*id).join("creds");
            inputs.env.insert("NEAP_CREDS".into(), file.display().to_string());
            let text = credentials.clone().unwrap_or_default();
            on_disk(move || create(&file).and_then(|mut open| open.write_all(text.as_bytes())).at("write", &file))
                .await?;
            inputs.env.insert("NEAP_URL".into(), self.bus.url().into());
        }
        Ok(inputs)
    }

    /// Returns the folder that holds the task's own copy of the files.
    async fn shipped_files(&self, order: &StartOrder, shipment: Shipment) -> Result<PathBuf, Refusal> {
        let archive = self.archives.find(order, shipment);
        // The archive is opened only then, so that waiting tasks hold no descriptors.
        let _permit = archive.unpackers.acquire().await.expect("the semaphore is never closed");
        let archive = self.archives.open(&archive, order.id, shipment).await?;
        let folder = self.dir.inputs(order.id).join("files");
        Unpacking { archive, folder: folder.clone(), owner: order.owner.clone(), run_as: self.run_as }.run().await?;
        Ok(folder)
    }
}

/// Of admin's refusals, only those for an input that is lost or damaged fail the task, since no other node could run it either.
fn blame(refusal: Refusal) -> Refusal {
    match refusal.code {
        Code::NotFound | Code::Invalid => refusal,
        _ => Code::Unavailable.because(format!("cannot fetch the task's input: {refusal}")),
    }
}

/// Runs `work` on another thread, since the agent's own must never wait for a disk.
async fn on_disk<T: Send + 'static>(work: impl FnOnce() -> Result<T, Fault> + Send + 'static) -> Result<T, Refusal> {
    spawn_blocking(work).await.expect("work on files does not panic").map_err(own_fault)
}

fn own_fault(fault: Fault) -> Refusal {
    Code::Unavailable.because(fault.to_string())
}

/// A folder from an earlier try may have been handed to the task's account, and then nothing in it can be trusted.
fn make_private(folder: &Path) -> io::Result<()> {
    if folder.metadata().is_ok_and(|folder| folder.uid() != geteuid().as_raw()) {
        remove_tree(folder);
        if folder.exists() {
            return Err(io::Error::other("cannot remove what an earlier try left there"));
        }
    }
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

fn create(path: &Path) -> io::Result<File> {
    fs::create_dir_all(path.with_file_name(""))?;
    File::options().create(true).write(true).truncate(true).mode(0o600).open(path)
}

/// Removes a file or a folder, if it is there, and logs a failure.
fn remove(path: &Path) {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::IsADirectory => remove_tree(path),
        Err(error) if error.kind() != io::ErrorKind::NotFound => warn!("cannot remove {}: {error}", path.display()),
        _ => {}
    }
}

/// Removes archives that are no longer used, and what an agent that was killed has left of containers' inputs.
pub fn sweep(dir: &NodeDir, spare: &BTreeSet<PathBuf>, now: SystemTime) {
    for folder in [dir.archives(), dir.all_inputs()] {
        if let Err(error) = sweep_folder(&folder, spare, now) {
            warn!("cannot clear up {}: {error}", folder.display());
        }
    }
}

fn sweep_folder(folder: &Path, spare: &BTreeSet<PathBuf>, now: SystemTime) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        // A task can give its folder any time, so one in the future counts as old too.
        let is_recent = |used: SystemTime| (now - ARCHIVES_KEPT..now + ARCHIVES_KEPT).contains(&used);
        let was_used_lately = path.symlink_metadata().and_then(|file| file.modified()).is_ok_and(is_recent);
        if !was_used_lately && !spare.contains(&path) {
            remove(&path);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use neap_messages::ContainerId;

    use super::*;

    #[test]
    fn a_sweep_spares_what_is_in_use_or_was_lately() {
        let root = tempfile::tempdir().unwrap();
        let dir = NodeDir(root.path().into());
        let files =
            [dir.archives().join("a"), dir.inputs(ContainerId(1)).join("f"), dir.inputs(ContainerId(2)).join("f")];
        for file in &files {
            create(file).unwrap();
        }
        let left_after = |time| {
            sweep(&dir, &[dir.inputs(ContainerId(2))].into(), SystemTime::now() + time);
            files.each_ref().map(|file| file.exists())
        };
        assert_eq!([left_after(ARCHIVES_KEPT / 2), left_after(2 * ARCHIVES_KEPT)], [[true; 3], [false, false, true]]);
    }
}
