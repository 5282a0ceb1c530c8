//! The cache of images on the disk. Everything here blocks.
//!
//! Each image has a folder with a random name, which holds its root and a description. The description is written last, and
//! removed first, so a folder that has one is whole. Only the agent's own account can get into the cache.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use neap_images::puller::{Pulled, ROOT_FOLDER};
use neap_keeper::{Fault, NodeDir, dir::remove_tree, fault::Doing};
use neap_messages::{Token, UserName, image::Digest, stored::Format};
use serde::{Deserialize, Serialize};
use tracing::warn;

const FORMAT: Format = Format(1);
/// Its modification time is when the image was last used.
const DESCRIPTION: &str = "description";

/// Each user has copies of their own. The files belong to an account, so a copy is of no use once that has changed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key {
    pub owner: UserName,
    pub digest: Digest,
    pub uid: u32,
    pub gid: u32,
}

#[derive(Clone)]
pub struct Cached {
    pub folder: PathBuf,
    pub pulled: Pulled,
    pub last_used: SystemTime,
}

impl Cached {
    pub fn root(&self) -> PathBuf {
        self.folder.join(ROOT_FOLDER)
    }
}

#[derive(Serialize, Deserialize)]
struct Description {
    key: Key,
    pulled: Pulled,
}

/// What earlier agents left.
#[derive(Default)]
pub struct Found {
    pub images: Vec<(Key, Cached)>,
    /// The folders that hold no whole image.
    pub remains: Vec<PathBuf>,
}

pub fn find(dir: &NodeDir) -> Found {
    let mut found = Found::default();
    for entry in fs::read_dir(dir.images()).into_iter().flatten().flatten() {
        match describe(&entry.path()) {
            Some(image) => found.images.push(image),
            None => found.remains.push(entry.path()),
        }
    }
    found
}

fn describe(folder: &Path) -> Option<(Key, Cached)> {
    let file = folder.join(DESCRIPTION);
    let Description { key, pulled } = FORMAT.decode(&fs::read(&file).ok()?).ok()?;
    let last_used = file.metadata().and_then(|file| file.modified()).ok()?;
    Some((key, Cached { folder: folder.into(), pulled, last_used }))
}

pub fn new_path(dir: &NodeDir) -> PathBuf {
    dir.images().join(Token::random().to_string())
}

pub fn create(folder: &Path) -> Result<(), Fault> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder).at("create", folder)
}

/// The image's files must be on the disk already.
pub fn seal(folder: &Path, key: Key, pulled: Pulled) -> Result<(), Fault> {
    let path = folder.join(DESCRIPTION);
    let mut file = File::create_new(&path).at("create", &path)?;
    file.write_all(&FORMAT.encode(&Description { key, pulled })).at("write", &path)
}

/// Notes that the image is being used. Returns whether it is still there, since somebody may have cleared the cache.
pub fn touch(image: &Cached) -> bool {
    let description = image.folder.join(DESCRIPTION);
    _ = File::open(&description).and_then(|file| file.set_modified(SystemTime::now()));
    description.exists() && image.root().exists()
}

/// One that a task still has is left for the next agent.
pub fn remove_unused(dir: &NodeDir, folders: &[PathBuf]) {
    for folder in folders {
        if dir.images_in_use().is_ok_and(|roots| !roots.contains(&folder.join(ROOT_FOLDER))) {
            remove(folder);
        }
    }
}

pub fn remove(folder: &Path) {
    match unseal(folder) {
        Ok(()) => remove_tree(folder),
        Err(error) => warn!("cannot remove {}: {error}", folder.display()),
    }
}

/// After a power cut, the description must not be there while some of the files are gone.
fn unseal(folder: &Path) -> io::Result<()> {
    match fs::remove_file(folder.join(DESCRIPTION)) {
        Ok(()) => File::open(folder)?.sync_all(),
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(()),
        Err(error) => Err(error),
    }
}
