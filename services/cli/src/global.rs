//! The options that every command takes.

use std::path::PathBuf;

use clap::Args;
use neap_client::Client;
use neap_messages::ClusterName;
use neap_ops::Target;

use crate::failure::{Failure, report_outage};

#[derive(Args)]
#[command(next_help_heading = "Options for every command")]
pub struct Global {
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// The NATS servers of a cluster other than the local one in NEAP_DIR
    #[arg(long, global = true, env = "NEAP_URL", hide_env_values = true)]
    pub url: Option<String>,
    /// A credentials file for that cluster, from `neap deploy` or from nsc
    #[arg(long, global = true, env = "NEAP_CREDS", value_name = "FILE")]
    pub creds: Option<PathBuf>,
    /// The cluster's name, if the credentials do not give it
    #[arg(long, global = true, env = "NEAP_CLUSTER", value_name = "NAME")]
    pub cluster: Option<ClusterName>,
}

impl Global {
    pub fn target(&self) -> Target {
        Target { url: self.url.clone(), creds: self.creds.clone(), cluster: self.cluster.clone() }
    }

    pub async fn connect(&self) -> Result<Client, Failure> {
        Ok(self.target().connect().await?.with_outage_report(report_outage))
    }
}
