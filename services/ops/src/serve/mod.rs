//! Hosting the services. Each has a connection of its own, also when several share a process.

mod control;
mod gpus;
mod host_name;
mod node;

use std::path::PathBuf;

use neap_keeper::{fault::Doing, stderr};
use neap_messages::{PeerName, subject::Role};

pub use neap_keeper::{
    keeper::{check_handover, take_over},
    stderr::Stderr,
};

pub(crate) use self::gpus::GpuShare;
use crate::{config::Config, error::Error, target::Target};

/// What one process runs.
#[derive(Clone, Copy, PartialEq)]
pub enum Service {
    /// Some of scheduler, planner, master and admin.
    Control(&'static [Role]),
    /// A node's agent.
    Node,
    /// A node's keeper. With `until_idle`, it exits once it has had no agent and no task for a while.
    Keeper { until_idle: bool },
}

pub struct Options {
    pub service: Service,
    /// A TOML file of settings. The options below override it.
    pub config: Option<PathBuf>,
    /// The default is the host's name.
    pub name: Option<PeerName>,
    pub target: Target,
}

/// Runs a service until a signal ends it. It starts a runtime of its own, and logs through `tracing`.
pub fn serve(options: Options) -> Result<(), Error> {
    let config = match &options.config {
        Some(path) => Config::load(path)?,
        None => Config::default(),
    };
    let node_config = config.node.unwrap_or_default();
    let name = match (options.name.or(config.name), options.service) {
        (Some(name), _) => name,
        (None, Service::Node) => host_name::node_name(&node_config, "agent")?,
        (None, Service::Keeper { .. }) => host_name::node_name(&node_config, "keeper")?,
        (None, Service::Control(_)) => host_name::host_name()?,
    };
    let target = Target {
        url: options.target.url.or(config.url),
        creds: options.target.creds.or(config.creds),
        cluster: options.target.cluster.or(config.cluster),
    };
    match options.service {
        Service::Keeper { until_idle } => node::run_keeper(&node_config, name, until_idle),
        Service::Node => {
            stderr::start_thread().doing("start a thread")?;
            let outcome = block_on(node::run_agent(&target.access()?, options.config.as_deref(), &node_config, name));
            stderr::flush();
            outcome
        }
        Service::Control(roles) => {
            block_on(control::run(&target.access()?, roles, &config.control.unwrap_or_default(), name))
        }
    }
}

fn block_on<T>(service: impl Future<Output = T>) -> T {
    let system = actix::System::new();
    let outcome = system.block_on(service);
    // Dropping the runtime would wait for its blocked threads, and the process is about to exit.
    std::mem::forget(system);
    outcome
}
