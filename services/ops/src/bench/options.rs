//! What the benchmark is to do.

use std::num::{NonZeroU16, NonZeroU32};

use neap_messages::{Cpu, Memory, Millis};

/// The names of the benchmark's nodes, queues and jobs begin with this.
pub const PREFIX: &str = "bench-";

pub struct Options {
    /// How many nodes are simulated.
    pub nodes: NonZeroU32,
    /// The CPUs that each node offers.
    pub cpu: Cpu,
    /// The memory that each node offers.
    pub mem: Memory,
    pub heartbeat: Millis,
    pub jobs: NonZeroU16,
    pub queues: NonZeroU16,
    /// Tasks run for half of this in the first job, and up to one and a half times this in the last.
    pub task_time: Millis,
    /// How many tasks are kept waiting, if there is no `rate`.
    pub waiting: NonZeroU32,
    /// How many tasks are asked for in a second.
    pub rate: Option<NonZeroU32>,
    /// The most tasks that are asked for in all.
    pub tasks: Option<u32>,
    /// How long it runs before it measures.
    pub warmup: Millis,
    /// How long it measures.
    pub duration: Millis,
}
