//! The name of a service that is given none: that of its host.
//!
//! A host can be renamed while its tasks run, as when DHCP adds its domain. An agent that took the new name would be a
//! second node, and would run those tasks again beside the first. So a node keeps its name until the machine restarts.

use std::fs;

use neap_keeper::{NodeDir, machine};
use neap_messages::PeerName;
use tracing::{info, warn};

use crate::{config::NodeConfig, error::Error, local_dir::LocalDir, pid_file};

pub fn host_name() -> Result<PeerName, Error> {
    let name = rustix::system::uname().nodename().to_string_lossy().parse();
    name.map_err(|bad| Error::usage(format!("give --name, since the host's will not do: {bad}")))
}

/// The name for a node's `process`, which is `agent` or `keeper`.
pub fn node_name(config: &NodeConfig, process: &str) -> Result<PeerName, Error> {
    let host = host_name()?;
    let folders = match &config.dir {
        Some(dir) => vec![NodeDir(dir.clone())],
        None => LocalDir::find()?.nodes(),
    };
    // Containers on one machine can share the folders, and each has a host name of its own.
    let unused = folders.iter().filter(|dir| !pid_file::is_locked(&dir.pid_file(process)));
    let earlier: Vec<PeerName> = unused.filter_map(name_in_this_boot).collect();
    if let Some(earlier) = earlier.first().filter(|_| !earlier.contains(&host)) {
        info!("the host is now called {host}, but this node stays {earlier} until the machine restarts");
        return Ok(earlier.clone());
    }
    let settings = config.settings(host.clone().into())?;
    settings.dir.create(settings.run_as)?;
    if let Err(error) = fs::write(settings.dir.host_name_file(), format!("{} {host}", machine::boot_id())) {
        warn!("cannot write {}: {error}", settings.dir.host_name_file().display());
    }
    Ok(host)
}

fn name_in_this_boot(dir: &NodeDir) -> Option<PeerName> {
    let text = fs::read_to_string(dir.host_name_file()).ok()?;
    text.strip_prefix(&format!("{} ", machine::boot_id()))?.parse().ok()
}
