//! The local cluster's own nats-server: on loopback, on the port that it had before or a free one, behind a random password.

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

use super::port_file::PortFile;
use crate::{error::Error, local_dir::LocalDir, private::write_private, program::this_program};

/// To nats-server, this port means any that is free.
const ANY_PORT: i32 = -1;
const POLL_EVERY: Duration = Duration::from_millis(2);

#[derive(Clone)]
pub struct Nats {
    pub program: PathBuf,
    dir: LocalDir,
    password: String,
    /// Where it listens, once it does.
    port: Option<u16>,
    /// The text of the credentials file, once the port is known.
    credentials: String,
}

impl Nats {
    pub fn configure(dir: &LocalDir) -> Result<Self, Error> {
        // The password stays the same across restarts, because a job's master that waits in the queue has a copy.
        let file = dir.run_file("password");
        let password = fs::read_to_string(&file).ok().and_then(|text| text.parse().map(Token).ok());
        let password = password.unwrap_or_else(Token::random).to_string();
        write_private(&file, &password)?;
        let nats = Self { program: find()?, dir: dir.clone(), password, port: None, credentials: String::new() };
        for stale in nats.port_files() {
            _ = fs::remove_file(stale);
        }
        nats.write_config(nats.kept_port().read_if_free())?;
        Ok(nats)
    }

    /// The server keeps its streams in the folder `jetstream` below `store`.
    pub fn args(&self, store: &Path) -> Vec<OsString> {
        vec![
            "--config".into(),
            self.dir.run_file("nats.conf").into(),
            "--store_dir".into(),
            store.into(),
            "--ports_file_dir".into(),
            self.dir.run_file("").into(),
            "--jetstream".into(),
        ]
    }

    /// Waits until the server listens, and pins its port so that a restart keeps it.
    pub async fn wait_for_port(&mut self) -> Result<(), Error> {
        let port = loop {
            match self.port_files().iter().find_map(|file| port_in(file)) {
                Some(port) => break port,
                None => sleep(POLL_EVERY).await,
            }
        };
        self.port = Some(port);
        self.credentials = toml::to_string(&self.access()).map_err(Error::broken)?;
        self.kept_port().write(port)?;
        self.write_config(self.port)
    }

    pub fn access(&self) -> Access {
        Access {
            url: self.port.map(|port| format!("nats://127.0.0.1:{port}")),
            role: Some(Role::Operator),
            name: Some(Access::default().sender().name),
            user: Some("neap".into()),
            password: Some(self.password.clone()),
            ..Access::default()
        }
    }

    /// Writes the credentials, by which commands find the cluster.
    pub fn publish(&self) -> Result<(), Error> {
        write_private(&self.dir.credentials(), &self.credentials)
    }

    /// Writes the credentials again if they are damaged or gone.
    pub fn mend_credentials(&self) -> Result<(), Error> {
        if fs::read_to_string(self.dir.credentials()).ok().as_ref() != Some(&self.credentials) {
            self.publish()?;
        }
        Ok(())
    }

    /// Writes the configuration again, before a restart. A server may take a damaged one for an empty one, and then listens
    /// on every address, with no password.
    pub fn mend_config(&self) -> Result<(), Error> {
        self.write_config(self.kept_port().read())
    }

    fn kept_port(&self) -> PortFile {
        PortFile(self.dir.run_file("nats.port"))
    }

    fn write_config(&self, port: Option<u16>) -> Result<(), Error> {
        let port = port.map_or(ANY_PORT, i32::from);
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

fn port_in(port_file: &Path) -> Option<u16> {
    #[derive(Deserialize)]
    struct Ports {
        nats: Vec<String>,
    }
    let url = serde_json::from_slice::<Ports>(&fs::read(port_file).ok()?).ok()?.nats.pop()?;
    url.rsplit(':').next()?.parse().ok()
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
