//! Arguments, and groups of them, that several commands share.

pub mod filter;
pub mod pair;
pub mod time;

mod protection;
mod size;
mod socket;
mod task_ref;
mod thresholds;

pub use self::{
    protection::ProtectionArgs, size::SizeArgs, socket::SocketArgs, task_ref::TaskRef, thresholds::ThresholdArgs,
};
