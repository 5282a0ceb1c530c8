//! Containers' statuses on disk, so that an exit outlives the keeper.
//!
//! Each container has a file, to which each new status is appended. The last whole entry counts.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Write},
};

use neap_bus::wall;
use neap_messages::{ContainerId, Exit, Reason, codec, node::Status};
use tracing::warn;

use crate::{
    NodeDir,
    fault::{Doing, Fault},
    protocol::Kept,
};

const FORMAT: u16 = 1;

/// A failure loses nothing while the keeper lives, so it is only logged.
pub fn save(dir: &NodeDir, kept: &Kept) {
    let path = dir.record(kept.id);
    let entry = [codec::encode(&FORMAT), codec::encode(kept)].concat();
    let saved = File::options().create(true).append(true).open(&path).and_then(|mut file| file.write_all(&entry));
    if let Err(fault) = saved.at("write", &path) {
        warn!("{fault}");
    }
}

pub fn forget(dir: &NodeDir, id: ContainerId) {
    _ = fs::remove_file(dir.record(id));
}

/// What an earlier keeper left. A container that had not ended went down with it.
pub fn recover(dir: &NodeDir) -> Result<BTreeMap<ContainerId, Kept>, Fault> {
    let mut recovered = BTreeMap::new();
    for entry in fs::read_dir(dir.records()).at("list", &dir.records())? {
        let path = entry.at("list", &dir.records())?.path();
        let is_record = path.extension().is_none();
        let kept =
            if is_record { fs::read(&path).and_then(|bytes| last_entry(&bytes)).at("read", &path)? } else { None };
        let Some(mut kept) = kept else {
            _ = fs::remove_file(&path);
            continue;
        };
        if let Some(Status::Running { start }) = kept.status {
            let exit = Exit::new(Reason::NodeLost, wall()).noting("the node's keeper died, or its machine restarted");
            kept.status = Some(Status::Ended { start: Some(start), exit });
        }
        recovered.insert(kept.id, kept);
    }
    Ok(recovered)
}

fn last_entry(mut bytes: &[u8]) -> io::Result<Option<Kept>> {
    let mut last = None;
    while let Ok(format) = codec::take::<u16>(&mut bytes) {
        if format > FORMAT {
            return Err(io::Error::other(format!("it is in format {format}, from a newer release of neap")));
        }
        let Ok(kept) = codec::take(&mut bytes) else { break };
        last = Some(kept);
    }
    Ok(last)
}
