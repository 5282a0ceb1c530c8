//! Where a cluster is, and who we are there: the contents of a credentials file.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use neap_messages::{ClusterName, PeerName, subject::Role};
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
}

#[derive(Debug, thiserror::Error)]
pub enum AccessError {
    #[error("cannot read the credentials in {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("{} is not a credentials file: {problem}", path.display())]
    Parse { path: PathBuf, problem: String },
}

impl Access {
    pub fn load(path: &Path) -> Result<Self, AccessError> {
        let text = fs::read_to_string(path).map_err(|cause| AccessError::Read { path: path.into(), cause })?;
        // The error's own display quotes the line, which may hold the password.
        toml::from_str(&text).map_err(|error| AccessError::Parse { path: path.into(), problem: error.message().into() })
    }
}
