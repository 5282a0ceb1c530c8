//! Where a cluster is, and who we are there: the contents of a credentials file.

use std::{
    env,
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
};

use neap_messages::{
    BadValue, ClusterName, PeerName, inherited,
    subject::{Role, Sender},
    task_login::TaskLogin,
};
use nix::unistd::{Uid, User};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::nats_creds;

/// The address of a cluster, and the login to use there.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Access {
    /// One NATS server, or several with commas between them.
    pub url: Option<String>,
    pub cluster: ClusterName,
    /// The role and name that the server lets this login publish under.
    pub role: Option<Role>,
    pub name: Option<PeerName>,
    /// For servers in operator mode, this is the user's JWT.
    pub user: Option<String>,
    /// With a JWT, this is the seed of the user's NKey, which signs the server's challenge and is never sent.
    pub password: Option<String>,
    /// The certificate, in PEM, of the authority that signed the servers' certificates. If it is set, TLS is required.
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

/// Reads an environment variable. An empty variable counts as unset.
fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

fn text_variable(name: &str) -> Option<String> {
    variable(name).map(|value| value.to_string_lossy().into_owned())
}

/// The folder in which the cluster of `neap up` keeps its data.
pub fn local_dir() -> Option<PathBuf> {
    if let Some(dir) = variable("NEAP_DIR") {
        return Some(dir.into());
    }
    let state_home = match variable("XDG_STATE_HOME") {
        Some(dir) => PathBuf::from(dir),
        None => env::home_dir()?.join(".local/state"),
    };
    Some(state_home.join("neap"))
}

/// The name of the account that this process runs as, or `uid-1000` if the account has no name that neap can use.
fn account_name() -> PeerName {
    let uid = Uid::effective();
    if let Ok(Some(user)) = User::from_uid(uid)
        && let Ok(name) = user.name.parse()
    {
        return name;
    }
    format!("uid-{uid}").parse().expect("digits are valid in a name")
}

impl Access {
    /// The cluster that the `neap` command would use: by `NEAP_URL`, `NEAP_CREDS` and `NEAP_CLUSTER`, or else that of the
    /// task that this process belongs to, or else the local one.
    pub fn from_env() -> Result<Self, AccessError> {
        let url = text_variable("NEAP_URL");
        if url.is_none()
            && variable("NEAP_CREDS").is_none()
            && let Some(access) = Self::of_task()
        {
            return access;
        }
        let credentials = match variable("NEAP_CREDS") {
            Some(path) => Some(PathBuf::from(path)),
            // The local cluster's password is not sent to a server that was named by its address.
            None if url.is_some() => None,
            None => local_dir().map(|dir| dir.join("run/local.creds")),
        };
        let mut access = match credentials {
            Some(path) => Self::load(&path)?,
            None => Self::default(),
        };
        if url.is_some() {
            access.url = url;
        }
        if let Some(cluster) = text_variable("NEAP_CLUSTER") {
            access.cluster = cluster.parse().map_err(AccessError::Variable)?;
        }
        Ok(access)
    }

    /// The login that a node has given to this process's task. `None` outside a task, and if `NEAP_DIR` names a cluster.
    pub fn of_task() -> Option<Result<Self, AccessError>> {
        let text = text_variable(inherited::TASK_LOGIN).filter(|_| variable("NEAP_DIR").is_none())?;
        Some(text.parse().map_err(AccessError::Variable).map(|login: TaskLogin| Self {
            url: Some(login.url()),
            user: Some(login.user()),
            password: Some(login.password),
            cluster: login.cluster,
            name: Some(login.owner.into()),
            ..Self::default()
        }))
    }

    /// The role and name to publish under. By default that is a user with the name of this process's account.
    pub fn sender(&self) -> Sender {
        Sender { role: self.role.unwrap_or(Role::User), name: self.name.clone().unwrap_or_else(account_name) }
    }

    /// Reads a credentials file, in neap's format or in that of NATS.
    pub fn load(path: &Path) -> Result<Self, AccessError> {
        let text = fs::read_to_string(path).map_err(|cause| AccessError::Read { path: path.into(), cause })?;
        Self::parse(&text).map_err(|problem| AccessError::Parse { path: path.into(), problem })
    }

    /// Reads the text of a credentials file. An error never quotes a secret.
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim_start_matches('\u{feff}');
        if !nats_creds::is_nats_format(text) {
            return from_toml(text, 0);
        }
        let (blocks, settings) = text.split_at(text.find(nats_creds::SETTINGS_MARK).unwrap_or(text.len()));
        let login = nats_creds::parse(blocks)?;
        let settings: Settings = from_toml(settings, blocks.matches('\n').count())?;
        Ok(Self {
            url: settings.url,
            cluster: settings.cluster.unwrap_or(login.cluster),
            role: settings.role.or(login.role),
            name: settings.name.or(login.name),
            ca: settings.ca,
            ..login
        })
    }
}

/// The keys that may follow the blocks in a file of NATS's.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    url: Option<String>,
    cluster: Option<ClusterName>,
    role: Option<Role>,
    name: Option<PeerName>,
    ca: Option<String>,
}

fn from_toml<T: DeserializeOwned>(text: &str, lines_before: usize) -> Result<T, String> {
    // The error's own display quotes the line, which may hold the password.
    toml::from_str(text).map_err(|error| {
        let before = text.bytes().take(error.span().map_or(0, |span| span.start));
        let line = lines_before + 1 + before.filter(|byte| *byte == b'\n').count();
        format!("line {line}: {}", error.message())
    })
}
