//! Downloading the archives of shipped files. Each is fetched once for all its tasks, and none waits for another.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    rc::{Rc, Weak},
    time::SystemTime,
};

use futures_util::{StreamExt, TryStreamExt, stream};
use neap_client::{Client, Window};
use neap_keeper::{NodeDir, fault::Doing};
use neap_keeper_core::protocol::StartOrder;
use neap_messages::{ContainerId, Refusal, Shipment, Token, node::FetchPiece};
use tokio::{
    io::AsyncWriteExt,
    sync::{Mutex, Semaphore},
};

use super::{blame, create, on_disk, own_fault, remove};

const UNPACKERS_PER_ARCHIVE: usize = 4;

pub struct Archives {
    admin: Client,
    dir: NodeDir,
    /// Part of each file's name. An archive is not synced to the disk, so one from before a power cut may be incomplete, and
    /// an agent uses only those that it has fetched itself.
    agent_instance: Token,
    in_use: RefCell<BTreeMap<PathBuf, Weak<Archive>>>,
}

/// An archive that tasks are waiting for.
pub struct Archive {
    path: PathBuf,
    download: Mutex<()>,
    /// Each unpacking has a thread, and a job may start thousands of tasks at once.
    pub unpackers: Semaphore,
}

impl Archives {
    pub fn new(admin: Client, dir: NodeDir) -> Self {
        Self { admin, dir, agent_instance: Token::random(), in_use: RefCell::default() }
    }

    /// A user chooses an upload's id, and a restored backup can give a job's id out twice, so neither alone names an archive.
    pub fn find(&self, order: &StartOrder, shipment: Shipment) -> Rc<Archive> {
        let submitted = order.submitted.0.as_microsecond();
        let name = format!("{}-{submitted}-{}-{}", order.attempt.job, shipment.upload, self.agent_instance);
        let path = self.dir.archives().join(format!("{name}-{}", shipment.pieces));
        let mut in_use = self.in_use.borrow_mut();
        in_use.retain(|_, archive| archive.strong_count() > 0);
        if let Some(archive) = in_use.get(&path).and_then(Weak::upgrade) {
            return archive;
        }
        let unpackers = Semaphore::new(UNPACKERS_PER_ARCHIVE);
        let archive = Rc::new(Archive { path: path.clone(), download: Mutex::default(), unpackers });
        in_use.insert(path, Rc::downgrade(&archive));
        archive
    }

    /// Opens the archive, and downloads it first if it is not on the disk.
    pub async fn open(&self, archive: &Archive, container: ContainerId, shipment: Shipment) -> Result<File, Refusal> {
        let _one_at_a_time = archive.download.lock().await;
        let path = archive.path.clone();
        if !tokio::fs::try_exists(&path).await.unwrap_or(false) {
            let draft = path.with_extension("new");
            let downloaded = self.download(container, shipment, &draft).await;
            let path = path.clone();
            let is_whole = downloaded.is_ok();
            on_disk(move || {
                if is_whole {
                    return fs::rename(&draft, &path).at("write", &path);
                }
                remove(&draft);
                Ok(())
            })
            .await?;
            downloaded?;
        }
        on_disk(move || open_and_touch(&path).at("open", &path)).await
    }

    async fn download(&self, container: ContainerId, shipment: Shipment, draft: &Path) -> Result<(), Refusal> {
        let to_create = draft.to_owned();
        let mut file = tokio::fs::File::from(on_disk(move || create(&to_create).at("create", &to_create)).await?);
        let window = Window::for_transfer();
        let fetch = |number| self.admin.ask_in_transfer(FetchPiece { container, number }, &window);
        let mut pieces = stream::iter(0..shipment.pieces).map(fetch).buffered(Window::WIDEST);
        while let Some(piece) = pieces.try_next().await.map_err(blame)? {
            file.write_all(&piece.bytes).await.at("write", draft).map_err(own_fault)?;
        }
        file.flush().await.at("write", draft).map_err(own_fault)
    }
}

/// The sweep goes by a file's time.
fn open_and_touch(path: &Path) -> io::Result<File> {
    let file = File::open(path)?;
    file.set_modified(SystemTime::now())?;
    Ok(file)
}
