//! Containers' statuses on disk, so that an exit outlives the keeper. Each has a file, which is overwritten in place.

use std::{collections::BTreeMap, fs, io, time::Duration};

use neap_messages::{
    ContainerId,
    node::Status,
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    counter: Option<CpuCounter>,
}

/// Where the next keeper can read a running container's CPU time, if this one is killed.
#[derive(Serialize, Deserialize)]
pub struct CpuCounter {
    pub group: String,
    /// What earlier containers had used in that group.
    pub earlier: Duration,
}

/// A failure loses nothing while the keeper lives, so it is only logged.
pub fn save(dir: &NodeDir, kept: &Kept, counter: Option<CpuCounter>) {
    let bytes = FORMAT.encode(&Record { machine: machine::boot_id(), kept, counter });
    if let Err(fault) = overwrite(&dir.record(kept.id), &bytes) {
        warn!("{fault}");
    }
}

pub fn delete(dir: &NodeDir, id: ContainerId) {
    _ = fs::remove_file(dir.record(id));
}

/// What an earlier keeper left. A container that had not ended went down with it.
/// `cpu_times` has the counters of the groups that it left, by their names.
pub fn recover(dir: &NodeDir, cpu_times: &BTreeMap<String, Duration>) -> Result<BTreeMap<ContainerId, Kept>, Fault> {
    let mut recovered = BTreeMap::new();
    for entry in fs::read_dir(dir.records()).at("list", &dir.records())? {
        let path = entry.at("list", &dir.records())?.path();
        if path.extension().is_some() {
            _ = fs::remove_file(&path);
            continue;
        }
        match FORMAT.decode::<Record<Kept>>(&fs::read(&path).at("read", &path)?) {
            Ok(record) => _ = recovered.insert(record.kept.id, as_recovered(record, cpu_times)),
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

fn as_recovered(Record { machine, mut kept, counter }: Record<Kept>, cpu_times: &BTreeMap<String, Duration>) -> Kept {
    let note = if machine == machine::boot_id() { "its keeper died" } else { "its machine restarted" };
    kept.end_if_running(note, wall());
    if let Some(CpuCounter { group, earlier }) = counter
        && let Some(counted) = cpu_times.get(&group)
        && let Some(Status::Ended { exit, .. }) = &mut kept.status
    {
        exit.cpu_time = counted.saturating_sub(earlier).into();
    }
    kept
}
