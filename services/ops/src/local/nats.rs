//! The local cluster's own nats-server: on loopback, on a free port, behind a random password.

use std::{
    env,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use neap_bus::Access;
use neap_messages::{Token, subject::Role};
use serde::Deserialize;
use tokio::time::sleep;

use crate::{error::Error, local_dir::LocalDir, private::write_private, program::this_program};

/// To nats-server, this port means any that is free.
const ANY_PORT: &str = "-1";
const POLL_EVERY: Duration = Duration::from_millis(2);

pub struct Nats {
    pub program: PathBuf,
    dir: LocalDir,
    password: String,
}

impl Nats {
    pub fn configure(dir: &LocalDir) -> Result<Self, Error> {
        // The password stays the same across restarts, because a job's master that waits in the queue has a copy.
        let file = dir.run_file("password");
        let password = fs::read_to_string(&file).ok().and_then(|text| text.parse().map(Token).ok());
        let password = password.unwrap_or_else(Token::random).to_string();
        write_private(&file, &password)?;
        let nats = Self { program: find()?, dir: dir.clone(), password };
        for stale in nats.port_files() {
            _ = fs::remove_file(stale);
        }
        nats.write_config(ANY_PORT)?;
        Ok(nats)
    }

    pub fn args(&self) -> Vec<OsString> {
        vec![
            "--config".into(),
            self.dir.run_file("nats.conf").into(),
            "--store_dir".into(),
            self.dir.root().join("store").into(),
            "--ports_file_dir".into(),
            self.dir.run_file("").into(),
            "--jetstream".into(),
        ]
    }

    /// Waits until the server listens, pins its port so that a restart keeps it, and writes the credentials.
    pub async fn publish(&self) -> Result<(), Error> {
        let url = loop {
            match self.port_files().iter().find_map(|file| url_in(file)) {
                Some(url) => break url,
                None => sleep(POLL_EVERY).await,
            }
        };
        self.write_config(url.rsplit(':').next().unwrap_or(ANY_PORT))?;
        let access = Access {
            url: Some(url),
            role: Some(Role::Operator),
            name: Some(Access::default().sender().name),
            user: Some("neap".into()),
            password: Some(self.password.clone()),
            ..Access::default()
        };
        write_private(&self.dir.credentials(), &toml::to_string(&access).map_err(Error::broken)?)
    }

    fn write_config(&self, port: &str) -> Result<(), Error> {
        let password = &self.password;
        // Without `max_file_store`, the server would keep to a part of the space that was free when it started.
        let config = format!(
            "host: 127.0.0.1\nport: {port}\nauthorization {{ user: neap, password: \"{password}\" }}\n\
             jetstream {{ max_file_store: 1TB }}\n"
        );
        write_private(&self.dir.run_file("nats.conf"), &config)
    }

    fn port_files(&self) -> Vec<PathBuf> {
        let mut files = self.dir.run_files();
        files.retain(|path| path.extension().is_some_and(|extension| extension == "ports"));
        files
    }
}

fn url_in(port_file: &Path) -> Option<String> {
    #[derive(Deserialize)]
    struct Ports {
        nats: Vec<String>,
    }
    serde_json::from_slice::<Ports>(&fs::read(port_file).ok()?).ok()?.nats.pop()
}

/// Finds nats-server. Debian puts it in /usr/sbin, which is not on every user's PATH, and `make install` puts it beside neap.
fn find() -> Result<PathBuf, Error> {
    if let Some(named) = env::var_os("NEAP_NATS_SERVER") {
        return std::path::absolute(&named).map_err(Error::io("find", named.as_ref()));
    }
    let path = env::var_os("PATH").unwrap_or_default();
    let mut folders: Vec<PathBuf> = env::split_paths(&path).collect();
    if let Some(beside_neap) = this_program()?.parent() {
        folders.push(beside_neap.into());
    }
    folders.push("/usr/sbin".into());
    for folder in folders {
        let file = folder.join("nats-server");
        if file.is_absolute() && file.is_file() {
            return Ok(file);
        }
    }
    Err(Error::broken(
        "nats-server is not on PATH. Install 2.9.10 or later, with `apt install nats-server`, with `make install` in \
         neap's source, or from https://github.com/nats-io/nats-server/releases",
    ))
}
