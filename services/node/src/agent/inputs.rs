//! Getting a task what its launch only refers to: its line, its shipped files, and its login.

use std::{
    collections::{BTreeSet, VecDeque},
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use neap_bus::Bus;
use neap_client::{Client, Patience};
use neap_keeper::{Fault, NodeDir, dir::remove_tree, fault::Doing};
use neap_keeper_core::protocol::{Inputs, StartOrder};
use neap_messages::{
    Attempt, Code, ContainerId, JobId, LinePage, Lines, Login, Refusal, Shipment, Token,
    node::{FetchLines, FetchPiece},
};
use rustix::process::geteuid;
use tokio::{io::AsyncWriteExt, sync::Mutex, task::spawn_blocking};

use crate::Settings;

const PAGES_CACHED: usize = 8;
/// An archive is kept for this long after a task last needed it.
const ARCHIVES_KEPT: Duration = Duration::from_secs(600);

/// Fetches inputs from admin, and caches them by job as well as by upload, since a user chooses an upload's id. One task
/// at a time uses each cache, so that tasks which need the same thing fetch it once.
pub struct Fetcher {
    bus: Bus,
    admin: Client,
    dir: NodeDir,
    pages: Mutex<VecDeque<(JobId, Token, LinePage)>>,
    archives: Mutex<()>,
}

impl Fetcher {
    pub fn new(bus: Bus, settings: &Settings) -> Self {
        let admin = Client::new(bus.clone()).with_patience(Patience::FOREVER);
        Self { bus, admin, dir: settings.dir.clone(), pages: Mutex::default(), archives: Mutex::default() }
    }

    /// Waits for as long as admin is away. A refusal with the code `Unavailable` is this node's own fault.
    pub async fn fetch(&self, StartOrder { id, attempt, launch, .. }: &StartOrder) -> Result<Inputs, Refusal> {
        let mut inputs = Inputs::default();
        if launch.ship.is_some() || launch.login.is_some() {
            let folder = self.dir.inputs(*id);
            on_disk(move || make_private(&folder).at("create", &folder)).await?;
        }
        if let Some(lines) = &launch.lines {
            inputs.env.insert("NEAP_LINE".into(), self.line(*id, *attempt, lines).await?);
        }
        if let Some(shipment) = launch.ship {
            let archive = self.archive(*id, attempt.job, shipment).await?;
            let folder = self.dir.inputs(*id).join("files");
            inputs.folder = Some(folder.clone());
            spawn_blocking(move || unpack(archive, &folder)).await.expect("unpacking does not panic")?;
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

    async fn line(&self, container: ContainerId, attempt: Attempt, lines: &Lines) -> Result<String, Refusal> {
        let Attempt { job, index, .. } = attempt;
        let mut pages = self.pages.lock().await;
        let of_job = pages.iter().filter(|(cached, upload, _)| *cached == job && *upload == lines.upload);
        if let Some(line) = of_job.filter_map(|(_, _, page)| page.line(index)).next() {
            return Ok(line.clone());
        }
        let page = self.admin.ask(FetchLines { container }).await?;
        let line = page.line(index).cloned();
        pages.push_front((job, lines.upload, page));
        pages.truncate(PAGES_CACHED);
        line.ok_or_else(|| Code::NotFound.because(format!("the job's input has no line {index}")))
    }

    async fn archive(&self, container: ContainerId, job: JobId, shipment: Shipment) -> Result<File, Refusal> {
        let _one_at_a_time = self.archives.lock().await;
        let path = self.dir.archives().join(format!("{job}-{}", shipment.upload));
        if !tokio::fs::try_exists(&path).await.unwrap_or(false) {
            self.download(container, shipment, &path).await?;
        }
        on_disk(move || {
            let file = File::open(&path).at("open", &path)?;
            file.set_modified(SystemTime::now()).at("open", &path)?;
            Ok(file)
        })
        .await
    }

    async fn download(&self, container: ContainerId, shipment: Shipment, path: &Path) -> Result<(), Refusal> {
        let draft = path.with_extension("new");
        let to_create = draft.clone();
        let mut file = tokio::fs::File::from(on_disk(move || create(&to_create).at("create", &to_create)).await?);
        for number in 0..shipment.pieces {
            let piece = self.admin.ask(FetchPiece { container, number }).await?;
            file.write_all(&piece.bytes).await.at("write", &draft).map_err(own_fault)?;
        }
        file.flush().await.at("write", &draft).map_err(own_fault)?;
        tokio::fs::rename(&draft, path).await.at("write", path).map_err(own_fault)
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

fn unpack(archive: File, folder: &Path) -> Result<(), Refusal> {
    let unpacked = fs::create_dir_all(folder).and_then(|()| tar::Archive::new(archive).unpack(folder));
    unpacked.map_err(|error| {
        let is_full = matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
        let code = if is_full { Code::Unavailable } else { Code::Invalid };
        code.because(format!("cannot unpack the shipped files: {error}"))
    })
}

/// Removes archives that are no longer used, and what an agent that was killed has left of containers' inputs.
pub fn sweep(dir: &NodeDir, spare: &BTreeSet<PathBuf>, now: SystemTime) {
    let entries = [dir.archives(), dir.all_inputs()].into_iter().flat_map(fs::read_dir).flatten().flatten();
    for entry in entries.filter(|entry| !spare.contains(&entry.path())) {
        let is_old = entry.metadata().and_then(|file| file.modified()).is_ok_and(|used| used + ARCHIVES_KEPT < now);
        if is_old && fs::remove_file(entry.path()).is_err() {
            remove_tree(&entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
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
