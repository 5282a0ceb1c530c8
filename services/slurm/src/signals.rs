//! The signals that Slurm's commands pass on, or outlive.

use libc::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU};
pub use neap_client::Signals;

/// The signals that people send to jobs, and that would end a process which did not catch them.
pub const FOR_JOBS: [i32; 8] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU];
