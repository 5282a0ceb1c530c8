//! Commands that say how a team shares the cluster: queues and profiles.

mod profiles;
mod queues;
mod rules;

pub use self::{
    profiles::{ProfileCommand, profile, profiles},
    queues::{QueueCommand, queue, queues},
};
