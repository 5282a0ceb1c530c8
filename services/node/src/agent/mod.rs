//! The agent: the node's voice in the cluster. It makes the keeper run what the scheduler has assigned, and reports back.

mod actor;
mod config_watcher;
mod containers;
mod core;
mod disk;
mod forecast;
mod health_check;
mod heartbeats;
mod inputs;
mod lender;
mod link;
mod load;
mod meters;
mod network;
mod pauses;
mod promises;
mod quota;
mod relay;
mod replacement;
mod reports;
mod socket;
pub(crate) mod state;
mod streams;
mod unsaved;

use std::time::Duration;

use neap_keeper_core::protocol::{StartOrder, ToKeeper};
use neap_messages::{
    ContainerId, PortName, Refusal, gang::Accept, image::ImageReport, inbox::ToScheduler, node::Unfit,
    protection::ProtectionReport, upgrade::Announce, usage::MeterReadings,
};

pub use self::{
    actor::{Reload, run},
    core::Agent,
    health_check::HealthCheck,
    lender::{Facts, Holder, Peer, Saved, Switches},
    link::KeeperCommand,
};

/// How often a core wants [`Agent::tick`].
pub const TICK: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "an effect is moved once, into its actor")]
pub enum Effect {
    /// Store this. The registrations, reports and answers that follow tell of it, and must wait until it is stored.
    Save(Box<Saved>),
    ToScheduler(ToScheduler),
    /// For every scheduler. One of 0.1.0 does not know the verb, and ignores it.
    Announce(Announce),
    ReportProtection(ProtectionReport),
    ReportMeters(MeterReadings),
    ReportUnfit(Unfit),
    ReportImages(ImageReport),
    Accept(Accept),
    /// Find a free port for each name, other than [`Agent::ports_in_use`], then call [`Agent::ports_found`].
    FindPorts {
        id: ContainerId,
        names: Vec<PortName>,
    },
    ToKeeper(ToKeeper),
    /// Terminate the keeper, which is empty, ignore what else it says, and connect to the next one.
    TerminateKeeper,
    /// Get what the order's launch refers to, then call [`Agent::fetched`].
    Fetch(StartOrder),
    /// Remove what was fetched for the container, if anything.
    Discard(ContainerId),
    /// The scheduler has accepted the node, or has turned it away for now.
    Welcomed(Result<(), Refusal>),
    /// The keeper has shut down, and all that there was to report is in the journal.
    Done,
}
