//! Placement policy: whose turn it is, and which node.
//!
//! A planner reads a replica of the ledger and writes only proposals. It plans whenever asks or room change, and never
//! waits for an answer: what it has proposed counts as taken until the ledger shows what became of it.

mod actor;
mod claims;
mod cohorts;
mod gangs;
mod growth;
mod index;
mod plan;
mod reclaim;
mod reserve;
mod room;
mod round;
mod turns;
mod waiters;

use std::time::Duration;

pub use crate::{actor::PlannerActor, plan::Planner};

/// How often [`Planner::tick`] should be called.
pub const TICK: Duration = Duration::from_millis(100);
