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

pub struct Nats {
    pub program: PathBuf,
    dir: LocalDir,
    password: String,
}

impl Nats {
    pub fn configure(dir: &LocalDir) -> Result<Self, Error> {
        // It stays the same, because a job's master that waits in the queue has a copy.
        let file = dir.run_file("password");
        let password = fs::read_to_string(&file).ok().and_then(|text| text.parse().map(Token).ok());
        let password = password.unwrap_or_else(Token::random).to_string();
        write_private(&file, &password)?;
        let nats = Self { program: find()?, dir: dir.clone(), password };
        nats.port_files().iter().for_each(|stale| _ = fs::remove_file(stale));
        nats.write_config(ANY_PORT)?;
        Ok(nats)
    }

    pub fn args(&self) -> Vec<OsString> {
        let paths = [
            ("--config", self.dir.run_file("nats.conf")),
            ("--store_dir", self.dir.root().join("store")),
            ("--ports_file_dir", self.dir.run_file("")),
        ];
        paths.into_iter().flat_map(|(flag, path)| [flag.into(), path.into()]).chain(["--jetstream".into()]).collect()
    }

    /// Waits until the server listens, pins its port so that a restart keeps it, and writes the credentials.
    pub async fn publish(&self) -> Result<(), Error> {
        let url = loop {
            match self.port_files().iter().find_map(|file| url_in(file)) {
                Some(url) => break url,
                None => sleep(Duration::from_millis(2)).await,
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
        // By default the server would keep to a part of what was free when it started, however much is freed later.
        let config = format!(
            "host: 127.0.0.1\nport: {port}\nauthorization {{ user: neap, password: \"{password}\" }}\n\
             jetstream {{ max_file_store: 1TB }}\n"
        );
        write_private(&self.dir.run_file("nats.conf"), &config)
    }

    fn port_files(&self) -> Vec<PathBuf> {
        let files = fs::read_dir(self.dir.run_file("")).into_iter().flatten().flatten().map(|entry| entry.path());
        files.filter(|path| path.extension().is_some_and(|extension| extension == "ports")).collect()
    }
}

fn url_in(port_file: &Path) -> Option<String> {
    #[derive(Deserialize)]
    struct Ports {
        nats: Vec<String>,
    }
    serde_json::from_slice::<Ports>(&fs::read(port_file).ok()?).ok()?.nats.pop()
}

/// Debian puts it in /usr/sbin, which is not on every user's PATH, and `make install` puts it beside neap.
fn find() -> Result<PathBuf, Error> {
    if let Some(named) = env::var_os("NEAP_NATS_SERVER") {
        return std::path::absolute(&named).map_err(Error::io("find", named.as_ref()));
    }
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(this_program()?.parent().map(Into::into)).chain(["/usr/sbin".into()]);
    folders.filter(|folder| folder.is_absolute()).map(|folder| folder.join("nats-server")).find(|file| file.is_file()).ok_or_else(|| {
        Error::broken(
            "nats-server is not on PATH. Install 2.9.10 or later, with `apt install nats-server`, with `make install` in \
             neap's source, or from https://github.com/nats-io/nats-server/releases",
        )
    })
}
