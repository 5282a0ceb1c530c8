//! Arguments, and groups of them, that several commands share.

pub mod pair;

mod size;
mod socket;
mod task_ref;
mod thresholds;

pub use self::{size::SizeArgs, socket::SocketArgs, task_ref::TaskRef, thresholds::ThresholdArgs};
