//! What it takes to run a cluster: hosting its services, the local cluster, deployments, checks and benchmarks.
//!
//! Each function takes plain options, and returns a value or an [`Error`]. Parsing arguments and printing are left to the
//! `neap` binary.

pub mod agent_socket;
pub mod backup;
pub mod bench;
pub mod config;
pub mod deploy;
pub mod doctor;
pub mod local;
pub mod private;
pub mod serve;
pub mod shell;
pub mod simulate;
pub mod text_file;

mod error;
mod local_dir;
mod pid_file;
mod program;
mod signals;
mod target;

pub use crate::{error::Error, local_dir::LocalDir, program::this_program, signals::Signals, target::Target};
