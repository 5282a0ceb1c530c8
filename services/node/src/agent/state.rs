//! What outlives the agent: what the node lends, and how far it has followed the journal.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

use neap_keeper::{Fault, NodeDir, dir::overwrite, fault::Doing};
use neap_messages::{journal::Mark, stored::Format};

use super::Saved;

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
    let path = dir.lending_file();
    replace_atomically(&path, &FORMAT.encode(saved)).at("write", &path)
}

fn replace_atomically(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let draft = path.with_extension("new");
    let mut file = File::create(&draft)?;
    file.write_all(bytes)?;
    file.sync_data()?;
    fs::rename(&draft, path)
}

pub fn load_mark(dir: &NodeDir) -> Option<Mark> {
    FORMAT.decode(&fs::read(dir.mark_file()).ok()?).ok()
}

/// The mark is written often, and only helps to notice a restore. So the file is not synced, and an error is ignored.
pub fn save_mark(dir: &NodeDir, mark: Mark) {
    _ = overwrite(&dir.mark_file(), &FORMAT.encode(&mark));
}
