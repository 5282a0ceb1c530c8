//! All of neap's cores in virtual time.
//!
//! The scheduler, planner, master, admin, agent and keeper here are the real ones, and their messages are really encoded.
//! The network, the store, the kernel and the tasks are models. All chance comes from one seed, so a run can be replayed.

mod control;
mod images;
mod keeper;
mod machine;
mod network;
mod process;
mod program;
pub mod replay;
mod watchdog;
pub mod workflow;
mod world;

pub use crate::{
    control::Store,
    network::{Address, Faults},
    program::{hungry_task, steady_task, task},
    world::Sim,
};
