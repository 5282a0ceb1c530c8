//! The keeper's decisions, and the messages between agent and keeper. Nothing here does I/O or reads a clock.

pub mod guard;
pub mod peak;
pub mod protocol;
pub mod sizing;
