//! A real registry on loopback: Debian's `docker-registry`.

use std::{
    env,
    fs::{self, File},
    io::{Read, Write},
    net::TcpStream,
    path::{Path, PathBuf},
    process::{Child, Command},
    sync::LazyLock,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Running, TestImage, eventually, image::MANIFEST_TYPE};

const INDEX_TYPE: &str = "application/vnd.oci.image.index.v1+json";
const CHEAPEST_BCRYPT: u32 = 4;

/// The folder that `NEAP_TEST_REGISTRY` names, or else the one that `tests/get-registry.sh` fills.
fn find_tools() -> Option<&'static Path> {
    static FOLDER: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
        env::var_os("NEAP_TEST_REGISTRY").map(PathBuf::from).or_else(|| {
            let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../get-registry.sh");
            let ran = Running::start(&mut Command::new(script)).finish();
            (ran.code == Some(0)).then(|| ran.stdout.trim().into())
        })
    });
    FOLDER.as_deref()
}

pub(crate) fn tools() -> &'static Path {
    find_tools().expect("tests/get-registry.sh can fetch docker-registry")
}

/// Stopped when dropped.
pub struct Registry {
    /// Like `127.0.0.1:5000`.
    pub address: String,
    process: Child,
    folder: TempDir,
    /// The header with which this harness logs in.
    authorization: String,
}

impl Registry {
    pub fn is_available() -> bool {
        find_tools().is_some()
    }

    pub fn start() -> Self {
        Self::start_with(|_, _| {})
    }

    /// It serves only this user.
    pub fn with_login(user: &str, password: &str) -> Self {
        let mut registry = Self::start_with(|settings, folder| {
            let hash = bcrypt::hash(password, CHEAPEST_BCRYPT).expect("the cost is valid");
            fs::write(folder.join("htpasswd"), format!("{user}:{hash}\n")).expect("the folder is writable");
            settings["auth"] = json!({"htpasswd": {"realm": "tests", "path": folder.join("htpasswd")}});
        });
        registry.authorization = format!("Authorization: Basic {}\r\n", Self::encode_login(user, password));
        registry
    }

    /// A second registry, which serves this one's images over TLS. Both files are PEM.
    pub fn behind_tls(&self, certificate: &Path, key: &Path) -> Self {
        Self::start_with(|settings, _| {
            settings["storage"]["filesystem"]["rootdirectory"] = json!(self.folder.path());
            settings["http"]["tls"] = json!({"certificate": certificate, "key": key});
        })
    }

    /// As HTTP and Docker's `config.json` write it.
    pub fn encode_login(user: &str, password: &str) -> String {
        BASE64_STANDARD.encode(format!("{user}:{password}"))
    }

    fn start_with(adapt: impl FnOnce(&mut Value, &Path)) -> Self {
        let folder = tempfile::tempdir().expect("a temporary folder can be made");
        let mut settings = json!({
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": folder.path()}},
            "http": {"addr": "127.0.0.1:0", "relativeurls": true},
        });
        adapt(&mut settings, folder.path());
        let file = folder.path().join("settings.yml");
        fs::write(&file, settings.to_string()).expect("the folder is writable");
        let log = File::create(folder.path().join("log")).expect("the folder is writable");
        let mut command = Command::new(tools().join("docker-registry"));
        command.env_clear().arg("serve").arg(file).stdout(log.try_clone().expect("it is open")).stderr(log);
        let process = command.spawn().expect("docker-registry can be run");
        let mut registry = Self { address: String::new(), process, folder, authorization: String::new() };
        registry.address = eventually("the registry listens", || {
            let log = registry.log();
            assert!(registry.process.try_wait().expect("it is a child").is_none(), "the registry has ended: {log}");
            Some(log.split_once("listening on ")?.1.split_once(['"', ','])?.0.into())
        });
        registry
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }

    /// How often a blob has been asked for, by the access log.
    pub fn downloads_of(&self, digest: &str) -> usize {
        self.log().lines().filter(|line| line.contains("\"GET /v2/") && line.contains(digest)).count()
    }

    /// The file in which the registry keeps a blob or a manifest.
    pub fn file_of(&self, digest: &str) -> PathBuf {
        let digits = digest.trim_start_matches("sha256:");
        self.folder.path().join(format!("docker/registry/v2/blobs/sha256/{}/{digits}/data", &digits[..2]))
    }

    /// `name` is like `tool:1`. Returns the image's whole name.
    pub fn push(&self, name: &str, image: &TestImage) -> String {
        let (repository, tag) = name.split_once(':').expect("the name has a tag");
        for (digest, bytes) in image.blobs() {
            let head = self.send(&format!("POST /v2/{repository}/blobs/uploads/"), "application/octet-stream", &[]);
            let location = head.lines().find_map(|line| line.strip_prefix("Location: ")).expect("it names the upload");
            self.send(&format!("PUT {location}&digest={digest}"), "application/octet-stream", &bytes);
        }
        self.send(&format!("PUT /v2/{repository}/manifests/{tag}"), MANIFEST_TYPE, &image.manifest());
        format!("{}/{name}", self.address)
    }

    /// Like [`Self::push`], for one image for each architecture.
    pub fn push_index(&self, name: &str, images: &[TestImage]) -> String {
        for image in images {
            self.push(name, image);
        }
        let entries: Vec<Value> = images.iter().map(TestImage::entry).collect();
        let index = json!({"schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": entries}).to_string();
        self.send(&format!("PUT /v2/{}", name.replace(':', "/manifests/")), INDEX_TYPE, index.as_bytes());
        format!("{}/{name}", self.address)
    }

    /// Expects success, and returns the answer.
    fn send(&self, request: &str, media_type: &str, body: &[u8]) -> String {
        let Self { address, authorization, .. } = self;
        let length = body.len();
        let head = format!(
            "{request} HTTP/1.0\r\nHost: {address}\r\n{authorization}Content-Type: {media_type}\r\nContent-Length: {length}\r\n\r\n"
        );
        let mut stream = TcpStream::connect(address).expect("the registry listens");
        stream.write_all(&[head.as_bytes(), body].concat()).expect("the registry reads");
        let mut answer = String::new();
        stream.read_to_string(&mut answer).expect("the registry answers");
        assert!(answer.starts_with("HTTP/1.0 20"), "{request}: {answer}");
        answer
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
