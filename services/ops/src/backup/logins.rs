//! The logins with which a backup reaches the store.
//!
//! People have none of JetStream's API, since whoever has it can speak as anyone. So a deployed cluster is backed up with an
//! admin's login, and restored with an admin's and a scheduler's.

use std::{path::Path, time::Duration};

use neap_bus::{Access, Bus, Store, backup::may_read_store};
use neap_messages::{
    Code,
    subject::{Role, Sender},
};
use tokio::time::timeout;

use crate::{error::Error, local_dir::DEPLOYED_SETTINGS, target::Target};

/// This outlasts the election of a stream's leader.
const OPEN_WITHIN: Duration = Duration::from_secs(20);

/// The two connections of a restore.
pub struct Logins {
    pub scheduler: Bus,
    pub admin: Bus,
}

impl Logins {
    /// For a login that NATS lets do everything.
    pub async fn unrestricted(access: &Access) -> Result<Self, Error> {
        let bus = Bus::connect_patiently(access, Sender { role: Role::Scheduler, ..access.sender() }).await?;
        Ok(Self { scheduler: bus.clone(), admin: bus })
    }

    /// If the target's credentials are an admin's, the scheduler's are in the file beside them.
    pub async fn of(target: &Target) -> Result<Self, Error> {
        let access = target.access()?;
        let admin = connect_reader(&access).await?;
        match &target.creds {
            Some(file) if access.role == Some(Role::Admin) => {
                let creds = Some(file.with_file_name("scheduler.creds"));
                let access = Target { creds, ..target.clone() }.access()?;
                Ok(Self { scheduler: Bus::connect_patiently(&access, access.sender()).await?, admin })
            }
            _ => Self::unrestricted(&access).await,
        }
    }

    /// Creates the streams that are missing, and opens them as the admin.
    pub async fn create_store(&self, replicas: usize) -> Result<Store, Error> {
        open_store(&self.scheduler, replicas).await?;
        open_store(&self.admin, replicas).await
    }
}

/// Connects with a login that must be allowed to read the whole store.
pub async fn connect_reader(access: &Access) -> Result<Bus, Error> {
    let bus = Bus::connect_patiently(access, access.sender()).await?;
    if !may_read_store(&bus).await {
        let file = Path::new(DEPLOYED_SETTINGS).join("admin.creds");
        let problem = format!(
            "NATS does not let the {} read the cluster's store. Use an admin service's login: `--creds {}` on a control \
             host, or that file in the host's folder of the deployment",
            bus.me(),
            file.display()
        );
        return Err(Code::Denied.because(problem).into());
    }
    Ok(bus)
}

pub async fn open_store(bus: &Bus, replicas: usize) -> Result<Store, Error> {
    timeout(OPEN_WITHIN, Store::open(bus, replicas)).await.map_err(|_| {
        Error::broken(format!(
            "cannot open the cluster's store at {}: check the cluster's name, and that JetStream runs on enough servers",
            bus.url()
        ))
    })
}
