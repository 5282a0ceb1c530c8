//! Finding the cluster that a command or a service is meant for, and connecting to it.

use std::{
    path::PathBuf,
    sync::Mutex,
    time::{Duration, Instant},
};

use neap_client::{Access, Client, Patience};
use neap_messages::{ClusterName, Code, Refusal};
use tokio::time::sleep;

use crate::{error::Error, local_dir::LocalDir};

const RECONNECT_AFTER: Duration = Duration::from_millis(20);
/// A client waits this long for a local cluster that has stopped, which is enough for `neap down; neap up`.
const RESTART_WITHIN: Duration = Duration::from_secs(3);
/// A cluster that was last found stopped longer ago than this has answered in between.
const SAME_OUTAGE_WITHIN: Duration = Duration::from_secs(10);

/// Names a cluster. With neither `url` nor `creds`, as by default, it is the local one in `NEAP_DIR`, or inside a task the
/// task's own.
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
        !self.is_named() && Access::of_task().is_none()
    }

    fn is_named(&self) -> bool {
        self.url.is_some() || self.creds.is_some()
    }

    pub fn access(&self) -> Result<Access, Error> {
        if !self.is_named() {
            if let Some(access) = Access::of_task() {
                return access.map_err(Error::broken);
            }
            return Access::load(&LocalDir::find()?.running_credentials()?).map_err(Error::broken);
        }
        let file = match &self.creds {
            Some(path) => Access::load(path).map_err(Error::broken)?,
            None => Access::default(),
        };
        Ok(Access { url: self.url.clone().or(file.url), cluster: self.cluster.clone().unwrap_or(file.cluster), ..file })
    }

    /// A client of the local cluster stops repeating its requests when that cluster is shut down, or has moved to another port.
    pub async fn connect(&self) -> Result<Client, Error> {
        if self.is_named() {
            return self.connect_once().await;
        }
        if !self.is_local() {
            return self.connect_to_agent().await;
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
        let watch = Mutex::new(LocalWatch { dir, url: client.bus().url().into(), stopped_at: None });
        Ok(client.with_liveness_check(move || watch.lock().expect("a panic ends the process").check()))
    }

    /// A task reaches its cluster through its node's agent, which may be being restarted.
    async fn connect_to_agent(&self) -> Result<Client, Error> {
        let access = self.access()?;
        let began = Instant::now();
        loop {
            match Client::connect(&access).await {
                Err(error) if error.is_transient() && began.elapsed() < Patience::FAILOVER.limit() => {}
                connected => return Ok(connected?),
            }
            sleep(RECONNECT_AFTER).await;
        }
    }

    async fn connect_once(&self) -> Result<Client, Error> {
        Ok(Client::connect(&self.access()?).await?)
    }
}

/// Tells whether a client that gets no answer from the local cluster can still expect one.
struct LocalWatch {
    dir: LocalDir,
    /// The address to which the client reconnects.
    url: String,
    /// When the cluster was first found stopped.
    stopped_at: Option<Instant>,
}

impl LocalWatch {
    fn check(&mut self) -> Result<(), Refusal> {
        if !self.dir.is_up() {
            self.stopped_at.take_if(|then| then.elapsed() > SAME_OUTAGE_WITHIN);
            if self.stopped_at.get_or_insert_with(Instant::now).elapsed() < RESTART_WITHIN {
                return Ok(());
            }
            return Err(Code::Unavailable.because("the local cluster has stopped: `neap up` starts it again"));
        }
        self.stopped_at = None;
        match Access::load(&self.dir.credentials()).ok().and_then(|access| access.url) {
            Some(url) if url != self.url => Err(Code::Unavailable.because(format!(
                "the local cluster has been started again at {url} instead of {}: repeat this command",
                self.url
            ))),
            _ => Ok(()),
        }
    }
}
