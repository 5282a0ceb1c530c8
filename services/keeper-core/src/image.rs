//! What the agent tells the keeper of a task's image, once that is on the node.

use std::{collections::BTreeMap, path::PathBuf};

use neap_messages::image::Mount;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct UnpackedImage {
    /// The folder in the node's cache that has its files.
    pub root: PathBuf,
    pub env: BTreeMap<String, String>,
    /// The node's CDI files for GPUs, from the one that counts most. They are read only for a task that has GPUs.
    pub gpu_specs: Vec<GpuSpec>,
}

/// One CDI file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuSpec {
    /// What a task needs if it has any of these devices.
    pub common: Edits,
    /// By index or UUID.
    pub devices: BTreeMap<String, Edits>,
}

/// What is added to a task's root and environment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Edits {
    pub env: BTreeMap<String, String>,
    pub mounts: Vec<Mount>,
    /// The target of each symbolic link, by the link's path.
    pub links: BTreeMap<PathBuf, PathBuf>,
    /// A folder for the end of `LD_LIBRARY_PATH`.
    pub library_folder: Option<String>,
}

impl UnpackedImage {
    /// All that these GPUs need. The error is a GPU that no CDI file has.
    pub fn edits_for<'a>(&self, gpus: &'a [String]) -> Result<Edits, &'a str> {
        let mut all = Edits::default();
        for gpu in gpus {
            let spec = self.gpu_specs.iter().find(|spec| spec.devices.contains_key(gpu)).ok_or(gpu.as_str())?;
            all.add(&spec.common);
            all.add(&spec.devices[gpu]);
        }
        Ok(all)
    }
}

impl Edits {
    fn add(&mut self, other: &Self) {
        self.env.extend(other.env.clone());
        self.links.extend(other.links.clone());
        for mount in &other.mounts {
            if !self.mounts.contains(mount) {
                self.mounts.push(mount.clone());
            }
        }
        if other.library_folder.is_some() {
            self.library_folder = other.library_folder.clone();
        }
    }
}
