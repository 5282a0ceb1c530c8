//! A task's scratch folder, which is made before it starts and removed when it has ended.

use std::{
    fs::{self, DirBuilder},
    io,
    os::unix::fs::DirBuilderExt,
    path::Path,
    thread,
};

use neap_messages::Token;
use tracing::warn;

use crate::{
    NodeDir,
    dir::remove_tree,
    fault::{Doing, Fault},
};

const ONLY_ITS_OWNER: u32 = 0o700;

pub fn create(folder: &Path) -> Result<(), Fault> {
    // After a restore of the store, another container may have had this id.
    discard(folder);
    DirBuilder::new().mode(ONLY_ITS_OWNER).create(folder).at("create", folder)
}

/// Takes the folder away at once, if there is one. Its files can take long to delete, so that is left to a thread.
pub fn discard(folder: &Path) {
    let trash = folder.with_file_name(format!("gone-{}", Token::random()));
    if let Err(error) = fs::rename(folder, &trash) {
        if error.kind() != io::ErrorKind::NotFound {
            warn!("cannot remove {}: {error}", folder.display());
        }
        return;
    }
    if let Err(error) = thread::Builder::new().name("keeper-scratch".into()).spawn(move || remove_tree(&trash)) {
        warn!("cannot start a thread to remove a scratch folder: {error}");
    }
}

/// Removes what an earlier keeper left. With `wait`, it returns only when that is done.
pub fn clear(dir: &NodeDir, wait: bool) {
    let entries = fs::read_dir(dir.all_scratch()).into_iter().flatten().flatten();
    for folder in entries.map(|entry| entry.path()).collect::<Vec<_>>() {
        if wait { remove_tree(&folder) } else { discard(&folder) }
    }
}
