//! Where a cluster is, and who we are there: the contents of a credentials file.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
};

use neap_messages::{
    BadValue, ClusterName, PeerName,
    subject::{Role, Sender},
};
use nix::unistd::{Uid, User};
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Access {
    /// One NATS server, or several with commas between them.
    pub url: Option<String>,
    pub cluster: ClusterName,
    /// The role and name that the server lets this login publish under.
    pub role: Option<Role>,
    pub name: Option<PeerName>,
    pub user: Option<String>,
    pub password: Option<String>,
    /// In PEM, the authority that signed the servers' certificates. With it, TLS is required.
    pub ca: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum AccessError {
    #[error("cannot read the credentials in {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("{} is not a credentials file: {problem}", path.display())]
    Parse { path: PathBuf, problem: String },
    #[error("{0}")]
    Variable(BadValue),
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Where the cluster of `neap up` keeps its data.
pub fn local_dir() -> Option<PathBuf> {
    let state = || variable("XDG_STATE_HOME").or_else(|| Some(env::home_dir()?.join(".local/state")));
    variable("NEAP_DIR").or_else(|| Some(state()?.join("neap")))
}

impl Access {
    /// The cluster that the `neap` command would use: by `NEAP_URL`, `NEAP_CREDS` and `NEAP_CLUSTER`, or else the local one.
    pub fn from_env() -> Result<Self, AccessError> {
        let text = |name| variable(name).map(|value| value.display().to_string());
        let (url, local) = (text("NEAP_URL"), || Some(local_dir()?.join("run/local.creds")));
        let path = variable("NEAP_CREDS").or_else(|| local().filter(|_| url.is_none()));
        let access = path.map(|path| Self::load(&path)).transpose()?.unwrap_or_default();
        let cluster = text("NEAP_CLUSTER").map(|name| name.parse()).transpose().map_err(AccessError::Variable)?;
        Ok(Self { url: url.or(access.url), cluster: cluster.unwrap_or(access.cluster), ..access })
    }

    /// Unless the credentials say otherwise, a user with the name of this process's account.
    pub fn sender(&self) -> Sender {
        let account = || User::from_uid(Uid::effective()).ok().flatten().and_then(|user| user.name.parse().ok());
        let number = || format!("uid-{}", Uid::effective()).parse().expect("digits are valid in a name");
        Sender {
            role: self.role.unwrap_or(Role::User),
            name: self.name.clone().or_else(account).unwrap_or_else(number),
        }
    }

    pub fn load(path: &Path) -> Result<Self, AccessError> {
        let text = fs::read_to_string(path).map_err(|cause| AccessError::Read { path: path.into(), cause })?;
        // The error's own display quotes the line, which may hold the password.
        toml::from_str(&text).map_err(|error| {
            let before = text.bytes().take(error.span().map_or(0, |span| span.start));
            let line = 1 + before.filter(|byte| *byte == b'\n').count();
            AccessError::Parse { path: path.into(), problem: format!("line {line}: {}", error.message()) }
        })
    }
}
