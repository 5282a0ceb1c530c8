//! From an image's manifest or index to the layers and the configuration for one architecture.

use neap_messages::{Code, Memory, Refusal};
use oci_client::{
    config::{Architecture as Arch, Os},
    manifest::{ImageIndexEntry, OciDescriptor, OciImageIndex, OciImageManifest, OciManifest},
};
use serde::{Deserialize, Deserializer, Serialize};

use crate::{
    digest,
    store::{Blob, MAX_DOCUMENT_BYTES, Store},
};

/// An index may list further indexes.
const MAX_INDEXES: usize = 4;
const MAX_LAYERS: usize = 500;
/// The variables travel with each order to start a task.
const MAX_ENV_BYTES: Memory = Memory(128 * 1024);

#[derive(Clone, Copy, PartialEq)]
pub enum Architecture {
    Own,
    PreferablyOwn,
}

/// What an image says about how to run it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Defaults {
    #[serde(deserialize_with = "null_as_empty")]
    pub entrypoint: Vec<String>,
    #[serde(deserialize_with = "null_as_empty")]
    pub cmd: Vec<String>,
    /// Each is `NAME=VALUE`.
    #[serde(deserialize_with = "null_as_empty")]
    pub env: Vec<String>,
    /// It is empty if the image names none.
    #[serde(deserialize_with = "null_as_empty")]
    pub working_dir: String,
}

/// The parts of an image's configuration that neap uses. A flaw in any other part does no harm.
#[derive(Deserialize)]
struct Configuration {
    architecture: Arch,
    os: Os,
    #[serde(default, deserialize_with = "null_as_empty")]
    config: Defaults,
}

pub struct Contents {
    pub defaults: Defaults,
    /// From the lowest up.
    pub layers: Vec<Blob>,
}

fn null_as_empty<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(from: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}

pub fn read(store: &mut Store, mut document: Vec<u8>, architecture: Architecture) -> Result<Contents, Refusal> {
    for _ in 0..=MAX_INDEXES {
        match serde_json::from_slice(&document) {
            Ok(OciManifest::Image(manifest)) => return contents(store, &manifest, architecture),
            Ok(OciManifest::ImageIndex(index)) => {
                document = store.manifest(&digest::parse(&choose(&index, architecture)?.digest)?)?;
            }
            Err(_) => return Err(Code::Invalid.because("its manifest is neither OCI's nor Docker's of schema 2")),
        }
    }
    Err(Code::TooLarge.because(format!("its indexes nest more than {MAX_INDEXES} deep")))
}

fn choose(index: &OciImageIndex, architecture: Architecture) -> Result<&ImageIndexEntry, Refusal> {
    let for_linux = || {
        let with_platform = index.manifests.iter().filter_map(|entry| Some((entry, entry.platform.as_ref()?)));
        with_platform.filter(|(_, platform)| platform.os == Os::Linux)
    };
    // The lowest variant, such as none before amd64's v3, runs on the most machines.
    let own = for_linux().filter(|(_, platform)| platform.architecture == Arch::default());
    if let Some((entry, _)) = own.min_by_key(|(_, platform)| &platform.variant) {
        return Ok(entry);
    }
    if let Some(entry) = index.manifests.iter().find(|entry| entry.platform.is_none()) {
        return Ok(entry);
    }
    if architecture == Architecture::PreferablyOwn
        && let Some((entry, _)) = for_linux().next()
    {
        return Ok(entry);
    }
    let offered: Vec<String> = for_linux().map(|(_, platform)| format!("linux/{}", platform.architecture)).collect();
    Err(other_platform(&if offered.is_empty() { "other systems".into() } else { offered.join(", ") }))
}

fn other_platform(offered: &str) -> Refusal {
    Code::Invalid.because(format!("it is for {offered}, and this machine is linux/{}", Arch::default()))
}

fn contents(store: &Store, manifest: &OciImageManifest, architecture: Architecture) -> Result<Contents, Refusal> {
    if manifest.layers.len() > MAX_LAYERS {
        return Err(Code::TooLarge.because(format!("it has more than {MAX_LAYERS} layers")));
    }
    let mut layers = Vec::new();
    for layer in &manifest.layers {
        if ![".tar", ".tar+gzip", ".tar.gzip", ".tar+zstd", ".tar.zstd"]
            .iter()
            .any(|end| layer.media_type.ends_with(end))
        {
            return Err(Code::Invalid.because(format!("it has a layer of the unknown type {:?}", layer.media_type)));
        }
        layers.push(blob(layer)?);
    }
    let Configuration { architecture: built_for, os, config: defaults } = configuration(store, &manifest.config)?;
    if os != Os::Linux || (architecture == Architecture::Own && built_for != Arch::default()) {
        return Err(other_platform(&format!("{os}/{built_for}")));
    }
    if defaults.env.iter().map(|variable| variable.len() as u64 + 1).sum::<u64>() > MAX_ENV_BYTES.0 {
        return Err(Code::TooLarge.because(format!("its variables take more than {MAX_ENV_BYTES}")));
    }
    Ok(Contents { defaults, layers })
}

fn configuration(store: &Store, descriptor: &OciDescriptor) -> Result<Configuration, Refusal> {
    let blob = blob(descriptor)?;
    if blob.size > MAX_DOCUMENT_BYTES.0 {
        return Err(Code::TooLarge.because(format!("its configuration is larger than {MAX_DOCUMENT_BYTES}")));
    }
    let mut json = Vec::new();
    store.copy_blob(&blob, &mut json)?;
    serde_json::from_slice(&json)
        .map_err(|error| Code::Invalid.because(format!("cannot read its configuration: {error}")))
}

fn blob(descriptor: &OciDescriptor) -> Result<Blob, Refusal> {
    let size = descriptor.size.try_into().map_err(|_| Code::Invalid.because("its manifest has a negative size"))?;
    Ok(Blob { digest: digest::parse(&descriptor.digest)?, size })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Each entry's digest is its platform, as `OS/ARCHITECTURE/VARIANT`.
    fn chosen(platforms: &[&str], architecture: Architecture) -> Result<String, Refusal> {
        let entry = |name: &&str| {
            let parts: Vec<&str> = name.split('/').collect();
            let platform = json!({"os": parts[0], "architecture": parts[1], "variant": parts.get(2)});
            json!({"mediaType": "", "digest": name, "size": 1, "platform": platform})
        };
        let entries: Vec<Value> = platforms.iter().map(entry).collect();
        let index = serde_json::from_value(json!({"schemaVersion": 2, "manifests": entries})).unwrap();
        Ok(choose(&index, architecture)?.digest.clone())
    }

    #[test]
    fn a_node_takes_the_plainest_image_for_its_architecture_and_a_submitter_any_for_linux() {
        let own = format!("linux/{}", Arch::default());
        let windows = format!("windows/{}", Arch::default());
        let all = ["unknown/unknown", &windows, "linux/mips", &format!("{own}/v3"), &own];
        assert_eq!(chosen(&all, Architecture::Own), Ok(own.clone()));
        assert_eq!(chosen(&all, Architecture::PreferablyOwn), Ok(own.clone()));
        assert_eq!(chosen(&all[..3], Architecture::PreferablyOwn).unwrap(), "linux/mips");
        let refused = chosen(&all[..3], Architecture::Own).unwrap_err();
        assert_eq!(refused.message, format!("it is for linux/mips, and this machine is {own}"));
    }

    #[test]
    fn null_in_a_configuration_stands_for_nothing() {
        let json = r#"{"os": "linux", "architecture": "amd64", "config": {"Cmd": null, "Env": ["A=b"], "User": 1}}"#;
        let read: Configuration = serde_json::from_str(json).unwrap();
        assert_eq!(read.config, Defaults { env: vec!["A=b".into()], ..Defaults::default() });
    }
}
