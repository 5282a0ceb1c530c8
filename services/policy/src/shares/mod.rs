//! How queues and users share the cluster.
//!
//! The rule is dominant resource fairness, with a memory: whoever has, and has lately had, the least of their scarcest
//! resource goes first. [`turns`] compares siblings, and [`tree`] walks down the queues to a user. The planner places
//! tasks in that order, and admin takes the same turns on an empty cluster to show each queue's share.

pub mod tree;
pub mod turns;
