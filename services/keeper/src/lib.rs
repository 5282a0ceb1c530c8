//! The keeper, which is the parent of every container, and what it shares with the agent: the node's folder, the logs
//! and the measurements of the machine. Nothing here knows of the cluster or of NATS.

pub mod calls;
pub mod dir;
pub mod fault;
pub mod frames;
pub mod isolation;
pub mod keeper;
pub mod logs;
pub mod machine;
pub mod neighbours;
pub mod program;
pub mod stderr;

mod clock;
mod gauge;
mod proc_file;

use neap_keeper_core::{protocol, sizing};
use neap_messages::{Memory, NodeName};
use serde::{Deserialize, Serialize};

pub use crate::{dir::NodeDir, fault::Fault};

/// The part of a node's settings that concerns its keeper.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub name: NodeName,
    pub dir: NodeDir,
    pub run_as: RunAs,
    /// Whether to use cgroups where that is possible.
    pub cgroups: bool,
    /// The most that is kept of each output stream of each attempt.
    pub log_cap: Memory,
}

/// The Unix account that tasks get.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RunAs {
    Agent,
    /// The account with the name of the job's owner. This needs root.
    Submitter {
        allow_root: bool,
    },
}
