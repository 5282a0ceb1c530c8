//! Files and folders that only their owner can read.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use crate::error::Error;

pub fn make_private(folder: &Path) -> Result<(), Error> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(Error::io("create", folder))
}

/// Writes a draft with mode 0600 and renames it, so that no reader sees half of the file.
pub fn write_private(path: &Path, text: &str) -> Result<(), Error> {
    let write = || fs::rename(write_draft(path, text)?.1, path);
    write().map_err(Error::io("write", path))
}

/// As [`write_private`], for a file that nothing could bring back. After a power cut it is either the old or the new one.
pub fn write_durably(path: &Path, text: &str) -> Result<(), Error> {
    let write = || {
        let (file, draft) = write_draft(path, text)?;
        file.sync_all()?;
        fs::rename(draft, path)?;
        File::open(path.with_file_name("."))?.sync_all()
    };
    write().map_err(Error::io("write", path))
}

fn write_draft(path: &Path, text: &str) -> io::Result<(File, PathBuf)> {
    let draft = path.with_extension("new");
    let mut file = File::options().create(true).write(true).truncate(true).mode(0o600).open(&draft)?;
    file.write_all(text.as_bytes())?;
    Ok((file, draft))
}
