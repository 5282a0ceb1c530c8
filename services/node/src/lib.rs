//! neap on a machine.
//!
//! The [`agent`] talks to the cluster. The [`keeper`] is a process of its own and the parent of every container, so the
//! agent can be killed or upgraded while they run on. The two speak [`protocol`] over a Unix socket.

pub mod agent;
pub mod isolation;
pub mod keeper;
pub mod machine;
pub mod protocol;

mod dir;
mod fault;
mod logs;

use neap_messages::{Cpu, Memory, Millis, NodeName};

pub use crate::{dir::NodeDir, fault::Fault};

#[derive(Clone, Debug)]
pub struct Settings {
    pub name: NodeName,
    pub dir: NodeDir,
    /// What the node offers. The default is every CPU, and the memory less a small reserve.
    pub cpu: Option<Cpu>,
    pub mem: Option<Memory>,
    pub heartbeat: Millis,
    /// Whether to use cgroups where that is possible.
    pub cgroups: bool,
    /// The most that is kept of each output stream of each attempt.
    pub log_cap: Memory,
    /// The most that the logs of finished attempts take together.
    pub log_total: Memory,
}
