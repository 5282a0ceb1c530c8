//! How a task speaks to its own cluster, as its owner, without the owner's password.
//!
//! The node's agent listens on the loopback interface, and speaks enough of the NATS protocol there for any client. It
//! passes each request on to admin as an [`AsTask`]. So a task's login works only on its node, and only until it ends.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BadValue, ClusterName, ContainerId, Login, UserName};

/// What the NATS user of every task's login begins with. The container's id follows.
const USER_PREFIX: &str = "task-";

/// The value of [`crate::inherited::TASK_LOGIN`]: `nats://task-ID:PASSWORD@ADDRESS/CLUSTER/OWNER`.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TaskLogin {
    pub container: ContainerId,
    pub password: String,
    pub address: String,
    pub cluster: ClusterName,
    pub owner: UserName,
}

impl TaskLogin {
    pub fn new(
        container: ContainerId,
        password: String,
        address: String,
        cluster: ClusterName,
        owner: UserName,
    ) -> Self {
        Self { container, password, address, cluster, owner }
    }

    pub fn url(&self) -> String {
        format!("nats://{}", self.address)
    }

    pub fn user(&self) -> String {
        format!("{USER_PREFIX}{}", self.container)
    }

    /// The container that a NATS user stands for.
    pub fn container_of(user: &str) -> Option<ContainerId> {
        user.strip_prefix(USER_PREFIX)?.parse().ok().map(ContainerId)
    }

    /// The same as a credentials file. No name or password has a character that TOML would have to escape.
    pub fn credentials(&self) -> String {
        let Self { password, cluster, owner, .. } = self;
        let (user, url) = (self.user(), self.url());
        format!(
            "user = \"{user}\"\npassword = \"{password}\"\nurl = \"{url}\"\ncluster = \"{cluster}\"\nname = \"{owner}\"\n"
        )
    }

    /// What a job has for a login if its tasks are to get their own. The job must require `task-login`.
    pub fn request() -> Login {
        Login { credentials: Some(format!("user = \"{USER_PREFIX}\"\n")) }
    }

    /// Whether the node is to put the task's own login in the place of this one. That is also so for the credentials of
    /// another task, which a master may pass on to its workers.
    pub fn is_requested_by(login: &Login) -> bool {
        let user = login.credentials.as_deref().and_then(|text| text.strip_prefix("user = \"")?.split('"').next());
        user.is_some_and(|user| user == USER_PREFIX || Self::container_of(user).is_some())
    }
}

impl fmt::Display for TaskLogin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "nats://{}:{}@{}/{}/{}", self.user(), self.password, self.address, self.cluster, self.owner)
    }
}

impl FromStr for TaskLogin {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let parse = || {
            let (user, rest) = text.strip_prefix("nats://")?.split_once(':')?;
            let (password, rest) = rest.split_once('@')?;
            let (address, rest) = rest.split_once('/')?;
            let (cluster, owner) = rest.split_once('/')?;
            let container = Self::container_of(user)?;
            Some(Self::new(container, password.into(), address.into(), cluster.parse().ok()?, owner.parse().ok()?))
        };
        // The value holds a password, so the error names the variable instead.
        parse().ok_or_else(|| {
            BadValue::new(crate::inherited::TASK_LOGIN, "a task's login", "leave it as the node has set it")
        })
    }
}

/// A request that a task has sent to its node. Admin serves it as the job's owner, if the container is on that node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct AsTask {
    pub container: ContainerId,
    pub verb: String,
    /// Whether `body`, and so the reply, is JSON and not MessagePack.
    pub is_json: bool,
    #[serde(with = "serde_bytes")]
    #[schemars(with = "Vec<u8>")]
    pub body: Vec<u8>,
}

impl AsTask {
    pub fn new(container: ContainerId, verb: String, is_json: bool, body: Vec<u8>) -> Self {
        Self { container, verb, is_json, body }
    }
}

/// The whole reply to the request in an [`AsTask`], as the task is to get it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Relayed {
    #[serde(with = "serde_bytes")]
    #[schemars(with = "Vec<u8>")]
    pub body: Vec<u8>,
}

impl Relayed {
    pub fn new(body: Vec<u8>) -> Self {
        Self { body }
    }
}
