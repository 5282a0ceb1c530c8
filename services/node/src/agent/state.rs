//! What outlives the agent: what the node lends, and how far it has followed the journal.

use std::{
    fs::{self, File},
    io::{self, Write},
};

use neap_messages::{journal::Mark, stored::Format};

use super::Saved;
use crate::{Fault, NodeDir, dir::overwrite, fault::Doing};

const FORMAT: Format = Format(1);

pub fn load(dir: &NodeDir) -> Result<Option<Saved>, Fault> {
    let path = dir.lending_file();
    let bytes = match fs::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        read => read.at("read", &path)?,
    };
    let advice = "to start again from the node's file, without its holds, remove it";
    FORMAT.decode(&bytes).map(Some).map_err(|why| io::Error::other(format!("{why}; {advice}"))).at("read", &path)
}

pub fn save(dir: &NodeDir, saved: &Saved) -> Result<(), Fault> {
    let (path, bytes) = (dir.lending_file(), FORMAT.encode(saved));
    let draft = path.with_extension("new");
    let written = File::create(&draft).and_then(|mut file| file.write_all(&bytes).and_then(|()| file.sync_data()));
    written.and_then(|()| fs::rename(&draft, &path)).at("write", &path)
}

pub fn load_mark(dir: &NodeDir) -> Option<Mark> {
    FORMAT.decode(&fs::read(dir.mark_file()).ok()?).ok()
}

/// It is written often, and only helps to notice a restore, so it is neither synced nor missed.
pub fn save_mark(dir: &NodeDir, mark: Mark) {
    _ = overwrite(&dir.mark_file(), &FORMAT.encode(&mark));
}
