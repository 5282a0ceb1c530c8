//! Commands that only look.

mod events;
mod jobs;
mod node;
mod nodes;
mod top;
mod usage;
mod why;

pub use self::{
    events::{EventsArgs, events},
    jobs::{PsArgs, StatusArgs, TASKS_SHOWN, print_job_as_json, ps, status},
    node::node,
    nodes::nodes,
    top::{TopArgs, top},
    usage::{UsageArgs, usage},
    why::{WhyArgs, why},
};
