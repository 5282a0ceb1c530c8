//! Commands that say how a team shares the cluster: queues and profiles.

mod profiles;
mod queues;

pub use self::{
    profiles::{ProfileCommand, SizeArgs, profile, profiles},
    queues::{QueueCommand, queue, queues},
};
