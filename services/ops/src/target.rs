//! Finding the cluster that a command or a service is meant for, and connecting to it.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use neap_client::{Access, Client, Patience};
use neap_messages::{ClusterName, Code};
use tokio::time::sleep;

use crate::{error::Error, local_dir::LocalDir};

const RECONNECT_AFTER: Duration = Duration::from_millis(20);

/// Names a cluster. With neither `url` nor `creds`, as by default, it is the local one in `NEAP_DIR`.
#[derive(Clone, Default)]
pub struct Target {
    /// The NATS servers. They override those in the credentials.
    pub url: Option<String>,
    /// A credentials file.
    pub creds: Option<PathBuf>,
    /// The cluster's name. It overrides the one in the credentials, but not that of the local cluster.
    pub cluster: Option<ClusterName>,
}

impl Target {
    pub fn is_local(&self) -> bool {
        self.url.is_none() && self.creds.is_none()
    }

    pub fn access(&self) -> Result<Access, Error> {
        if self.is_local() {
            return Access::load(&LocalDir::find()?.running_credentials()?).map_err(Error::broken);
        }
        let file = match &self.creds {
            Some(path) => Access::load(path).map_err(Error::broken)?,
            None => Access::default(),
        };
        Ok(Access { url: self.url.clone().or(file.url), cluster: self.cluster.clone().unwrap_or(file.cluster), ..file })
    }

    /// A client of the local cluster stops repeating its requests when that cluster is shut down.
    pub async fn connect(&self) -> Result<Client, Error> {
        if !self.is_local() {
            return self.connect_once().await;
        }
        let dir = LocalDir::find()?;
        let began = Instant::now();
        let client = loop {
            match self.connect_once().await {
                // The supervisor restarts a process that dies, so the cluster will be back.
                Err(_) if dir.is_up() && began.elapsed() < Patience::FAILOVER.limit() => sleep(RECONNECT_AFTER).await,
                connected => break connected?,
            }
        };
        Ok(client.with_liveness_check(move || {
            if dir.is_up() {
                Ok(())
            } else {
                Err(Code::Unavailable.because("the local cluster has stopped: `neap up` starts it again"))
            }
        }))
    }

    async fn connect_once(&self) -> Result<Client, Error> {
        Ok(Client::connect(&self.access()?).await?)
    }
}
