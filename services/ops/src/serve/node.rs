//! Hosting a node's agent and its keeper.

use std::{ffi::OsString, path::Path};

use neap_bus::{Access, Bus, ConnectError};
use neap_keeper::{isolation, keeper};
use neap_messages::{
    PeerName,
    subject::{Role, Sender},
};
use neap_node::{
    Settings,
    agent::{self, KeeperCommand},
};
use tokio::select;
use tracing::{info, warn};

use super::gpus;
use crate::{
    config::{Config, GpuId, NodeConfig},
    error::Error,
    program::this_program,
    signals::Signals,
};

pub fn run_keeper(config: &NodeConfig, name: PeerName, until_idle: bool) -> Result<(), Error> {
    Ok(keeper::run(config.settings(name.into())?.into(), until_idle)?)
}

/// `file` is where `config` came from. The agent reads that file again when it changes.
pub async fn run_agent(access: &Access, file: Option<&Path>, config: &NodeConfig, name: PeerName) -> Result<(), Error> {
    let found_gpus = gpus::discover(config, &config.settings(name.clone().into())?).await;
    let settings = gpus::with_found(config.clone(), found_gpus.as_deref()).settings(name.clone().into())?;
    let mut keeper = None;
    if config.start_keeper != Some(false) {
        keeper = Some(keeper_command(&name, file)?);
        isolation::move_to_leaf_cgroup();
    }
    let bus = connect(access, name).await?;

    // A pipe, such as /dev/stdin, cannot be read again.
    let file = file.filter(|file| file.is_file()).map(Path::to_owned);
    let first_settings = settings.clone();
    let had_node_section = *config != NodeConfig::default();
    let reload = Box::new(move || match &file {
        Some(file) => {
            reload(file, &first_settings, had_node_section, found_gpus.as_deref()).map_err(|error| error.to_string())
        }
        None => Ok(first_settings.clone()),
    });
    let keeper_pid_file = settings.dir.pid_file("keeper");
    let mut signals = Signals::new()?;
    select! {
        ran = agent::run(bus, access.cluster.clone(), settings, reload, keeper) => ran?,
        _ = signals.next() => info!("tasks run on; to stop them, terminate the keeper ({})", keeper_pid_file.display()),
    }
    Ok(())
}

fn keeper_command(name: &PeerName, file: Option<&Path>) -> Result<KeeperCommand, Error> {
    let mut args = ["serve", "keeper", "--until-idle", "--name", name.as_str()].map(OsString::from).to_vec();
    if let Some(file) = file {
        args.extend(["--config".into(), file.into()]);
    }
    Ok(KeeperCommand { program: this_program()?, args })
}

/// Holds and local changes must work while NATS is down, so the agent does not wait for the connection.
async fn connect(access: &Access, name: PeerName) -> Result<Bus, ConnectError> {
    let me = Sender { role: Role::Node, name };
    match Bus::connect(access, me.clone()).await {
        Err(error) if error.is_transient() => {
            warn!("{error}; trying again");
            Bus::connect_later(access, me).await
        }
        connected => connected,
    }
}

fn reload(
    file: &Path,
    first_settings: &Settings,
    had_node_section: bool,
    found_gpus: Option<&[GpuId]>,
) -> Result<Settings, Error> {
    match Config::load(file)?.node {
        // A file that was emptied by accident must not lend the whole machine.
        None if had_node_section => Err(Error::broken(format!("{} has lost its [node] section", file.display()))),
        node => gpus::with_found(node.unwrap_or_default(), found_gpus).settings(first_settings.name.clone()),
    }
}
