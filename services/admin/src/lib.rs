//! The cluster's front door. It passes commands to the scheduler, and answers queries from a replica of its own, so
//! that no amount of looking slows the scheduling down. It also stores the events and the snapshots, and serves the dashboard.

mod actor;
mod event_log;
mod event_writer;
mod fitting;
mod handlers;
mod throttle;
mod unread;
mod uploads;
mod views;
mod web;

use std::num::NonZeroU32;

pub use crate::{
    actor::AdminActor,
    fitting::Fit,
    views::{Rosters, ToStore, Views},
};

#[derive(Clone, Debug)]
pub struct Settings {
    /// The fewest batches between two snapshots.
    pub snapshot_every: u64,
    /// How many commands each user may send in a second.
    pub command_rate: NonZeroU32,
}

impl Default for Settings {
    fn default() -> Self {
        Self { snapshot_every: 2_000, command_rate: NonZeroU32::new(1_000).expect("it is not 0") }
    }
}
