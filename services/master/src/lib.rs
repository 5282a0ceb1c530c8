//! The built-in application master. It asks for a job's containers, and decides which tasks run again.
//!
//! It sees neither ledger nor nodes, only the briefs that the scheduler sends to any master.

mod actor;
mod builtin;

pub use crate::{actor::MasterActor, builtin::Master};
