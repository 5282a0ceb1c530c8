//! The file in which what the node lends outlives its agent.

use std::{
    fs::{self, File},
    io::{self, Write},
};

use neap_messages::codec;

use super::Saved;
use crate::{Fault, NodeDir, fault::Doing};

const FORMAT: u16 = 1;

pub fn load(dir: &NodeDir) -> Result<Option<Saved>, Fault> {
    let path = dir.lending_file();
    let bytes = match fs::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        read => read.at("read", &path)?,
    };
    let mut rest = &bytes[..];
    let saved = match codec::take::<u16>(&mut rest) {
        Ok(FORMAT) => codec::decode(rest).map_err(io::Error::other),
        Ok(format) => {
            Err(io::Error::other(format!("it is in format {format}, which this release of neap does not know")))
        }
        Err(error) => Err(io::Error::other(error)),
    };
    saved.map(Some).at("read", &path)
}

pub fn save(dir: &NodeDir, saved: &Saved) -> Result<(), Fault> {
    let (path, bytes) = (dir.lending_file(), [codec::encode(&FORMAT), codec::encode(saved)].concat());
    let draft = path.with_extension("new");
    let written = File::create(&draft).and_then(|mut file| file.write_all(&bytes).and_then(|()| file.sync_data()));
    written.and_then(|()| fs::rename(&draft, &path)).at("write", &path)
}
