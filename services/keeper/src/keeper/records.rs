//! Containers' statuses on disk, so that an exit outlives the keeper. Each has a file, which is overwritten in place.

use std::{collections::BTreeMap, fs, io};

use neap_messages::{
    ContainerId,
    stored::{Format, Unreadable},
};
use serde::{Deserialize, Serialize};
use tracing::warn;

use crate::clock::wall;
use crate::{
    NodeDir,
    dir::overwrite,
    fault::{Doing, Fault},
    machine,
    protocol::Kept,
};

const FORMAT: Format = Format(1);

#[derive(Serialize, Deserialize)]
struct Record<K> {
    machine: u64,
    kept: K,
}

/// A failure loses nothing while the keeper lives, so it is only logged.
pub fn save(dir: &NodeDir, kept: &Kept) {
    let bytes = FORMAT.encode(&Record { machine: machine::boot_id(), kept });
    if let Err(fault) = overwrite(&dir.record(kept.id), &bytes) {
        warn!("{fault}");
    }
}

pub fn delete(dir: &NodeDir, id: ContainerId) {
    _ = fs::remove_file(dir.record(id));
}

/// What an earlier keeper left. A container that had not ended went down with it.
pub fn recover(dir: &NodeDir) -> Result<BTreeMap<ContainerId, Kept>, Fault> {
    let mut recovered = BTreeMap::new();
    for entry in fs::read_dir(dir.records()).at("list", &dir.records())? {
        let path = entry.at("list", &dir.records())?.path();
        if path.extension().is_some() {
            _ = fs::remove_file(&path);
            continue;
        }
        match FORMAT.decode::<Record<Kept>>(&fs::read(&path).at("read", &path)?) {
            Ok(record) => _ = recovered.insert(record.kept.id, as_recovered(record)),
            Err(newer @ Unreadable::Newer { .. }) => return Err(io::Error::other(newer)).at("read", &path),
            // A power cut can leave one so, and the node must come back from that by itself.
            Err(why) => {
                warn!("cannot read {}: {why}; its task counts as lost", path.display());
                _ = fs::remove_file(&path);
            }
        }
    }
    Ok(recovered)
}

fn as_recovered(Record { machine, mut kept }: Record<Kept>) -> Kept {
    let note = if machine == machine::boot_id() { "its keeper died" } else { "its machine restarted" };
    kept.end_if_running(note, wall());
    kept
}
