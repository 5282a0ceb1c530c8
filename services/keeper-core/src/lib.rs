//! The keeper's decisions, and the messages between agent and keeper. Nothing here does I/O or reads a clock.
//!
//! A [`Keeper`] takes an [`Input`] and the time, and returns [`Effect`]s. The real keeper carries those out with the
//! kernel, and the simulator with simulated processes.

pub mod guard;
pub mod image;
pub mod peak;
pub mod protection;
pub mod protocol;
pub mod sizing;

mod consumption;
mod effect;
mod input;
mod keeper;

pub use crate::{
    effect::{CpuClass, CpuShare, DiskLimit, Effect, Priority, Signal, Spawn},
    input::{Input, Purpose, Sample, StartFailure, Totals},
    keeper::Keeper,
};
