//! A command's connection to admin: finding the cluster, and asking again while it is briefly away.

use std::time::{Duration, Instant};

use neap_bus::{Access, Bus};
use neap_messages::{
    Code, Refusal,
    inbox::{Request, ToAdmin},
};
use tokio::time::sleep;

use crate::{args::Global, failure::Failure, local::LocalDir};

/// Longer than a failover takes.
const PATIENCE: Duration = Duration::from_secs(15);
/// For a command that waits for jobs, which run on while the cluster is out of reach.
const ENDURANCE: Duration = Duration::from_secs(600);

pub struct Client {
    bus: Bus,
    /// Set if this is the cluster of `neap up`.
    local: Option<LocalDir>,
    pub json: bool,
}

impl Global {
    pub fn is_local(&self) -> bool {
        self.url.is_none() && self.creds.is_none()
    }

    /// Flags win over the credentials file.
    pub fn access(&self) -> Result<Access, Failure> {
        let path = if self.is_local() { Some(LocalDir::find()?.running_credentials()?) } else { self.creds.clone() };
        let access = path.map(|path| Access::load(&path)).transpose().map_err(Failure::broken)?.unwrap_or_default();
        let cluster = self.cluster.clone().filter(|_| !self.is_local()).unwrap_or(access.cluster);
        Ok(Access { url: self.url.clone().or(access.url), cluster, ..access })
    }
}

impl Client {
    pub async fn connect(global: &Global) -> Result<Self, Failure> {
        let local = global.is_local().then(LocalDir::find).transpose()?;
        let began = Instant::now();
        loop {
            match Self::open(global).await {
                Ok(bus) => return Ok(Self { bus, local, json: global.json }),
                // The local cluster restarts what dies, so it will be back.
                Err(_) if local.as_ref().is_some_and(LocalDir::is_up) && began.elapsed() < PATIENCE => {}
                Err(failure) => return Err(failure),
            }
            sleep(Duration::from_millis(20)).await;
        }
    }

    async fn open(global: &Global) -> Result<Bus, Failure> {
        let access = global.access()?;
        Ok(Bus::connect(&access, access.sender()).await?)
    }

    pub fn bus(&self) -> &Bus {
        &self.bus
    }

    pub async fn ask_once<R: Request<Inbox = ToAdmin> + Clone>(&self, request: R) -> Result<R::Reply, Refusal> {
        self.bus.ask(request).await
    }

    /// Every request is safe to repeat: those that change something carry an id.
    pub async fn ask<R: Request<Inbox = ToAdmin> + Clone>(&self, request: R) -> Result<R::Reply, Refusal> {
        self.ask_for(PATIENCE, request).await
    }

    pub async fn keep_asking<R: Request<Inbox = ToAdmin> + Clone>(&self, request: R) -> Result<R::Reply, Refusal> {
        self.ask_for(ENDURANCE, request).await
    }

    async fn ask_for<R: Request<Inbox = ToAdmin> + Clone>(
        &self,
        patience: Duration,
        request: R,
    ) -> Result<R::Reply, Refusal> {
        let began = Instant::now();
        let mut pause = Duration::from_millis(5);
        loop {
            match self.ask_once(request.clone()).await {
                Err(refusal)
                    if refusal.code == Code::Unavailable || (refusal.code.is_outage() && patience > PATIENCE) =>
                {
                    if self.local.as_ref().is_some_and(|local| !local.is_up()) {
                        return Err(
                            Code::Unavailable.because("the local cluster has stopped: `neap up` starts it again")
                        );
                    }
                    if began.elapsed() > patience {
                        return Err(refusal);
                    }
                }
                answer => return answer,
            }
            sleep(pause).await;
            pause = pause.mul_f32(1.5).min(Duration::from_millis(200));
        }
    }
}
