//! `neap simulate`: replaying what was measured elsewhere through neap's real cores, in virtual time.

pub mod harvest;
pub mod workflow;

mod plot;
mod table;
