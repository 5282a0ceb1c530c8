//! The contract between neap's services, and between neap and other people's programs.
//!
//! Everything that crosses the bus is defined here, and nothing here does I/O. [`inbox`] lists who may send what to
//! whom, [`subject`] says on which NATS subject, and [`codec`] in which bytes.

pub mod admin;
pub mod asyncapi;
pub mod capacity;
pub mod codec;
pub mod command;
pub mod control;
pub mod event;
pub mod gang;
pub mod harvest;
pub mod image;
pub mod inbox;
pub mod incidents;
pub mod inherited;
pub mod journal;
pub mod kinds;
pub mod limits;
pub mod logs;
pub mod master;
pub mod node;
pub mod permissions;
pub mod planner;
pub mod protection;
pub mod queue;
pub mod queue_rules;
pub mod resize;
pub mod search;
pub mod stored;
pub mod streams;
pub mod subject;
pub mod task_login;
pub mod text;
pub mod upgrade;
pub mod usage;
pub mod view;

mod class;
mod counted;
mod ids;
mod indices;
mod job;
mod job_options;
mod names;
mod outcome;
mod phrases;
mod refusal;
mod resources;
mod signal;
mod time;

pub use class::*;
pub use counted::*;
pub use ids::*;
pub use indices::*;
pub use job::*;
pub use names::*;
pub use outcome::*;
pub use refusal::*;
pub use resources::*;
pub use signal::*;
pub use time::*;
