//! Small OCI images, built around a static busybox.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Write},
    path::Path,
    process::Command,
    sync::LazyLock,
};

use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};
use tar::{EntryType, Header};

use crate::{Running, registry::tools};

pub const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";

pub struct Layer(tar::Builder<Vec<u8>>);

impl Default for Layer {
    fn default() -> Self {
        Self(tar::Builder::new(Vec::new()))
    }
}

impl Layer {
    /// The file is executable. Its path is written as it is, even if that has `..` in it.
    pub fn file(mut self, path: &str, content: impl AsRef<[u8]>) -> Self {
        let mut header = header(EntryType::Regular, content.as_ref().len());
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.set_cksum();
        self.0.append(&header, content.as_ref()).expect("memory can be written");
        self
    }

    pub fn link(mut self, path: &str, target: &str) -> Self {
        self.0.append_link(&mut header(EntryType::Symlink, 0), path, target).expect("the path is short");
        self
    }

    /// Adds the shared libraries that a program of this machine needs, at their own paths.
    pub fn libraries_of(mut self, program: &str) -> Self {
        let listing = Running::start(Command::new("ldd").arg(program)).finish().ok();
        for path in listing.split_whitespace().filter(|word| word.starts_with('/')) {
            self = self.file(path, fs::read(path).expect("a library can be read"));
        }
        self
    }

    fn packed(self) -> Vec<u8> {
        let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
        let pack = || -> io::Result<Vec<u8>> {
            gzip.write_all(&self.0.into_inner()?)?;
            gzip.finish()
        };
        pack().expect("memory can be written")
    }
}

fn header(kind: EntryType, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(0o755);
    header.set_size(size as u64);
    header
}

pub fn digest_of(bytes: &[u8]) -> String {
    let hash = ring::digest::digest(&ring::digest::SHA256, bytes);
    format!("sha256:{}", hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect::<String>())
}

fn descriptor(media_type: &str, bytes: &[u8]) -> Value {
    json!({"mediaType": media_type, "digest": digest_of(bytes), "size": bytes.len()})
}

#[derive(Clone)]
pub struct TestImage {
    /// Each with its media type.
    layers: Vec<(&'static str, Vec<u8>)>,
    configuration: Value,
}

impl TestImage {
    /// It has busybox's programs in `/bin`, and the file `/version` with this text.
    pub fn busybox(version: &str) -> Self {
        // It is not packed, since a debug build would take long over that.
        static BUSYBOX: LazyLock<Vec<u8>> = LazyLock::new(|| {
            let program = tools().join("busybox");
            let mut layer = Layer::default().file("bin/busybox", fs::read(&program).expect("it has been unpacked"));
            for name in Running::start(Command::new(&program).arg("--list")).finish().ok().lines() {
                if name != "busybox" {
                    layer = layer.link(&format!("bin/{name}"), "busybox");
                }
            }
            layer.0.into_inner().expect("memory can be written")
        });
        let architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
        let image = Self {
            layers: vec![("application/vnd.oci.image.layer.v1.tar", BUSYBOX.clone())],
            configuration: json!({"os": "linux", "architecture": architecture, "config": {}}),
        };
        image.layer(Layer::default().file("version", format!("{version}\n")))
    }

    pub fn layer(mut self, layer: Layer) -> Self {
        self.layers.push(("application/vnd.oci.image.layer.v1.tar+gzip", layer.packed()));
        self
    }

    /// Sets `Entrypoint`, `Cmd`, `Env` and the like.
    pub fn config(mut self, config: Value) -> Self {
        self.configuration["config"] = config;
        self
    }

    pub fn architecture(mut self, architecture: &str) -> Self {
        self.configuration["architecture"] = architecture.into();
        self
    }

    pub fn digest(&self) -> String {
        digest_of(&self.manifest())
    }

    pub fn top_layer_digest(&self) -> String {
        digest_of(&self.layers[self.layers.len() - 1].1)
    }

    pub(crate) fn manifest(&self) -> Vec<u8> {
        let config = descriptor("application/vnd.oci.image.config.v1+json", self.configuration.to_string().as_bytes());
        let layers: Vec<Value> = self.layers.iter().map(|(media_type, bytes)| descriptor(media_type, bytes)).collect();
        json!({"schemaVersion": 2, "mediaType": MANIFEST_TYPE, "config": config, "layers": layers}).to_string().into()
    }

    /// Its entry in an index.
    pub(crate) fn entry(&self) -> Value {
        let mut entry = descriptor(MANIFEST_TYPE, &self.manifest());
        entry["platform"] = json!({"os": "linux", "architecture": self.configuration["architecture"]});
        entry
    }

    /// The layers and the configuration, by their digests.
    pub(crate) fn blobs(&self) -> BTreeMap<String, Vec<u8>> {
        let layers = self.layers.iter().map(|(_, bytes)| bytes.clone());
        layers.chain([self.configuration.to_string().into()]).map(|bytes| (digest_of(&bytes), bytes)).collect()
    }

    /// Writes an OCI archive.
    pub fn save(&self, path: &Path) {
        let index = json!({"schemaVersion": 2, "manifests": [self.entry()]});
        let mut archive = Layer::default()
            .file("oci-layout", r#"{"imageLayoutVersion":"1.0.0"}"#)
            .file("index.json", index.to_string());
        for (digest, bytes) in self.blobs().into_iter().chain([(self.digest(), self.manifest())]) {
            archive = archive.file(&format!("blobs/{}", digest.replace(':', "/")), bytes);
        }
        fs::write(path, archive.0.into_inner().expect("memory can be written")).expect("the folder is writable");
    }
}
