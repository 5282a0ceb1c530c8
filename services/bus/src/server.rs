//! One NATS server, asked about itself through the system account.

use std::sync::Arc;

use async_nats::{Client, ConnectOptions};
use serde::Deserialize;
use serde_json::json;

pub use crate::limits::ApiError;
use crate::{
    Access, ConnectError, SLOW_CONNECT_TIMEOUT,
    connection::{despite_reloads, secured, servers},
    limits::ask_nats,
    tls::Trust,
};

/// What a login of the system account must be able to publish on for this module.
pub const SUBJECTS: [&str; 3] = ["$SYS.REQ.SERVER.*.CONNZ", "$SYS.REQ.SERVER.*.JSZ", REMOVE_SERVER];
const REMOVE_SERVER: &str = "$JS.API.SERVER.REMOVE";
/// JetStream's code for "server is not a member of the cluster".
const NOT_A_MEMBER: u64 = 10044;
/// A page of this many connections fits in a message.
const CONNECTIONS_PER_PAGE: usize = 500;

/// A connection to one server, which never moves to another.
pub struct Server {
    client: Client,
    trust: Option<Arc<Trust>>,
}

/// A Raft group: the servers that keep a stream, or those that decide where streams go.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Group {
    pub leader: Option<String>,
    /// The members beside the server that was asked. Only the leader knows whether they are current.
    pub replicas: Vec<Member>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Member {
    pub name: String,
    pub current: bool,
}

/// What a server knows of JetStream.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Storage {
    pub meta_cluster: Group,
    pub account_details: Vec<Account>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Account {
    pub name: String,
    pub stream_detail: Vec<Stream>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Stream {
    pub name: String,
    pub cluster: Group,
    pub config: StreamConfig,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct StreamConfig {
    pub num_replicas: usize,
}

#[derive(Deserialize)]
struct Report<T> {
    data: T,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Connections {
    connections: Vec<Connection>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Connection {
    pub authorized_user: String,
    pub ip: String,
}

impl Server {
    /// Connects to the one address in `access`. Any login will do, to learn whether the server takes it.
    pub async fn connect(access: &Access) -> Result<Self, ConnectError> {
        despite_reloads(|| Self::connect_once(access)).await
    }

    async fn connect_once(access: &Access) -> Result<Self, ConnectError> {
        let addresses = servers(access)?;
        let trust = Trust::of(access, &addresses).map_err(ConnectError::BadAuthority)?;
        let options = ConnectOptions::new().connection_timeout(SLOW_CONNECT_TIMEOUT).ignore_discovered_servers();
        let servers = access.url.clone().unwrap_or_default();
        match secured(options, access, trust.as_ref())?.connect(addresses).await {
            Ok(client) => Ok(Self { client, trust }),
            Err(cause) => Err(ConnectError::new(servers, cause)),
        }
    }

    pub fn name(&self) -> String {
        self.client.server_info().server_name
    }

    /// Whether the server has presented `certificate`, which is in PEM.
    pub fn presents(&self, certificate: &str) -> bool {
        self.trust.as_ref().is_some_and(|trust| trust.has_just_accepted(certificate))
    }

    fn subject(&self, report: &str) -> String {
        format!("$SYS.REQ.SERVER.{}.{report}", self.client.server_info().server_id)
    }

    /// The clients that are connected to this server.
    pub async fn connections(&self) -> Result<Vec<Connection>, ApiError> {
        let mut all = Vec::new();
        loop {
            let request = json!({ "auth": true, "offset": all.len(), "limit": CONNECTIONS_PER_PAGE });
            let page: Report<Connections> = ask_nats(&self.client, self.subject("CONNZ"), &request).await?;
            let is_last = page.data.connections.len() < CONNECTIONS_PER_PAGE;
            all.extend(page.data.connections);
            if is_last {
                return Ok(all);
            }
        }
    }

    pub async fn storage(&self) -> Result<Storage, ApiError> {
        let request = json!({ "accounts": true, "streams": true, "config": true });
        let report: Report<Storage> = ask_nats(&self.client, self.subject("JSZ"), &request).await?;
        Ok(report.data)
    }

    /// Takes another server out of JetStream's cluster, which then copies its streams elsewhere. It is safe to repeat.
    pub async fn expel(&self, name: &str) -> Result<(), ApiError> {
        match ask_nats::<serde_json::Value>(&self.client, REMOVE_SERVER.into(), &json!({ "peer": name })).await {
            Err(error) if error.err_code != NOT_A_MEMBER => Err(error),
            _ => Ok(()),
        }
    }
}
