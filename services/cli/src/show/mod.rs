//! Commands that only look, and how everything is put into words.

mod events;
mod jobs;
mod node;
mod nodes;
mod terminal;
mod top;
mod why;
mod words;

pub use self::{
    events::{EventsArgs, events},
    jobs::{PsArgs, StatusArgs, TASKS_SHOWN, job_with_tasks, ps, status},
    node::node,
    nodes::{all_nodes, nodes},
    terminal::{cannot_write, json, line, note, removed, table, try_line},
    top::{TopArgs, top},
    why::{WhyArgs, why},
    words::{cell, count, ending, share, verdict},
};
